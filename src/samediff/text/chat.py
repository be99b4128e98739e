"""Tokenises a chat so that only the template's own text becomes control tokens.

A template may trim, split and join the messages, so their places in its output are unknown. It is
therefore also rendered with masked messages, in which each character that occurs in any control
token is replaced by a stand-in. The control tokens that remain are the template's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.core.extras import extra_module
from samediff.text.messages import Message, checked_messages
from samediff.text.tokenizer import SURROGATE, Token, Tokenizer, shared_length

# The stand-ins and the marker are lone surrogates, which no message may have.
_STAND_INS, _MARKER = range(0xD800, 0xDFFF), "\udfff"


class ChatEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, vocabulary = tokenizer, tokenizer._vocabulary
        if vocabulary.chat_template is None:
            raise UnsupportedError("the model has no chat template, so give it plain text")
        extra_module("jinja2", "a chat template", "text")
        from samediff.text.template import ChatTemplate

        self._template = ChatTemplate(vocabulary.chat_template)
        controls = "\0".join(vocabulary.controls)
        alphabet = sorted({c for c in controls if not c.isspace()} - {"\0"})
        if len(alphabet) > len(_STAND_INS):
            raise UnsupportedError("the model's control tokens have too many different characters")
        self._mask = dict(zip(map(ord, alphabet), _STAND_INS, strict=False))
        self._unmask = {stand_in: c for c, stand_in in self._mask.items()}
        # What the template looks for stays unmasked, unless it could make a control token.
        sought = [
            x
            for x in self._template.sought
            if x not in controls and not tokenizer._find_controls(x)
        ]
        sought.sort(key=len, reverse=True)
        self._sought = re.compile(f"({'|'.join(map(re.escape, sought)) or '(?!)'})")

    def prompt(self, messages: list[Message], context_length: int) -> list[int]:
        """The ids of checked messages, up to where the assistant's next answer begins."""
        _, _, tokens = self._encoded(messages, True, context_length)
        return [x.id for x in tokens]

    def example(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        """The ids of a chat, and whether each is in an assistant's turn or ends one."""
        messages, text, tokens = self._encoded(checked_messages(messages), False)
        answered = bytearray(len(text))
        for start, end in self._answers(messages, text):
            answered[start:end] = b"\1" * (end - start)
        return [x.id for x in tokens], [any(answered[x.start : x.end]) for x in tokens]

    def _encoded(
        self, messages: list[Message], prompting: bool, context_length: int | None = None
    ) -> tuple[list[Message], str, list[Token]]:
        """The messages as they were rendered, which may be masked, their text and its tokens."""
        tokenizer, text = self._tokenizer, self._render(messages, prompting)
        if SURROGATE.search(text):
            raise FormatError("the model's chat template gives text that is not valid Unicode")
        if context_length is not None:
            tokenizer._check_fits(text, context_length)
        masked = [self._masked(x) | {"role": x["role"]} for x in messages]
        masked_text = self._render(masked, prompting)
        controls, own = tokenizer._find_controls(text), tokenizer._find_controls(masked_text)
        unmasked = masked_text.translate(self._unmask)
        # Masking can change what a template does, as with `upper`, so it is used only if needed.
        if text == unmasked or [x.id for x in controls] != [x.id for x in own]:
            return masked, masked_text, tokenizer._tokens(unmasked, own)
        return messages, text, tokenizer._tokens(text, controls)

    def _render(self, messages: Sequence[Message], prompting: bool) -> str:
        return self._template.render(
            **self._tokenizer._vocabulary.named_tokens,
            messages=messages,
            add_generation_prompt=prompting,
            tools=None,
            documents=None,
        )

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key if key.isidentifier() else self._masked(key): self._masked(x)
                for key, x in value.items()
            }
        if isinstance(value, list):
            return [self._masked(x) for x in value]
        if not isinstance(value, str):
            return value
        pieces = self._sought.split(value)
        pieces[::2] = [x.translate(self._mask) for x in pieces[::2]]
        masked = "".join(pieces)
        return value.translate(self._mask) if self._tokenizer._find_controls(masked) else masked

    def _answers(self, messages: list[Message], text: str) -> Iterator[tuple[int, int]]:
        """The span of each assistant's turn: what the model would have to generate."""
        controls = self._tokenizer._find_controls(text)
        for i, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            before, marker, after = self._marked_text(messages, i).partition(_MARKER)
            if not marker:
                continue
            start = shared_length(before, text)
            end = max(start, len(text) - shared_length(after[::-1], text[::-1]))
            # A template may open a turn with text that its prompt lacks, as Qwen3's "<think>".
            prompt = self._prompt_text(messages[:i])
            if prompt and before.startswith(prompt):
                start = min(start, len(prompt))
            closing = next((x for x in controls if x.start >= end), None)
            if closing and not text[end : closing.start].strip() and self._closes(closing.id):
                end = closing.end
            yield start, end

    def _marked_text(self, messages: list[Message], i: int) -> str:
        """The text with the marker in place of an answer, and of its reasoning and tool calls."""
        earlier, later = messages[:i], messages[i + 1 :]
        try:
            return self._render(
                [*earlier, {"role": "assistant", "content": _MARKER}, *later], False
            )
        except SameDiffError:  # The template needs the message's other keys.
            return self._render([*earlier, {**messages[i], "content": _MARKER}, *later], False)

    def _prompt_text(self, messages: Sequence[Message]) -> str:
        try:
            return self._render(messages, True)
        except SameDiffError:  # The template may refuse a chat that is cut short.
            return ""

    def _closes(self, control: int) -> bool:
        tokenizer = self._tokenizer
        return control in tokenizer.end_tokens or control not in tokenizer._vocabulary.start_tokens
