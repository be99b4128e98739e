"""Chooses scales and codes for arrays."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import FLOAT16, FLOAT32, INT8, UINT8, Array

BLOCK = 32
# Outside this range, the largest scale of a matrix leaves float16 too few digits for the others.
_HALF_SCALES = 1e-4, 65504


def in_blocks(matrix: Array, length: int = BLOCK) -> Array:
    """(rows, blocks, length), padded with zeros."""
    return np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % length)]).reshape(len(matrix), -1, length)


def divided(x: Array, scales: Array) -> Array:
    """x / scales, but 0 where a scale is 0."""
    quotient: Array = x / np.where(scales == 0, np.inf, scales).astype(scales.dtype)
    return quotient


def block_codes(matrix: Array, bits: int) -> tuple[Array, Array]:
    """Unsigned codes and scales of ggml's Q4_0 or Q8_0, as `dequantize_n_bits` reads them."""
    blocks = in_blocks(matrix)
    extreme = np.take_along_axis(blocks, abs(blocks).argmax(-1)[..., None], -1)
    scales = extreme / -8 if bits == 4 else abs(extreme) / 127
    is_half = _HALF_SCALES[0] <= abs(scales).max() <= _HALF_SCALES[1]
    # ggml multiplies by the reciprocal. That of a tiny scale would overflow.
    steps = blocks * divided(np.ones((), FLOAT32), np.where(abs(scales) < 1e-37, 0, scales))
    if bits == 4:
        codes = np.minimum(np.trunc(steps + np.float32(8.5)), 15)
    else:
        codes = np.trunc(steps + np.copysign(np.float32(0.5), steps)) + 128
    return codes.astype(UINT8), scales[..., 0].astype(FLOAT16 if is_half else FLOAT32)


def packed(codes: Array, bits: int) -> Array:
    """Several codes to a byte along the last axis, the first in the lowest bits."""
    places = np.arange(0, 8, bits, dtype=UINT8)
    grouped = codes.astype(UINT8).reshape(*codes.shape[:-1], -1, len(places))
    result: Array = np.bitwise_or.reduce(grouped << places, -1)
    return result


def least_scales(rows: Array, *, in_pairs: bool) -> Array:
    """The least scale for each row at which it fits int8.

    With `in_pairs`, so does the sum of any two neighbours. Runtimes add their products in int16 on
    AVX2, which is then exact, and that costs less precision than giving up a bit.
    """
    largest = abs(rows.astype(float)).max(1)
    if in_pairs:
        largest = np.maximum(
            largest, abs(rows[:, 1:].astype(float) + rows[:, :-1]).max(1, initial=0)
        )
    scales: Array = np.where(largest > 0, np.maximum(largest / 127, 1e-30), 1).astype(FLOAT32)
    return scales


def int8_codes(x: Array, scales: Array) -> Array:
    codes: Array = np.rint(x / scales).astype(INT8)
    return codes


def keeping_updates(steps: Array, before: Array) -> Array:
    """Round new weights, given in steps of their scale, as the old ones are.

    The old ones were whole steps, so rounding to the nearest would undo a small update. That is
    instead rounded at random, which keeps it on average.
    """
    if np.square(steps - before).mean() > 0.25:
        return np.rint(steps)
    rounded: Array = np.floor(steps + np.random.default_rng(0).uniform(0.001, 0.999, steps.shape))
    return rounded


def updated_q8_0(rows: Array, before: Array) -> Array:
    """The bytes of a matrix in ggml's Q8_0, rounded so as to keep its change from `before`."""
    scales = (abs(in_blocks(rows)).max(-1, keepdims=True) / 127).astype(FLOAT16)
    steps = (divided(in_blocks(x), scales.astype(float)) for x in (rows, before))
    codes = np.clip(keeping_updates(*steps), -127, 127).astype(INT8)
    return np.concatenate([scales.view(UINT8), codes.view(UINT8)], -1).reshape(len(rows), -1)
