"""Chooses the next token from its logits, mostly without sorting the vocabulary."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64, Array
from samediff.core.errors import ArgumentError, ExecutionError

# exp of anything less is near float32's subnormal numbers, which are slow.
_LEAST_EXPONENT = -80.0
_BLOCK, _SAMPLE_STRIDE, _LARGE_WEIGHT = 256, 16, 1e-4


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer of {least} or more, got {value!r}")


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ArgumentError(f"{name} must be a finite number, got {value!r}")
    return float(value)


class Sampler:
    """Applies the repetition penalty, the temperature, top-k and top-p, in transformers' order."""

    def __init__(
        self,
        temperature: float,
        top_k: int | None,
        top_p: float,
        repetition_penalty: float,
        seed: int | None,
    ) -> None:
        self._temperature, self._top_k = _number("temperature", temperature), top_k
        self._top_p = _number("top_p", top_p)
        self._penalty = _number("repetition_penalty", repetition_penalty)
        if self._temperature < 0:
            raise ArgumentError(f"temperature must be 0 or more, got {temperature!r}")
        if not 0 < self._top_p <= 1:
            raise ArgumentError(f"top_p must be above 0 and at most 1, got {top_p!r}")
        if self._penalty <= 0:
            raise ArgumentError(f"repetition_penalty must be above 0, got {repetition_penalty!r}")
        if top_k is not None:
            check_count("top_k", top_k, 1)
        if seed is not None:
            check_count("seed", seed, 0)
        self._random = np.random.default_rng(seed)
        self._seen = np.empty(0, INT64)

    def note(self, token_ids: Iterable[int]) -> None:
        """Count tokens as part of the text, for the repetition penalty."""
        if self._penalty != 1:
            self._seen = np.append(self._seen, np.setdiff1d(list(token_ids), self._seen))

    def choose(self, logits: Array) -> int:
        if not np.isfinite(logits[best := logits.argmax()]):
            raise ExecutionError("the model's logits are not finite, so its weights may be damaged")
        with np.errstate(over="ignore", under="ignore"):
            if len(self._seen):
                logits = self._penalised(logits)
                best = logits.argmax()
            if self._temperature == 0 or self._top_k == 1:
                return int(best)
            ids = _largest(logits, self._top_k) if self._top_k else None
            weights = (logits if ids is None else logits[ids]) - logits[best]
            weights *= FLOAT32.type(min(max(1 / self._temperature, 1e-30), 1e30))
        np.exp(np.maximum(weights, _LEAST_EXPONENT, out=weights), out=weights)
        if self._top_p < 1:
            _keep_nucleus(weights, self._top_p)
        drawn = self._draw(weights)
        return int(drawn if ids is None else ids[drawn])

    def _penalised(self, logits: Array) -> Array:
        """The penalty of Keskar et al. (2019), with the sign taken into account."""
        logits, seen = logits.copy(), logits[self._seen].astype(FLOAT64)
        seen = np.where(seen > 0, seen / self._penalty, seen * self._penalty)
        logits[self._seen] = seen.clip(-1e38, 1e38)
        return logits

    def _draw(self, weights: Array) -> int:
        """A block, then an index in it: sums are several times faster than a cumulative sum."""
        block = self._index(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return block * _BLOCK + self._index(weights[block * _BLOCK : (block + 1) * _BLOCK])

    def _index(self, weights: Array) -> int:
        totals = weights.cumsum(dtype=FLOAT64)
        return int(totals[:-1].searchsorted(self._random.random() * totals[-1], side="right"))


def _largest(logits: Array, count: int) -> Array | None:
    """The indices of the largest logits, or None for all of them."""
    if count >= len(logits):
        return None
    # The `count` largest of a sample give a lower bound, which few logits pass.
    sample = logits[::_SAMPLE_STRIDE]
    ids = np.flatnonzero(
        logits >= np.partition(sample if count < len(sample) else logits, -count)[-count]
    )
    return np.sort(ids[np.argpartition(logits[ids], -count)[-count:]])


def _keep_nucleus(weights: Array, share: float) -> None:
    """Zero all but the fewest largest weights that have `share` of the sum. The largest is 1."""
    needed, candidates = share * float(weights.sum()), weights
    # Mostly a few weights have that share, and only they are sorted.
    is_large = weights >= _LARGE_WEIGHT
    is_peaked = np.count_nonzero(is_large) < len(weights) // 8
    if is_peaked and (large := weights[is_large]).sum() >= needed:
        candidates = large
    falling = np.sort(candidates)[::-1]
    last = falling[:-1].cumsum(dtype=FLOAT64).searchsorted(needed)
    tied = np.flatnonzero(weights == falling[last])
    weights *= weights >= falling[last]
    weights[tied[np.count_nonzero(falling[: last + 1] == falling[last]) :]] = 0
