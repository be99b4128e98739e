"""Sliding windows: the view, its transpose, which adds up overlaps, and the reduction of each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, Array, DType, Scalar
from samediff.core.errors import DTypeError
from samediff.ir.batching import BatchAxis, BatchRule
from samediff.ir.value import Primitive, Value
from samediff.primitives.reductions import REDUCE, Reduction
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# For each axis of the windows: the axis of the source that it indexes, and its positive stride.
WindowSpec: TypeAlias = tuple[tuple[int, int], ...]


def _numpy_index(window_spec: WindowSpec, shape: Sequence[int], rank: int) -> Any:
    index: list[Any] = [0] * rank
    for (axis, step), positions in zip(window_spec, np.indices(shape, sparse=True), strict=True):
        index[axis] = index[axis] + positions * step
    return tuple(index)


def _unwindowed_axes(window_spec: WindowSpec, shape: Shape) -> Iterator[tuple[int, int]]:
    """Each axis of the windows that alone indexes an axis of the source, and with a stride of 1."""
    long = [(axis, *each) for axis, each in enumerate(window_spec) if shape[axis] != 1]
    sources = [source for _, source, _ in long]
    return ((axis, source) for axis, source, step in long if step == sources.count(source) == 1)


def _window_batch_axes(value: Value) -> Iterator[BatchAxis]:
    pairs = _unwindowed_axes(value.attributes["window_spec"], value.shape)
    return (BatchAxis((source,), axis) for axis, source in pairs)


def _overlap_batch_axes(value: Value) -> Iterator[BatchAxis]:
    pairs = _unwindowed_axes(value.attributes["window_spec"], value.inputs[0].shape)
    return (BatchAxis((axis,), source) for axis, source in pairs)


WINDOWS = Primitive(
    "windows",
    "view",
    lambda x, window_spec, shape: x[_numpy_index(window_spec, shape, x.ndim)],
    lambda grad, out, x, window_spec, shape: (overlap_add(grad, window_spec, x.shape),),
    batching=BatchRule(_window_batch_axes),
)


def windows(x: Value, window_spec: WindowSpec, shape: Sequence[Size]) -> Value:
    """A view in which several axes may index one axis of x, as in out[i, k] = x[2 * i + k].

    The caller must ensure that all of these elements are in bounds.
    """
    shape = tuple(shape)
    return WINDOWS.apply((x,), x.dtype, shape, window_spec=window_spec, shape=shape)


def _overlap_add_reference(x: Array, window_spec: WindowSpec, shape: Sequence[int]) -> Array:
    result = np.zeros(shape, x.dtype)
    np.add.at(result, _numpy_index(window_spec, x.shape, len(shape)), x)
    return result


OVERLAP_ADD = Primitive(
    "overlap_add",
    "custom_lowering",
    _overlap_add_reference,
    lambda grad, out, x, window_spec, shape: (windows(grad, window_spec, x.shape),),
    jvp="linear",
    batching=BatchRule(_overlap_batch_axes),
)


def overlap_add(x: Value, window_spec: WindowSpec, shape: Sequence[Size]) -> Value:
    """Zeros of `shape`, with each element of x added where `windows` would read it."""
    if x.dtype == BOOL:
        raise DTypeError("sum is not defined for bool")
    shape, wide = tuple(shape), p.cast(x, dtypes.working_type(x.dtype))
    return p.cast(
        OVERLAP_ADD.apply((wide,), wide.dtype, shape, window_spec=window_spec, shape=shape), x.dtype
    )


def may_overlap(window_spec: WindowSpec, shape: Shape) -> bool:
    """Whether two elements of windows of this shape could be the same element of the source."""
    reach: dict[int, Size] = {}
    for (axis, step), size in sorted(
        zip(window_spec, shape, strict=True), key=lambda each: each[0]
    ):
        if size != 1 and sizes.bounds(reach.get(axis, 0))[1] >= step:
            return True
        reach[axis] = reach.get(axis, 0) + (size - 1) * step
    return False


def _reduce_windows_reference(
    x: Array,
    *weights: Array,
    kind: Reduction,
    window_spec: WindowSpec,
    extents: Sequence[int],
    kept: int,
    starts: Sequence[int],
    padded: Sequence[int],
    fill: Scalar,
    dtype: DType,
) -> Any:
    whole = np.full(padded, fill, x.dtype)
    whole[tuple(slice(at, at + size) for at, size in zip(starts, x.shape, strict=True))] = x
    terms = np.broadcast_to(whole[_numpy_index(window_spec, extents, x.ndim)], extents)
    terms = math.prod(weights, start=terms.astype(dtype))
    return REDUCE.reference(terms, kind, tuple(range(kept, len(extents)))).reshape(extents[:kept])


# Pads x with `fill`, views its windows, multiplies them by any weights, and reduces all but the
# first `kept` axes, with no padded copy. A step of 0 repeats elements. Only the compiler makes it.
REDUCE_WINDOWS = Primitive("reduce_windows", "other", _reduce_windows_reference, None)
