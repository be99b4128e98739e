"""Gather, scatter-add and concatenation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import INT64, UINT64, Array, require_integers
from samediff.core.errors import DTypeError, Failure, OutOfRangeError, ShapeError
from samediff.ir.batching import ALONG_AXES, BatchAxis, BatchRule, with_batch_axis
from samediff.ir.value import Gradients, Primitive, Value, from_sizes
from samediff.primitives.elementwise import cast, checked, select
from samediff.primitives.slicing import split
from samediff.primitives.sources import iota
from samediff.primitives.views import broadcast_to, full, move_axis, repeated, respell
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size, SymbolicSize


def valid_indices(indices: Value, size: Size) -> Value:
    """Indices as int64 from 0 to size - 1. Negative ones count from the end; others raise."""
    require_integers(indices.dtype, "indices")
    of_size = f" of size {size}" if isinstance(size, int) else ""
    failure = Failure(OutOfRangeError, f"index {{}} is out of range for an axis{of_size}")
    wide, limit = cast(indices, INT64), from_sizes(size)
    lowest = 0 if indices.dtype == UINT64 else -limit
    wide = checked(wide, (wide >= lowest) & (wide < limit), failure)
    return select(wide < 0, wide + limit, wide)


def _gather_sizes(x: Array, indices: Array, axis: int) -> Any:
    if any(isinstance(index, SymbolicSize) for index in indices.flat):
        return None
    return np.take(x, indices.astype(np.int64), axis)


def _gather_vjp(grad: Value, out: Value, x: Value, indices: Value, axis: int) -> Gradients:
    working = dtypes.working_type(x.dtype)
    total = scatter_add(full(x.shape, 0, working), indices, cast(grad, working), axis)
    return cast(total, x.dtype), None


def _gather_batch_axes(value: Value) -> Iterator[BatchAxis]:
    (x, indices), along = value.inputs[:2], value.attributes["axis"]
    for axis in (axis for axis in range(x.ndim) if axis != along):
        yield BatchAxis((axis, None), axis + (axis > along) * (indices.ndim - 1))
    yield from (BatchAxis((None, axis), along + axis) for axis in range(indices.ndim))


def _as_one_table(x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """The examples' arrays as one table of rows, and each example's indices into that."""
    before, length, after = x.shape[: axis + 1], x.shape[axis + 1], x.shape[axis + 2 :]
    (count, *picks), tables = indices.shape, sizes.product(before)
    starts = respell(iota(tables) * from_sizes(length), (*before, *[1] * len(picks)))
    rows = starts + respell(indices, (count, *[1] * axis, *picks))
    return respell(x, (tables * length, *after)), rows


def _vectorise_gather(
    value: Value, count: Size, mapped: Sequence[bool], x: Value, indices: Value
) -> Value:
    axis = value.attributes["axis"]
    if not mapped[1]:
        return with_batch_axis(value, count, x, indices)
    if not mapped[0]:
        return move_axis(gather(x, indices, axis), axis, 0)
    return gather(*_as_one_table(x, indices, axis), 0)


GATHER = Primitive(
    "gather",
    "other",
    np.take,
    _gather_vjp,
    _gather_sizes,
    indexed_by=1,
    accepts_storage_only=True,
    jvp="linear",
    batching=BatchRule(_gather_batch_axes, _vectorise_gather),
)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take`. Kernels trust the indices, so they must come from `valid_indices`."""
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return GATHER.apply((x, indices), x.dtype, shape, axis=axis)


def scatter_reference(ufunc: np.ufunc) -> Callable[..., Array]:
    def reference(x: Array, indices: Array, updates: Array, axis: int) -> Array:
        result = x.copy()
        where: Any = (*[slice(None)] * axis, indices)
        ufunc.at(result, where, updates)
        return result

    return reference


def _scatter_batch_axes(value: Value) -> Iterator[BatchAxis]:
    for (of_x, of_indices), of_updates in _gather_batch_axes(value):
        # Updates from different positions may meet in one element, so only a sum can be split.
        if of_indices is None or value.primitive is SCATTER_ADD:
            yield BatchAxis((of_x, of_indices, of_updates), of_x)


def _vectorise_scatter(
    value: Value, count: Size, mapped: Sequence[bool], *operands: Value
) -> Value:
    x, updates = (operands[i] if mapped[i] else repeated(operands[i], count) for i in (0, 2))
    if not mapped[1]:
        return with_batch_axis(value, count, x, operands[1], updates)
    table, rows = _as_one_table(x, operands[1], value.attributes["axis"])
    updated = value.primitive.apply((table, rows, updates), x.dtype, table.shape, axis=0)
    return respell(updated, x.shape)


SCATTER_BATCHING = BatchRule(_scatter_batch_axes, _vectorise_scatter)


SCATTER_ADD = Primitive(
    "scatter_add",
    "custom_lowering",
    scatter_reference(np.add),
    lambda grad, out, x, indices, updates, axis: (grad, None, gather(grad, indices, axis)),
    indexed_by=1,
    overwrites=0,
    jvp="linear",
    batching=SCATTER_BATCHING,
)


def scatter_add(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """x, with `updates` added in order where `gather` would read them. Not for half types."""
    updates = broadcast_to(updates, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return SCATTER_ADD.apply((x, indices, updates), x.dtype, x.shape, axis=axis)


def _concat_reference(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _concat_vjp(grad: Value, out: Value, *parts: Value, axis: int) -> Gradients:
    return list(split(grad, axis, [part.shape[axis] for part in parts]))


CONCAT = Primitive(
    "concat",
    "custom_lowering",
    _concat_reference,
    _concat_vjp,
    _concat_reference,
    accepts_storage_only=True,
    jvp="linear",
    batching=ALONG_AXES,
)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    length: Size = 0
    for part in parts:
        if part.dtype != first.dtype:
            raise DTypeError(f"cannot join {first.dtype} and {part.dtype}")
        others = part.shape[:axis] + part.shape[axis + 1 :]
        if part.ndim != first.ndim or not guards.same_shape(before + after, others):
            shapes = f"{show_shape(first.shape)} and {show_shape(part.shape)}"
            raise ShapeError(f"cannot join {shapes} along axis {axis}")
        length = length + part.shape[axis]
    if len(parts) == 1:
        return first
    return CONCAT.apply(parts, first.dtype, (*before, length, *after), axis=axis)
