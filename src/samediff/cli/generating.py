"""The command that generates text with a language model."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from samediff.cli.reporting import note
from samediff.core.errors import ArgumentError, OutOfRangeError
from samediff.core.text import printable

# Control characters but for tab and newline, and those that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def generate(
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="A GGUF file, or a model's folder.", show_default=False),
    ],
    prompt: Annotated[
        str | None,
        Argument(
            metavar="PROMPT",
            help="Without one, stdin is read, or on a terminal a chat begins.",
            show_default=False,
        ),
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="Continue the prompt as plain text, without the chat template.")
    ] = False,
    max_new_tokens: Annotated[
        int, Option("--max-new-tokens", "-n", metavar="N", help="The most tokens of an answer.")
    ] = 256,
    temperature: Annotated[
        float, Option(metavar="T", help="0 always takes the likeliest token.")
    ] = 0.7,
    top_k: Annotated[
        int | None, Option(metavar="K", help="Draw from this many of the likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float, Option(metavar="P", help="Draw from the likeliest tokens that add up to this.")
    ] = 1.0,
    repetition_penalty: Annotated[
        float, Option(metavar="R", help="Above 1, makes earlier tokens less likely.")
    ] = 1.0,
    seed: Annotated[int | None, Option(metavar="N", help="Makes the draws repeatable.")] = None,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End before this text. Repeats.")
    ] = None,
) -> None:
    """Answer a prompt with a language model, or chat with it.

    Example: samediff generate model.gguf "Why is the sky blue?"
    """
    from samediff.text import LanguageModel

    if raw and system is not None:
        raise ArgumentError("--system needs the chat template, which --raw leaves out")
    language_model = LanguageModel.load(model)
    stream = functools.partial(
        language_model.stream,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        stop=stop,
    )
    # A stream checks its arguments at once, so a bad option is refused before anything is typed.
    stream([0])
    opening = [] if system is None else [{"role": "system", "content": system}]
    is_chat = bool(opening) or (not raw and language_model.tokenizer.chat_template is not None)
    if prompt is None and sys.stdin.isatty():
        if not is_chat:
            raise ArgumentError("give a prompt to continue, since a chat needs a chat template")
        _chat(stream, opening)
        return
    text = _piped_prompt() if prompt is None else prompt
    _show(stream([*opening, {"role": "user", "content": text}] if is_chat else text), [])


def _piped_prompt() -> str:
    try:
        text = sys.stdin.read()
        text.encode()  # In some locales, bad bytes are read as surrogates.
    except UnicodeError as error:
        raise ArgumentError(f"stdin is not text in {sys.stdin.encoding}") from error
    if not text.strip():
        raise ArgumentError("there is no prompt: give one as an argument, or on stdin")
    return text.removesuffix("\n")


def _chat(stream: Callable[[Any], Iterator[str]], opening: list[dict[str, str]]) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing, history and long lines.
    note("Ctrl-C stops an answer, /clear starts again, and Ctrl-D ends the chat.")
    messages = opening
    for line in _typed_lines():
        if line == "/clear":
            messages = opening
            continue
        asked, answer = [*messages, {"role": "user", "content": line}], list[str]()
        try:
            with suppress(KeyboardInterrupt):
                _show(stream(asked), answer)
        except OutOfRangeError as error:
            note(f"error: {error.cause}; /clear starts again")
        except ArgumentError as error:
            note(f"error: {error.cause}")
        else:
            messages = [*asked, {"role": "assistant", "content": "".join(answer)}]


def _typed_lines() -> Iterator[str]:
    with suppress(EOFError):
        while True:
            if line := input("> ").strip():
                yield line
    note("")


def _show(pieces: Iterable[str], shown: list[str]) -> None:
    """Print a model's text so that it cannot drive the terminal, and keep it in `shown`."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        for piece in pieces:
            shown.append(piece)
            safe = _UNSAFE.sub(lambda found: printable(found[0]), piece)
            print(safe.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    finally:
        print(flush=True)
