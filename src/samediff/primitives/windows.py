"""Sliding windows as a view, and its transpose, which adds the windows up where they overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, Array
from samediff.core.errors import DTypeError
from samediff.ir.value import Primitive, Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# For each axis of the windows: the axis of the whole that it walks, and its positive step.
Walks: TypeAlias = tuple[tuple[int, int], ...]


def _numpy_index(walks: Walks, shape: Sequence[int], rank: int) -> Any:
    index: list[Any] = [0] * rank
    for (axis, step), positions in zip(walks, np.indices(shape, sparse=True), strict=True):
        index[axis] = index[axis] + positions * step
    return tuple(index)


WINDOWS = Primitive(
    "windows",
    "view",
    lambda x, walks, shape: x[_numpy_index(walks, shape, x.ndim)],
    lambda grad, out, x, walks, shape: (overlap_add(grad, walks, x.shape),),
)


def windows(x: Value, walks: Walks, shape: Sequence[Size]) -> Value:
    """A view in which several axes may walk one of x, as in out[i, k] = x[2 * i + k].

    The caller sees to it that all of these elements exist.
    """
    shape = tuple(shape)
    return WINDOWS.apply((x,), x.dtype, shape, walks=walks, shape=shape)


def _overlap_add_reference(x: Array, walks: Walks, shape: Sequence[int]) -> Array:
    result = np.zeros(shape, x.dtype)
    np.add.at(result, _numpy_index(walks, x.shape, len(shape)), x)
    return result


OVERLAP_ADD = Primitive(
    "overlap_add",
    "assembled",
    _overlap_add_reference,
    lambda grad, out, x, walks, shape: (windows(grad, walks, x.shape),),
)


def overlap_add(x: Value, walks: Walks, shape: Sequence[Size]) -> Value:
    """Zeros of `shape`, with each element of x added where `windows` would read it."""
    if x.dtype == BOOL:
        raise DTypeError("sum is not defined for bool")
    shape, wide = tuple(shape), p.cast(x, dtypes.working_type(x.dtype))
    return p.cast(OVERLAP_ADD.apply((wide,), wide.dtype, shape, walks=walks, shape=shape), x.dtype)


def may_overlap(walks: Walks, shape: Shape) -> bool:
    """Whether two elements of windows of this shape could stand for one of the whole."""
    reach: dict[int, Size] = {}
    for (axis, step), size in sorted(zip(walks, shape, strict=True), key=lambda each: each[0]):
        if size != 1 and sizes.bounds(reach.get(axis, 0))[1] >= step:
            return True
        reach[axis] = reach.get(axis, 0) + (size - 1) * step
    return False
