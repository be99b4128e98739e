"""Sorting and searching, on the host. The results are indices; a gather gives the values.

NaN counts as greater than every number, and the two zeros as equal.
"""

from __future__ import annotations

import math

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOATS, INT64, NUMBERS, Array
from samediff.ir.batching import ALONG_AXES, LOOK_UPS
from samediff.ir.value import Primitive, Value
from samediff.shapes.sizes import Size

# Selecting the top k before sorting is faster when k is at most this fraction of a row.
_PARTITION_FRACTION = 1 / 8
# In a row of this many times k, a bound on the top k rules out most elements.
_LONG_ROW = 64


def _sort_keys(x: Array, descending: bool = False) -> Array:
    """Integer keys that sort like x, or in reverse."""
    if descending:
        return ~_sort_keys(x)
    if x.dtype not in FLOATS:
        return x
    x = x.astype(dtypes.working_type(x.dtype)) + 0  # -0.0 + 0 is 0.0
    bits = x.view(f"i{x.itemsize}")
    highest = np.iinfo(bits.dtype).max
    return np.where(np.isnan(x), highest, np.where(bits < 0, bits ^ highest, bits))


def _least_positions(keys: Array, count: int) -> Array:
    """Where each row has its `count` least keys, from left to right. Earlier ties win."""
    bound = np.partition(keys, count - 1)[..., count - 1 : count]
    below, ties = keys < bound, keys == bound
    chosen = below | (ties & (ties.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    return np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)


def _first_of_long_rows(rows: Array, descending: bool, count: int) -> Array | None:
    """Sorts only what reaches a bound, or gives None if too much does, as with many ties.

    A row is folded into columns. If `count` of their extremes reach a bound, so does the result.
    """
    length = rows.shape[1]
    width = max(4 * count, 2 * math.isqrt(length))
    folded = rows[:, : length // width * width].reshape(len(rows), -1, width)
    extremes, rank = (folded.max(1), width - count) if descending else (folded.min(1), count - 1)
    bound = np.partition(extremes, rank)[:, rank, None]
    # Negated, so that NaN passes.
    found = np.flatnonzero(~(rows < bound if descending else rows > bound))
    if len(found) > rows.size * _PARTITION_FRACTION:
        return None
    row, column = np.divmod(found, length)
    order = np.lexsort((_sort_keys(rows[row, column], descending), row))
    starts = np.searchsorted(row, np.arange(len(rows)))
    first: Array = column[order[starts[:, None] + np.arange(count)]]
    return first


def _argsort_reference(x: Array, axis: int, descending: bool, count: int) -> Array:
    x = np.moveaxis(x, axis, -1)
    if x.size and x.dtype in NUMBERS and 0 < count * _LONG_ROW <= x.shape[-1]:
        rows = x.reshape(-1, x.shape[-1]).astype(dtypes.working_type(x.dtype), copy=False)
        if (first := _first_of_long_rows(rows, descending, count)) is not None:
            return np.moveaxis(first.reshape(*x.shape[:-1], count), -1, axis)
    keys = _sort_keys(x, descending)
    if 0 < count <= keys.shape[-1] * _PARTITION_FRACTION:
        chosen = _least_positions(keys, count)
        order = np.argsort(np.take_along_axis(keys, chosen, -1), kind="stable")
        return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, axis)
    return np.moveaxis(np.argsort(keys, kind="stable")[..., :count], -1, axis)


ARGSORT = Primitive("argsort", "other", _argsort_reference, None, batching=ALONG_AXES)


def sorted_positions(
    x: Value, axis: int, *, descending: bool = False, count: Size | None = None
) -> Value:
    """The positions that sort x stably, or the first `count` of them, which must exist."""
    count = x.shape[axis] if count is None else count
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return ARGSORT.apply((x,), INT64, shape, axis=axis, descending=descending, count=count)


def _row_order_reference(rows: Array) -> Array:
    return np.lexsort(_sort_keys(rows).T[::-1]) if rows.size else np.arange(len(rows))


ROW_ORDER = Primitive("row_order", "other", _row_order_reference, None)


def row_order(rows: Value) -> Value:
    """The positions that sort a matrix's rows stably, in lexicographic order."""
    return ROW_ORDER.apply((rows,), INT64, rows.shape[:1])


def _is_in_reference(x: Array, candidates: Array) -> Array:
    working = dtypes.working_type(x.dtype)
    return np.isin(x.astype(working, copy=False), candidates.astype(working, copy=False))


IS_IN = Primitive("is_in", "other", _is_in_reference, None, batching=LOOK_UPS)


def is_in(x: Value, candidates: Value) -> Value:
    """Whether each element equals one of `candidates`, of the same dtype. NaN equals nothing."""
    return IS_IN.apply((x, candidates), BOOL, x.shape)
