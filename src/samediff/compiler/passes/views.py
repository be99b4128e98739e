"""Looks through chains of views, for the passes that need to know what they read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from samediff import primitives as p
from samediff.compiler.loop_ir.expr import Index
from samediff.compiler.loop_ir.indexing import Position, flatten, is_affine, source_position
from samediff.ir.value import Value
from samediff.primitives.views import under_views
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape


def is_linear_view(x: Value) -> bool:
    return x.primitive.role == "view" and (x.primitive is not p.RESHAPE or is_affine(x))


def own_position(x: Value) -> Position:
    return tuple(Index() if size == 1 else Index.along(axis) for axis, size in enumerate(x.shape))


def viewed(x: Value, through: Callable[[Value], bool] = is_linear_view) -> tuple[Value, Position]:
    """What x views, and the position in that, in terms of x's axes."""
    position = own_position(x)
    while through(x):
        x, position = x.inputs[0], source_position(x, position)
    return x, position


def strides_of(x: Value) -> list[Any]:
    source, position = viewed(x)
    return [flatten(position, source.shape).stride(axis) for axis in range(x.ndim)]


def is_constant_along(x: Value, axes: Iterable[int]) -> bool:
    """Whether x is a view that repeats its elements along each of these axes."""
    strides = strides_of(x)
    return under_views(x).size == 1 or all(strides[axis] == 0 for axis in axes)


def first_along(x: Value, axes: Collection[int]) -> Value:
    """x at position 0 of these axes, which keep a size of 1."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if (source := under_views(x)).size == 1:
        return p.reshape(source, (1,) * x.ndim)
    return p.strided_slice(x, [0] * x.ndim, [1] * x.ndim, shape)


def matching_runs(source: Shape, target: Shape) -> list[tuple[slice, range]] | None:
    """The shortest runs of the two shapes that have equal products. The source has no 1."""
    runs = []
    i = j = 0
    while i < len(source):
        ends = itertools.product(range(i + 1, len(source) + 1), range(j + 1, len(target) + 1))
        found = [
            (m, n) for m, n in ends if sizes.product(source[i:m]) == sizes.product(target[j:n])
        ]
        if not found:
            return None
        m, n = found[0]
        runs.append((slice(i, m), range(j, len(target) if m == len(source) else n)))
        i, j = m, n
    return runs
