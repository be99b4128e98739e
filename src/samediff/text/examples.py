"""Turns texts and chats into the feeds of the next-token loss."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import BOOL, INT64, Array
from samediff.core.errors import ArgumentError, OutOfRangeError, SameDiffError
from samediff.formats.decoders.builder import INPUT
from samediff.formats.decoders.description import DecoderConfig
from samediff.text.chat import ChatEncoder
from samediff.text.loss import IS_LEARNED, TARGETS
from samediff.text.tokenizer import Tokenizer, check_text, shared_length

_FORMS = {"text": {"text"}, "messages": {"messages"}, "prompt": {"prompt", "completion"}}
_KEYS = "'text', 'messages', or 'prompt' and 'completion'"


class Labelled(NamedTuple):
    """An example, with what errors call it, such as its line in a file."""

    label: str
    example: object


class ExampleEncoder:
    def __init__(self, tokenizer: Tokenizer, config: DecoderConfig) -> None:
        self._tokenizer, self._config = tokenizer, config
        self._chats: ChatEncoder | None = None

    def feeds(self, examples: Iterable[Any], what: str) -> dict[str, list[Array]]:
        """A row of each feed for each example. `fit` pads them with zeros, which carry no loss."""
        if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
            raise ArgumentError(
                f"{what} must be a list of texts or chats, got {type(examples).__name__}"
            )
        feeds: dict[str, list[Array]] = {INPUT: [], TARGETS: [], IS_LEARNED: []}
        for number, item in enumerate(examples):
            label, example = item if isinstance(item, Labelled) else (f"{what}[{number}]", item)
            try:
                ids, is_learned = self._checked(*self._encoded(example))
            except SameDiffError as error:
                error.cause = f"{label}: {error.cause}"
                raise
            for rows, row in zip(feeds.values(), (ids[:-1], ids[1:], is_learned[1:]), strict=True):
                rows.append(row)
        if not feeds[INPUT]:
            raise ArgumentError(f"{what} is empty")
        return feeds

    def _checked(self, ids: list[int], is_learned: list[bool]) -> tuple[Array, Array]:
        """The tokens up to the last one that is learned."""
        if not any(is_learned[1:]):
            raise ArgumentError("there is nothing to learn from: a chat needs an assistant's turn")
        length, config = len(ids) - is_learned[::-1].index(True), self._config
        if length > config.context_length:
            raise OutOfRangeError(
                f"{length:,} tokens do not fit the model's context length, which is "
                f"{config.context_length:,}; shorten or split the example"
            )
        if max(ids) >= config.vocabulary:
            raise OutOfRangeError(f"the tokenizer gives the id {max(ids)}, which the model lacks")
        return np.array(ids[:length], INT64), np.array(is_learned[:length], BOOL)

    def _encoded(self, example: Any) -> tuple[list[int], list[bool]]:
        if isinstance(example, str):
            return self._text("", example)
        if isinstance(example, list | tuple):
            return self._chat(example)
        if not isinstance(example, Mapping):
            raise ArgumentError(
                f"an example must be a text, a list of messages, or a dict with {_KEYS}; "
                f"got {type(example).__name__}"
            )
        # A table of mixed examples fills the columns that one lacks with None.
        given = {key for key, x in example.items() if x is not None}
        forms = [name for name, keys in _FORMS.items() if keys <= given]
        if len(forms) != 1:
            hint = "; a chat is a list of such messages" if "role" in given else ""
            found = ", ".join(repr(x) for x in example if x in given) or "nothing"
            raise ArgumentError(f"an example must have just one of {_KEYS}; it has {found}{hint}")
        if forms == ["text"]:
            return self._text("", example["text"])
        if forms == ["messages"]:
            return self._chat(example["messages"])
        return self._completion(example["prompt"], example["completion"])

    def _completion(self, prompt: Any, completion: Any) -> tuple[list[int], list[bool]]:
        if not (isinstance(prompt, list) and isinstance(completion, list)):
            check_text(prompt, "'prompt'")
            check_text(completion, "'completion'")
            return self._text(prompt, completion)
        ids, is_learned = self._chat([*prompt, *completion])
        start = shared_length(self._chat(prompt)[0], ids)
        return ids, [False] * start + is_learned[start:]

    def _text(self, prompt: str, text: str) -> tuple[list[int], list[bool]]:
        """The text is learned with an end token, so that the model learns to stop too."""
        check_text(text, "'text'")
        if not text.strip():
            raise ArgumentError("there is nothing to learn from: the text is empty")
        tokenizer = self._tokenizer
        ids = tokenizer.encode(prompt + text)
        start, vocabulary = shared_length(tokenizer.encode(prompt), ids), tokenizer._vocabulary
        if end := vocabulary.controls.get(vocabulary.named_tokens.get("eos_token", "")):
            ids.append(end.id)
        return ids, [position >= start for position in range(len(ids))]

    def _chat(self, messages: Any) -> tuple[list[int], list[bool]]:
        self._chats = self._chats or ChatEncoder(self._tokenizer)
        return self._chats.example(messages)
