"""Functions that join and split arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, UnsupportedError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    along,
    arange,
    at_least_rank,
    flat_along,
    rank,
    shape,
    size,
    tensor,
    with_dtype,
)
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable


def _with_rank(wanted: int, arrays: Sequence[Any]) -> list[Any]:
    return [at_least_rank(wanted, x) for x in arrays]


def _concatenate(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = [with_dtype(x, dtype) for x in arrays]
    if axis is None:
        return execute("concat", list(map(np.ravel, parts)))
    return execute("concat", parts, axis)


def _stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    return execute("stack", [with_dtype(x, dtype) for x in arrays], axis)


def _hstack(tup: Sequence[Any], *, dtype: Any = None) -> Any:
    parts = _with_rank(1, tup)
    return _concatenate(parts, 0 if rank(parts[0]) == 1 else 1, dtype=dtype)


def _column_stack(tup: Sequence[Any]) -> Any:
    return _concatenate([x[:, None] if rank(x) == 1 else x for x in _with_rank(1, tup)], 1)


def _block(arrays: Any) -> Any:
    def depth_of(item: Any) -> int:
        depths = {depth_of(x) + 1 for x in item} if isinstance(item, list) else {0}
        if len(depths) != 1:
            raise ArgumentError("numpy.block takes lists that are all nested equally deep")
        return depths.pop()

    def join(item: Any, depth: int) -> Any:
        if depth == 0:
            return item
        parts = [join(x, depth - 1) for x in item]
        return np.concatenate(_with_rank(max(depth, *map(rank, parts)), parts), -depth)

    return join(arrays, depth_of(arrays))


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    return list(execute("split", ary, indices_or_sections, axis))


def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if rank(indices_or_sections):
        return _split(ary, indices_or_sections, axis)
    count = int(indices_or_sections)
    if count < 1:
        raise ArgumentError(f"numpy.array_split takes at least 1 section, got {count}")
    each, extra = divmod(size(ary, axis), count)
    return _split(ary, [each * i + np.minimum(extra, i) for i in range(1, count)], axis)


def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = flat_along(arr, axis)
    positions = arange(size(arr, axis))
    if not isinstance(obj, slice) and rank(obj) == 0:
        kept, removed = positions[:-1], execute("gather", positions, obj)
        return execute("gather", arr, kept + (kept >= removed), axis)
    return np.compress(~np.isin(positions, _indexed(positions, obj)), arr, axis)


def _indexed(positions: Any, index: Any) -> Any:
    """`positions[index]`, even if only the index is a Variable."""
    if not isinstance(index, Variable):
        return positions[index]
    return (
        np.compress(index, positions)
        if index.dtype == bool
        else execute("gather", positions, index)
    )


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    if isinstance(obj, Variable | slice) or rank(obj):
        raise UnsupportedError("numpy.insert on Variables takes one position; use np.concatenate")
    obj, (arr, axis) = operator.index(obj), flat_along(arr, axis)
    values = np.moveaxis(at_least_rank(rank(arr), tensor(values).astype(arr.dtype)), 0, axis)
    sizes = [size(values, axis) if i == axis else n for i, n in enumerate(shape(arr))]
    is_inside = abs(obj) <= size(arr, axis)
    values = execute("checked", values, is_inside, f"numpy.insert: {obj} is out of range")
    before, after = along(arr, axis, slice(obj)), along(arr, axis, slice(obj, None))
    return _concatenate([before, execute("broadcast_to", values, sizes), after], axis)


FUNCTIONS: Table = {
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.vstack: lambda tup, *, dtype=None: _concatenate(_with_rank(2, tup), dtype=dtype),
    np.hstack: _hstack,
    np.dstack: lambda tup: _concatenate([np.atleast_3d(tensor(x)) for x in tup], 2),
    np.column_stack: _column_stack,
    np.block: _block,
    np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    np.insert: _insert,
    np.delete: _delete,
    np.split: _split,
    np.array_split: _array_split,
    np.vsplit: lambda ary, indices_or_sections: _split(ary, indices_or_sections),
    np.hsplit: lambda ary, indices_or_sections: _split(
        ary, indices_or_sections, min(rank(ary), 2) - 1
    ),
    np.dsplit: lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2),
    np.unstack: lambda x, /, *, axis=0: execute("unstack", x, axis),
}
