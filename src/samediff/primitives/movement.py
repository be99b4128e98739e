"""Gather, scatter-add and concatenation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import INT64, UINT64, Array, require_integers
from samediff.core.errors import DTypeError, Failure, OutOfRangeError, ShapeError
from samediff.ir.value import Gradients, Primitive, Value, from_sizes
from samediff.primitives.elementwise import cast, checked, select
from samediff.primitives.slicing import split
from samediff.primitives.views import broadcast_to, full
from samediff.shapes import guards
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


GATHER = Primitive(
    "gather", "other", np.take, _gather_vjp, _gather_sizes, indexed_by=1, accepts_storage_only=True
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


SCATTER_ADD = Primitive(
    "scatter_add",
    "custom_lowering",
    scatter_reference(np.add),
    lambda grad, out, x, indices, updates, axis: (grad, None, gather(grad, indices, axis)),
    indexed_by=1,
    overwrites=0,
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
