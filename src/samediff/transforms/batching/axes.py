"""Follows the axis of a batch's rows from a value to those that read it."""

from __future__ import annotations

from typing import NamedTuple

from samediff.ir.batching import BatchAxis
from samediff.ir.value import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size


class RowAxis(NamedTuple):
    """The axis along which a value holds the rows of a batch.

    The axis may be a merged (outer, batch, inner): its position (o * batch + row) * inner + i
    belongs to that row.
    """

    axis: int
    inner: Size = 1


def batch_axis(value: Value, position: int, axis: int) -> BatchAxis | None:
    """The batch axis that is `axis` of the operand at `position`. None if the value mixes rows."""
    rule = value.primitive.batching
    for found in rule.axes(value) if rule else ():
        if found.inputs[position] == axis:
            places = zip((*value.inputs, value), (*found.inputs, found.result), strict=True)
            lengths = {x.shape[along] for x, along in places if along is not None}
            return found if len(lengths) == 1 else None
    return None


def after_reshape(old: Shape, rows: RowAxis, new: Shape, count: Size) -> RowAxis | None:
    """A reshape keeps the stride between the `count` rows. None if it splits them among axes."""
    stride = rows.inner * sizes.product(old[rows.axis + 1 :])
    for axis, size in enumerate(new):
        inner = _exact_quotient(stride, sizes.product(new[axis + 1 :]))
        if inner is not None and _exact_quotient(size, count * inner) is not None:
            return RowAxis(axis, inner)
    return None


def _exact_quotient(a: Size, b: Size) -> Size | None:
    return a // b if a != 0 and b != 0 and a // b * b == a else None
