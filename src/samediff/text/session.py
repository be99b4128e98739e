"""A sequence that a language model has read so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import INT64, Array
from samediff.core.errors import ArgumentError, OutOfRangeError
from samediff.formats.decoders.description import DecoderConfig
from samediff.graph.graph import Graph
from samediff.runtime.arrays import convert
from samediff.text.decoding import DecodingStep

# A longer prompt is read in chunks, which bounds the working memory.
CHUNK = 256
# The room for further tokens that a new cache has.
_SPARE = 128


class Session:
    """The tokens of one sequence, with their KV cache. Make one with `LanguageModel.session`.

    A session is for one thread at a time. If the model's weights change, it reads its tokens again.
    """

    def __init__(self, graph: Graph, config: DecoderConfig) -> None:
        self._graph, self._config = graph, config
        self._tokens: list[int] = []
        self._cache: Array | None = None
        # How many of the tokens the cache holds, and all that their keys and values depend on.
        self._cached, self._state = 0, self._state_at(0)

    @property
    def tokens(self) -> list[int]:
        """The ids of the tokens so far."""
        return list(self._tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def extend(self, token_ids: Sequence[int] | Array) -> Array:
        """Read further tokens.

        Args:
            token_ids: One or more ids.

        Returns:
            The float32 logits of the token that follows, with one for each id of the vocabulary.

        Raises:
            OutOfRangeError: An id is not in the vocabulary, or the sequence would be longer than
                the model's context. The session is then as it was.
        """
        new = self._checked(token_ids)
        total, step = len(self._tokens) + len(new), DecodingStep.of(self._graph, self._config)
        if (state := self._state_at(total)) != self._state:
            self._cached, self._state = 0, state
        start = self._cached
        ids = np.concatenate([np.array(self._tokens[start:], INT64), new])
        cache = self._with_room(step, total)
        for at in range(0, len(ids), CHUNK):
            logits, cache = step(ids[at : at + CHUNK], start + at, total, cache)
        self._tokens += new.tolist()
        self._cache, self._cached = cache, total
        return logits

    def truncate(self, length: int) -> None:
        """Forget all but the first tokens, so that the sequence can go on in another way.

        Args:
            length: How many tokens to keep.
        """
        if not 0 <= length <= len(self._tokens):
            raise ArgumentError(
                f"the session has {len(self._tokens)} tokens, so cannot keep {length}"
            )
        del self._tokens[length:]
        self._cached = min(self._cached, length)

    def _checked(self, token_ids: Any) -> Array:
        ids, config = convert(token_ids, INT64, "token_ids"), self._config
        if ids.ndim != 1 or not len(ids):
            raise ArgumentError(
                f"token_ids must be a list of one or more ids, got the shape {ids.shape}"
            )
        if ids.min() < 0 or ids.max() >= config.vocabulary:
            stray = ids[(ids < 0) | (ids >= config.vocabulary)][0]
            raise OutOfRangeError(
                f"{stray} is not among the model's {config.vocabulary:,} token ids"
            )
        if (total := len(self._tokens) + len(ids)) > config.context_length:
            raise OutOfRangeError(
                f"{total:,} tokens do not fit the model's context length, "
                f"which is {config.context_length:,}"
            )
        return ids

    def _state_at(self, length: int) -> tuple[int, int, bool]:
        """LongRoPE turns all keys otherwise once the sequence is long."""
        short = self._config.layers[0].rotary.short_length
        return self._graph.edits, self._graph.assignments, short is not None and length > short

    def _with_room(self, step: DecodingStep, length: int) -> Array:
        old = self._cache if self._cached else None
        if old is None or old.shape[2] < length:
            # Half as much again, so that growing takes constant time for each token.
            capacity = max(length + _SPARE, 0 if old is None else old.shape[2] * 3 // 2)
            self._cache = step.new_cache(min(capacity, self._config.context_length))
            if old is not None:
                self._cache[:, :, : self._cached] = old[:, :, : self._cached]
        assert self._cache is not None
        return self._cache
