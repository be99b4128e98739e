"""Recognises, by their values, fixed tables that ops read in the same way as weights."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array

# Masks use -10000 or less, which bfloat16 rounds to -9984.
_MASK_FILL = -9984
_ROWS_CHECKED = 256
_SINUSOID_TOLERANCE = 0.02
# A basis is checked on fewer rows, and so more tightly. This still allows for float16.
_BASIS_ROWS, _BASIS_TOLERANCE = 32, 0.004


def is_fixed(array: Array) -> bool:
    """Whether an array is an additive mask, positions or their encoding, a basis or a filter."""
    table = np.squeeze(array)
    if float(array.min()) <= _MASK_FILL:
        return True
    if is_uniform(array):
        return False
    if table.ndim == 1 and len(table) > 2 and np.array_equal(table, np.arange(len(table))):
        return True
    if table.ndim == 2 and any(_is_basis(x) or _is_filter_bank(x) for x in (table, table.T)):
        return True
    return is_position_code(array) or _is_designed_filter(array)


def is_uniform(array: Array) -> bool:
    return bool(array.size == 0 or array.flat[0] == array.flat[-1] == array.min() == array.max())


def is_position_code(array: Array) -> bool:
    """Whether an array holds sines and cosines of positions, as a rotary table does."""
    table = np.squeeze(array)
    if table.ndim < 2 or not table.size or not np.isin(table[0], (0, 1)).all():
        return False
    table = table[:_ROWS_CHECKED].astype(np.float64)
    # The second row may be zeroed for padding.
    rows = table[2:] if len(table) > 5 else table
    if len(rows) < 3 or not abs(table).max() <= 1 or not (abs(rows[0]) % 1).any():
        return False
    return _cosines(rows, _SINUSOID_TOLERANCE * abs(rows).max(axis=0)) is not None


def is_position_bias(array: Array) -> bool:
    """Whether a term of attention scores is learned, unlike a mask or ALiBi's straight lines."""
    if is_uniform(array):
        return array.ndim > 2 and array.shape[-3] > 1 and array.flat[0] == 0
    row = array.reshape(-1, array.shape[-1])[-1].astype(np.float64)
    # A mask and ALiBi change by steps of one size, where they change at all.
    steps = abs(np.diff(row[np.isfinite(row)]))
    largest = steps.max(initial=0)
    return bool(((steps > 0.02 * largest) & (steps < 0.9 * largest)).any())


def is_binary(array: Array) -> bool:
    """Whether an array holds both zeros and ones, and nothing else."""
    zeros, ones = np.count_nonzero(array == 0), np.count_nonzero(array == 1)
    return bool(zeros and ones and zeros + ones == array.size)


def _cosines(rows: Array, tolerance: Array | float) -> Array | None:
    """cos(w) for each column, if each is a sinusoid: x[t - 1] + x[t + 1] = 2 cos(w) x[t]."""
    middle, around = rows[1:-1], rows[:-2] + rows[2:]
    factor = (middle * around).sum(axis=0) / np.maximum(np.square(middle).sum(axis=0), 1e-300)
    return factor / 2 if (abs(around - factor * middle) <= tolerance).all() else None


def _is_basis(table: Array) -> bool:
    """Whether a table is a DFT or DCT with a row for each frequency, possibly windowed."""
    # The first row may have its own scale, and the second half may hold the imaginary parts.
    rows = table[1 : max(6, min(len(table) // 2, _BASIS_ROWS))].astype(np.float64)
    if len(rows) < 5 or rows.shape[1] < 4 or not np.isfinite(rows).all():
        return False
    cosines = _cosines(rows, _BASIS_TOLERANCE * abs(rows).max())
    return cosines is not None and cosines.min() < -0.5 and cosines.max() > 0.5


def _is_filter_bank(table: Array) -> bool:
    """Whether each row is one band of positive gains, and the bands move along the columns."""
    if table[0].min() < 0 or table.min() < 0 or np.count_nonzero(table) > table.size * 0.7:
        return False
    passed = table[table.any(axis=1)] > 0
    first, last = passed.argmax(axis=1), table.shape[1] - 1 - passed[:, ::-1].argmax(axis=1)
    widths = passed.sum(axis=1)
    is_banded = (widths == last - first + 1).all() and (np.diff([first, last]) >= 0).all()
    # Exclude diagonal and triangular matrices, which may be a weight's initial value.
    return bool(is_banded and len(passed) > 2 and widths.max() > 2 and last[0] < first[-1])


def _is_designed_filter(array: Array) -> bool:
    """Whether an array is a window, or a kernel that blurs, resamples or pre-emphasises.

    Apart from pre-emphasis these are exactly symmetric, which trained weights are not.
    """
    taps = array.ravel()
    if array.ndim > 2 and array.shape[-1] == array.size == 2:
        return bool(taps.max() == 1 and -1 <= taps.min() < 0)
    if array.ndim < 3 and (array.size not in array.shape or array.size < 8):
        return False
    # A periodic window is symmetric without its first element.
    return any(len(x) > 2 and _is_symmetric(x) for x in (taps, taps[1:]))


def _is_symmetric(taps: Array) -> bool:
    ends = [x[: _ROWS_CHECKED**2].astype(np.float64) for x in (taps, taps[::-1])]
    with np.errstate(invalid="ignore"):
        return bool(abs(ends[0] - ends[1]).max() < 1e-5 * np.ptp(ends[0]))
