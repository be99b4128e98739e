"""The frequencies of rotary embeddings, and the ways to scale them for longer contexts."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError
from samediff.formats.decoders.description import Rotary


def plain_frequencies(base: float, turning: int, head_size: int) -> Array:
    """One for each pair of the `turning` elements of a head."""
    if turning % 2 or not 0 < turning <= head_size or base <= 1:
        raise FormatError(
            f"a rotary embedding cannot turn {turning} of a head's {head_size} elements "
            f"with the base {base}"
        )
    frequencies: Array = base ** -(np.arange(0, turning, 2) / turning)
    return frequencies


def blended(frequencies: Array, factor: float, share: Array) -> Array:
    """Each frequency, moved by its share of the way to `factor` times slower."""
    result: Array = frequencies * (1 + np.clip(share, 0, 1) * (1 / factor - 1))
    return result


def llama3(frequencies: Array, factor: float, length: int, low: float, high: float) -> Array:
    """Pairs that turn under `low` times in the original length are slowed, and over `high` not."""
    turns = frequencies * length / (2 * math.pi)
    return blended(frequencies, factor, (high - turns) / max(high - low, 1e-9))


def yarn(
    frequencies: Array,
    base: float,
    factor: float,
    length: int,
    turns: tuple[float, float],
    truncate: bool = True,
) -> Array:
    """YaRN (Peng et al., 2023). The ramp lies between the pairs that make so many `turns`."""
    pairs = len(frequencies)
    first, last = (pairs * math.log(length / (2 * math.pi * x), base) for x in turns)
    if truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return blended(frequencies, factor, (np.arange(pairs) - first) / (last - first or 0.001))


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def rotary(
    frequencies: Array,
    magnitude: float = 1.0,
    long_frequencies: Array | None = None,
    short_length: int | None = None,
) -> Rotary:
    long = None if long_frequencies is None else tuple(long_frequencies.tolist())
    return Rotary(tuple(frequencies.tolist()), magnitude, long, short_length)
