"""The sizes and axes of a layer's input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from samediff.core.errors import ShapeError
from samediff.formats.operands import length_of, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import shapes

# A size that is fixed, or else a scalar that a call computes.
Extent: TypeAlias = int | Variable


def axis_of(x: Variable, axis: int) -> int:
    """An axis of x, counted from the start."""
    if not -rank_of(x) <= axis < rank_of(x):
        raise ShapeError(f"there is no axis {axis} in a tensor of shape {x.shape}")
    return axis % rank_of(x)


def extent(x: Variable, axis: int) -> Extent:
    return length_of(x, axis_of(x, axis))


def extents(x: Variable, axes: Sequence[int] | None = None) -> list[Extent]:
    return [extent(x, axis) for axis in (range(rank_of(x)) if axes is None else axes)]


def fixed_size(x: Variable, axis: int) -> int | None:
    size = (x.shape or ())[axis_of(x, axis)]
    return size if isinstance(size, int) else None


def move_axis(x: Variable, source: int, target: int) -> Variable:
    source, target = axis_of(x, source), axis_of(x, target)
    order = [axis for axis in range(rank_of(x)) if axis != source]
    order.insert(target, source)
    return x if source == target else x.transpose(order)


def aligned(x: Variable, rank: int) -> Variable:
    """x with axes of size 1 at its end, so that a mask of (batch, time) fits a sequence."""
    missing = range(rank_of(x), rank)
    return shapes.expand_dims(x, tuple(missing)) if missing else x


def fold_time(x: Variable) -> Variable:
    """(batch, time, ...) as (batch * time, ...), so that a layer treats each step as an example."""
    batch, time, *rest = extents(x)
    return x.reshape([batch * time, *rest])


def unfold_time(y: Variable, sequence: Variable) -> Variable:
    """Undo `fold_time(sequence)` on a layer's result."""
    return y.reshape([*extents(sequence, (0, 1)), *extents(y, range(1, rank_of(y)))])
