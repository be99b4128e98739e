"""Recognises by their values the fixed tables that ops read just as they read weights."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array

# Masks use -10000 or less, which bfloat16 rounds to -9984.
_MASK_FILL = -9984
_ROWS_CHECKED = 256
_SINUSOID_TOLERANCE = 0.02


def is_fixed(array: Array) -> bool:
    """An additive mask, positions counted from zero, or sines and cosines of positions."""
    table = np.squeeze(array)
    if float(array.min()) <= _MASK_FILL:
        return True
    if table.ndim == 1:
        return len(table) > 2 and np.array_equal(table, np.arange(len(table)))
    return table.ndim > 1 and _is_sinusoidal(table[:_ROWS_CHECKED].astype(np.float64))


def is_binary(array: Array) -> bool:
    """Whether it holds zeros and ones, and nothing else."""
    zeros, ones = np.count_nonzero(array == 0), np.count_nonzero(array == 1)
    return bool(zeros and ones and zeros + ones == array.size)


def _is_sinusoidal(table: Array) -> bool:
    if not np.isin(table[0], (0, 1)).all() or abs(table).max() > 1:
        return False
    # The second row may be zeroed for padding.
    rows = table[2:] if len(table) > 5 else table
    if len(rows) < 3 or not (abs(rows[0]) % 1).any():
        return False
    # A sinusoid of frequency w has x[t - 1] + x[t + 1] = 2 cos(w) x[t].
    middle, around = rows[1:-1], rows[:-2] + rows[2:]
    factor = (middle * around).sum(axis=0) / np.maximum(np.square(middle).sum(axis=0), 1e-300)
    tolerance = _SINUSOID_TOLERANCE * abs(rows).max(axis=0)
    return bool((abs(around - factor * middle) <= tolerance).all())
