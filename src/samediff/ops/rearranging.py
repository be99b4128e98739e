"""Ops that repeat elements or change their order."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import INT64, INTEGERS, UINT64
from samediff.core.errors import DTypeError, ShapeError
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis, read_shape, read_sizes
from samediff.ops.indexing import drop_axis
from samediff.primitives import Value
from samediff.shapes import guards, sizes


@op("tile", tensorflow="Tile", onnx="Tile")
@takes_complex
def tile(x: Value, repeats: Sizes) -> Value:
    """Repeat the whole of x along each axis.

    Args:
        repeats: The number of copies along each axis. As in NumPy, leading 1s pad it or the shape
            of x, whichever is shorter.

    Returns:
        A tensor whose sizes are those of x times `repeats`.
    """
    counts = read_shape(repeats)
    shape = [*[1] * (len(counts) - x.ndim), *x.shape]
    pairs = list(zip([*[1] * (x.ndim - len(counts)), *counts], shape, strict=True))
    spaced = p.reshape(x, [n for size in shape for n in (1, size)])
    copies = p.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return p.reshape(copies, [count * size for count, size in pairs])


@op("reverse", "flip", tensorflow=("ReverseV2", "Reverse"))
@takes_complex
def reverse(x: Value, axis: Axes = None) -> Value:
    """Reverse the order of the elements along some axes.

    Args:
        axis: The axis or axes to reverse; None for all.

    Returns:
        A tensor in the shape of x.
    """
    for each in read_axes(axis, x.ndim):
        x = p.narrow(x, each, x.shape[each] - 1, x.shape[each], -1)
    return x


@op("roll", tensorflow="Roll")
@takes_complex
def roll(x: Value, shift: Value, axis: Axes = None) -> Value:
    """Shift the elements forward, with the last ones wrapping round to the front.

    Args:
        shift: The distance: one integer, or one for each of `axis`.
        axis: The axis or axes to roll along; None for the flattened tensor.

    Returns:
        A tensor in the shape of x.
    """
    if axis is None:
        return p.reshape(roll(p.reshape(x, (x.size,)), shift, 0), x.shape)
    if shift.dtype not in INTEGERS:
        raise DTypeError(f"the shift must be made of integers, got {shift.dtype}")
    axes = [read_axis(each, x.ndim) for each in read_sizes(axis, "the axis")]
    if shift.ndim > 1 or not (
        guards.equal(shift.size, len(axes), assume=True) or guards.equal(shift.size, 1)
    ):
        raise ShapeError(f"expected one shift or {len(axes)}, got {guards.show_shape(shift.shape)}")
    shifts = p.broadcast_to(p.cast(shift, UINT64 if shift.dtype == UINT64 else INT64), [len(axes)])
    for position, each in enumerate(axes):
        length = x.shape[each]
        period = p.from_sizes(sizes.maximum(length, 1), shifts.dtype)
        moved = p.cast(p.floor_mod(drop_axis(shifts, 0, position), period), INT64)
        x = p.gather(x, p.valid_indices(p.iota(length) - moved, length), each)
    return x
