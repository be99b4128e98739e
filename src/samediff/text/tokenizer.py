"""Turns text into token ids and back, and decides where a control token may stand."""

from __future__ import annotations

import codecs
import itertools
import operator
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from samediff.core.errors import ArgumentError, OutOfRangeError
from samediff.core.memory import return_freed_memory
from samediff.text.vocabulary import BYTE_LEVEL, Vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
SURROGATE = re.compile("[\ud800-\udfff]")
# A long text is counted in chunks of this many characters. Each cut may add a few tokens.
_CHUNK, _TOKENS_PER_CUT = 32_768, 16


class Token(NamedTuple):
    """A token, and the characters of a text that it stands for."""

    id: int
    start: int
    end: int


def check_text(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise ArgumentError(f"{what} must be a str, got {type(text).__name__}")
    if not text.isascii() and (found := SURROGATE.search(text)):
        raise ArgumentError(f"{what} is not valid Unicode: it has the surrogate {found[0]!a}")


def is_token_ids(value: object) -> bool:
    if not isinstance(value, list | tuple | np.ndarray) or not np.iterable(value):
        return False
    return len(value) > 0 and all(isinstance(x, Integral) for x in value)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the longest common prefix of two texts, or of two lists of ids."""
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


class Tokenizer:
    """A model's tokenizer, which is `LanguageModel.tokenizer`.

    Attributes:
        end_tokens: The ids of the tokens that end a text or an assistant's turn.
        chat_template: The source of the model's chat template, or None.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._backend = vocabulary, vocabulary.backend
        self.end_tokens, self.chat_template = vocabulary.end_tokens, vocabulary.chat_template
        self._control_ids = frozenset(x.id for x in vocabulary.controls.values())
        longest_first = sorted(vocabulary.controls, key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._added = {i: x.content for i, x in self._backend.get_added_tokens_decoder().items()}
        self._backend.encode_special_tokens = True
        # A token that no text has. It stands in for whatever precedes a piece of text, since
        # SentencePiece treats the space at the very start differently.
        self._anchor = f"<{secrets.token_hex(16)}>"
        self._anchor_id = vocabulary.add_token(self._anchor)
        # Building a large vocabulary takes about twice the memory that it keeps.
        return_freed_memory()

    def encode(self, text: str, *, control_tokens: bool = False) -> list[int]:
        """Tokenise a text.

        Args:
            text: The text.
            control_tokens: Whether text such as `<|im_end|>` becomes the control token that it
                spells. Allow that only for text that you trust.

        Returns:
            The ids, which begin with the model's start token if it uses one.
        """
        check_text(text, "the text")
        controls = self._find_controls(text) if control_tokens else []
        ids, start = [x.id for x in self._tokens(text, controls)], self._vocabulary.start_tokens
        return ids if tuple(ids[: len(start)]) == start else [*start, *ids]

    def decode(self, token_ids: Iterable[int]) -> str:
        """Turn tokens back into text.

        Args:
            token_ids: The ids.

        Returns:
            The text without control tokens. Bytes that are not UTF-8 become U+FFFD.
        """
        return "".join(self._pieces(token_ids, at_start=True))

    def _pieces(self, token_ids: Iterable[int], at_start: bool) -> Iterator[str]:
        """The whole characters that each token completes."""
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        for token in token_ids:
            if not hasattr(token, "__index__") or not 0 <= token < 2**32:
                raise ArgumentError(f"{token!r} is not a token id")
            if token not in self._control_ids and token != self._anchor_id:
                yield utf8.decode(self._bytes(int(token), at_start))
                at_start = False
        yield utf8.decode(b"", final=True)

    def _bytes(self, token: int, at_start: bool) -> bytes:
        # A model's vocabulary is often padded with ids that have no text.
        text: str = self._backend.id_to_token(token) or ""
        if self._vocabulary.byte_level:
            if token in self._added:
                return text.encode()
            return b"".join(BYTE_LEVEL.get(c) or c.encode() for c in text)
        if byte := _BYTE_TOKEN.fullmatch(text):
            return bytes.fromhex(byte[1])
        piece: str = self._backend.decode([token] if at_start else [self._anchor_id, token])
        return piece.removeprefix(self._anchor).encode()

    def _find_controls(self, text: str) -> list[Token]:
        controls = self._vocabulary.controls
        return [Token(controls[x[0]].id, *x.span()) for x in self._control_pattern.finditer(text)]

    def _tokens(self, text: str, controls: Sequence[Token]) -> list[Token]:
        """The tokens of a text, which has control tokens only at the given places."""
        tokens: list[Token] = []
        start = 0
        for token in controls:
            control = self._vocabulary.controls[text[token.start : token.end]]
            before = text[start : token.start]
            tokens += self._plain(before.rstrip() if control.strips_left else before, start)
            tokens.append(token)
            start = token.end
            while control.strips_right and text[start : start + 1].isspace():
                start += 1
        return tokens + self._plain(text[start:], start)

    def _plain(self, text: str, offset: int) -> list[Token]:
        """The tokens of text that starts at `offset`. None is a control token."""
        anchor = self._anchor if offset else ""
        encoding = self._backend.encode(anchor + text, add_special_tokens=False)
        shift, tokens = offset - len(anchor), []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self._control_ids and token != self._vocabulary.unknown_token:
                # The merges themselves lead to a control token, so it is spelled out instead.
                letters = self._backend.id_to_token(token)
                ids = [x.id for c in letters for x in self._backend.model.tokenize(c)]
                tokens += [Token(i, start + shift, end + shift) for i in ids if i != token]
            elif token != self._anchor_id:
                tokens.append(Token(token, start + shift, end + shift))
        return tokens

    def _prompt(self, text: str, context_length: int) -> list[int]:
        check_text(text, "the prompt")
        self._check_fits(text, context_length)
        return self.encode(text)

    def _check_fits(self, text: str, context_length: int) -> None:
        """Refuse a text that is far too long, without tokenising all of it."""
        count = 0
        for end in range(_CHUNK, len(text), _CHUNK):
            chunk = text[end - _CHUNK : end]
            count += len(self._tokens(chunk, self._find_controls(chunk))) - _TOKENS_PER_CUT
            if count > context_length:
                raise OutOfRangeError(
                    f"a prompt of {len(text):,} characters does not fit the model's context "
                    f"length, which is {context_length:,} tokens"
                )
