"""Sorting and searching. None of these has a derivative: that comes from a gather.

NaN counts as greater than every number, and the two zeros as equal.
"""

from __future__ import annotations

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOATS, INT64, Array
from samediff.ir.batching import ALONG_AXES, LOOK_UPS
from samediff.ir.value import Primitive, Value
from samediff.shapes.sizes import Size

# Selecting the top k before sorting is faster when k is at most this fraction of a row.
_PARTITION_FRACTION = 1 / 8


def _sort_keys(x: Array, descending: bool = False) -> Array:
    """Integer keys that sort like x, or in reverse."""
    if descending:
        return ~_sort_keys(x)
    if x.dtype not in FLOATS:
        return x
    x = x.astype(dtypes.working_type(x.dtype), copy=False) + 0  # -0.0 + 0 is 0.0
    x[np.isnan(x)] = np.nan
    keys: Array = x.view(f"i{x.itemsize}")
    # The bits of negative numbers are in the opposite order.
    keys ^= (keys >> (8 * x.itemsize - 1)) & np.iinfo(keys.dtype).max
    return keys


def _least_positions(keys: Array, count: int) -> Array:
    """Where each row has its `count` least keys, from left to right. Earlier ties win."""
    bound = np.partition(keys, count - 1)[..., count - 1 : count]
    below, ties = keys < bound, keys == bound
    chosen = below | (ties & (ties.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    return np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)


def _stable_order(keys: Array) -> Array:
    """A stable argsort of each row, by NumPy's far faster sort of keys with positions appended."""
    if keys.itemsize <= 2 or not keys.size:
        return np.argsort(keys, kind="stable")  # a radix sort
    least, position_bits = keys.min(), (keys.shape[-1] - 1).bit_length()
    dropped = max((int(keys.max()) - int(least)).bit_length() + position_bits - 64, 0)
    packed = np.subtract(keys, least, dtype=np.uint64, casting="unsafe", order="C")
    packed >>= dropped
    packed <<= position_bits
    packed |= np.arange(keys.shape[-1], dtype=np.uint64)
    packed.sort()
    packed &= (1 << position_bits) - 1
    order: Array = packed.view(np.int64)
    if dropped:
        # Keys that differ only in the dropped bits may be out of order. A merge sort mends that.
        ordered = np.take_along_axis(keys, order, -1)
        if (ordered[..., 1:] < ordered[..., :-1]).any():
            return np.take_along_axis(order, np.argsort(ordered, kind="stable"), -1)
    return order


def _argsort_reference(x: Array, axis: int, descending: bool, count: int) -> Array:
    keys = _sort_keys(np.moveaxis(x, axis, -1), descending)
    if 0 < count <= keys.shape[-1] * _PARTITION_FRACTION:
        chosen = _least_positions(keys, count)
        order = _stable_order(np.take_along_axis(keys, chosen, -1))
        return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, axis)
    return np.moveaxis(_stable_order(keys)[..., :count], -1, axis)


ARGSORT = Primitive("argsort", "other", _argsort_reference, None, batching=ALONG_AXES)


def sorted_positions(
    x: Value, axis: int, *, descending: bool = False, count: Size | None = None
) -> Value:
    """The positions that sort x stably, or the first `count` of them, which must exist."""
    count = x.shape[axis] if count is None else count
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return ARGSORT.apply((x,), INT64, shape, axis=axis, descending=descending, count=count)


def _sort_reference(x: Array, axis: int, descending: bool) -> Array:
    rows = np.moveaxis(x, axis, -1).astype(dtypes.working_type(x.dtype), copy=False)
    # For narrow integers, the stable sort is a radix sort.
    result = np.sort(rows, kind="stable" if rows.itemsize <= 2 else None)
    result = result[..., ::-1] if descending else result
    # Only the two zeros can show that a sort is not stable.
    if x.dtype in FLOATS and (is_zero := rows == 0).any():
        result[result == 0] = rows[is_zero]
    return np.moveaxis(result, -1, axis)


SORT = Primitive("sort", "other", _sort_reference, None, batching=ALONG_AXES)


def sorted_values(x: Value, axis: int, *, descending: bool = False) -> Value:
    """The elements at `sorted_positions`, at a fraction of the cost of finding those."""
    return SORT.apply((x,), x.dtype, x.shape, axis=axis, descending=descending)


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
