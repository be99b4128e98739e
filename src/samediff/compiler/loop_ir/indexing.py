"""Views as index arithmetic. Every index stays affine, so no kernel divides to find an element."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import TypeAlias

from samediff import primitives as p
from samediff.compiler.loop_ir.expr import Index
from samediff.ir.value import Primitive, Value
from samediff.primitives.windows import WINDOWS, WindowSpec
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

Position: TypeAlias = tuple[Index, ...]

# Unlike an identity, a copy is never simplified away, so a rewrite can use it to force a layout.
COPY = Primitive("copy", "elementwise", lambda x: x, None)


def loop_sizes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@functools.lru_cache(maxsize=256)
def position_in(shape: Shape, axes: Sequence[int]) -> Position:
    """The position in `shape` at which these loops are. Axes of size 1 take no loop."""
    numbers = iter(axes)
    return tuple(Index() if size == 1 else Index.along(next(numbers)) for size in shape)


@functools.lru_cache(maxsize=256)
def flatten(position: Position, shape: Shape) -> Index:
    """The row-major index of a position."""
    total = Index()
    for index, stride in zip(position, sizes.row_major_strides(shape), strict=True):
        total = total + index * stride
    return total


def strided_position(position: Position, starts: Sequence[Size], steps: Sequence[int]) -> Position:
    """starts + position * steps."""
    parts = zip(position, starts, steps, strict=True)
    return tuple(index * step + Index(start) for index, start, step in parts)


def window_source_position(position: Position, window_spec: WindowSpec, rank: int) -> Position:
    """Map a position in the windows of an array to the position in that array, of this rank."""
    source = [Index()] * rank
    for index, (axis, step) in zip(position, window_spec, strict=True):
        source[axis] = source[axis] + index * step
    return tuple(source)


def source_position(view: Value, position: Position) -> Position:
    """Where in its input a view finds the element at `position`."""
    (source,) = view.inputs
    if view.primitive is p.TRANSPOSE:
        axes = view.attributes["axes"]
        return tuple(position[axes.index(axis)] for axis in range(source.ndim))
    if view.primitive is p.BROADCAST:
        return tuple(Index() if n == 1 else i for n, i in zip(source.shape, position, strict=True))
    if view.primitive is p.STRIDED_SLICE:
        return strided_position(position, view.attributes["starts"], view.attributes["steps"])
    if view.primitive is WINDOWS:
        return window_source_position(position, view.attributes["window_spec"], source.ndim)
    groups = split_axes(source.shape, view.shape)
    assert groups is not None, "the input of a reshape that merges axes is read from memory"
    return tuple(flatten(position[group], view.shape[group]) for group in groups)


def permutation_changes_minor_axis(shape: Shape, axes: Sequence[int]) -> bool:
    """Whether transposing an array of this shape changes which axis is contiguous."""
    longer = [axis for axis in axes if shape[axis] != 1]
    return bool(longer) and longer[-1] != max(longer)


def changes_minor_axis(value: Value) -> bool:
    """Whether the value is a transpose that changes which axis is contiguous."""
    return value.primitive is p.TRANSPOSE and permutation_changes_minor_axis(
        value.inputs[0].shape, value.attributes["axes"]
    )


def is_affine(reshape: Value) -> bool:
    """Whether a reshape only splits axes, or adds or drops axes of size 1."""
    return split_axes(reshape.inputs[0].shape, reshape.shape) is not None


def split_axes(source: Shape, target: Shape) -> list[slice] | None:
    """For each source axis, the target axes that it is split into. None if axes are merged."""
    groups = []
    end = 0
    for size in source:
        start = end
        while sizes.product(target[start:end]) != size:
            if end == len(target):
                return None
            end += 1
        groups.append(slice(start, end))
    return groups if all(size == 1 for size in target[end:]) else None


def is_append(value: Value) -> bool:
    """Whether a concat extends, at its end in memory, an array whose size changes in a loop."""
    if value.primitive is not p.CONCAT:
        return False
    shape, axis = value.inputs[0].shape, value.attributes["axis"]
    return not loop_sizes(shape[:axis]) and sizes.when_known(shape[axis]) == "per iteration"


def is_prefix(value: Value) -> bool:
    """Whether a view is all of its input, or its start in memory, where a loop resizes both."""
    if value.primitive is not p.STRIDED_SLICE:
        return value.primitive is p.RESHAPE
    whole, starts, steps = value.inputs[0].shape, *map(value.attributes.get, ("starts", "steps"))
    axis = next((i for i, size in enumerate(whole) if size != 1), 0)
    return (
        (starts, steps) == ((0,) * value.ndim, (1,) * value.ndim)
        and (*whole[:axis], value.shape[axis], *whole[axis + 1 :]) == value.shape
        and {sizes.when_known(x[axis]) for x in (whole, value.shape)} == {"per iteration"}
    )


def under_prefixes(value: Value, stop: Container[Value] = ()) -> Value:
    """The value whose memory starts with this one's elements. The search ends at any of `stop`."""
    while value not in stop and is_prefix(value):
        (value,) = value.inputs
    return value
