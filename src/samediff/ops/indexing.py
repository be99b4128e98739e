"""Slicing, gathering and NumPy's indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.core.errors import ArgumentError, OutOfRangeError, ShapeError
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import (
    Axes,
    Sizes,
    read_axes,
    read_axis,
    read_sizes,
    read_sizes_of_rank,
)
from samediff.ops.selections import WHOLE_AXIS, read_bounds, read_key, slice_range, valid_position
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size


def slice_axis(x: Value, axis: int, start: Size | None, stop: Size | None, step: Size) -> Value:
    """x[start:stop:step] along one axis, by Python's rules."""
    return p.narrow(x, axis, *slice_range(x.shape[axis], start, stop, step))


@op("slice", tensorflow="Slice")
@takes_complex
def slice_block(x: Value, begin: Sizes, size: Sizes) -> Value:
    """Take a block of x, which must lie inside it.

    Args:
        begin: The block's first index along each axis.
        size: The block's size along each axis. -1 takes the rest of the axis.

    Returns:
        The block.
    """
    starts = read_sizes_of_rank(begin, x.ndim, "begin")
    counts = read_sizes_of_rank(size, x.ndim, "size")
    if not len(starts) == len(counts) == x.ndim:
        raise ShapeError(f"begin and size must each have {x.ndim} elements, one for each axis")
    shape: list[Size] = []
    for start, wanted, length in zip(starts, counts, x.shape, strict=True):
        if shape_env.current().has_no_guards(wanted) and not isinstance(wanted, int):
            count = wanted + sizes.one_if_at_most(wanted, -1) * (length - start + 1)
        else:
            count = length - start if guards.equal(wanted, -1, assume=False) else wanted
        remaining = (start, count, length - start - count)
        if not all(guards.at_most(0, each, assume=True) for each in remaining):
            raise OutOfRangeError(
                f"a block of size {guards.show(wanted)} from {guards.show(start)} "
                f"does not fit an axis of size {guards.show(length)}"
            )
        shape.append(count)
    return p.strided_slice(x, starts, [1] * x.ndim, shape)


@op("strided_slice", tensorflow="StridedSlice", onnx="Slice")
@takes_complex
def strided_slice(
    x: Value,
    begin: Sizes,
    end: Sizes,
    strides: Sizes | None = None,
    *,
    axes: Axes = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """x[begin:end:strides] along the given axes, by default the first ones.

    The masks are TensorFlow's, where bit i is about entry i of the bounds. The last three take
    precedence in their order here, and cannot be used with `axes`.

    Args:
        begin: The start of each slice.
        end: The exclusive end of each slice.
        strides: The step of each slice; by default 1.
        axes: The axis of each slice.
        begin_mask: The entries whose start is left open.
        end_mask: The entries whose end is left open.
        ellipsis_mask: The entry that stands for `...`.
        new_axis_mask: The entries that insert an axis of size 1.
        shrink_axis_mask: The entries that are the single index begin[i], which removes the axis.

    Returns:
        The selected elements.
    """
    starts, stops = read_bounds(begin, "begin"), read_bounds(end, "end")
    steps = [1] * len(starts) if strides is None else read_sizes(strides, "strides")
    chosen = range(len(starts)) if axes is None else read_axes(axes, x.ndim)
    if not len(starts) == len(stops) == len(steps) == len(chosen):
        raise ShapeError("begin, end, strides and axes must have one length")
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    if not all(isinstance(mask, int) for mask in masks):
        raise ArgumentError("each mask must be one fixed integer")
    if axes is not None and any(masks[2:]):
        raise ArgumentError("axes can be used only with begin_mask and end_mask")

    def entry(i: int) -> Any:
        open_start, open_stop, ellipsis, new_axis, shrinks = (mask >> i & 1 for mask in masks)
        if ellipsis or new_axis:
            return "..." if ellipsis else "newaxis"
        if shrinks:
            return starts[i]
        return "slice", None if open_start else starts[i], None if open_stop else stops[i], steps[i]

    if axes is None:
        return get_item(x, [entry(i) for i in chosen])
    key = [WHOLE_AXIS] * x.ndim
    for i, axis in enumerate(chosen):
        key[axis] = entry(i)
    return get_item(x, key)


@op("gather", "take", tensorflow=("GatherV2", "Gather"), onnx="Gather")
@takes_complex
def gather(x: Value, indices: Value, axis: Sizes = 0) -> Value:
    """Take the slices of x at the given indices along an axis, as NumPy's `take` does.

    Args:
        indices: Integers of any shape. A negative one counts from the end.
        axis: The axis to index.

    Returns:
        A tensor in which the axes of `indices` replace `axis`.

    Raises:
        OutOfRangeError: If an index is out of range.

    Examples:
        >>> samediff.gather(np.array([10, 20, 30]), np.array([2, 0, -1]))
        array([30, 10, 30])
    """
    along = read_axis(axis, x.ndim)
    return p.gather(x, p.valid_indices(indices, x.shape[along]), along)


# The key of `x[indices]`.
ROWS = (("array", 0, None),)


@op("get_item")
@takes_complex
def get_item(x: Value, key: Sequence[Any], arrays: Sequence[Value] = ()) -> Value:
    """The op behind `x[...]`, which follows NumPy.

    Args:
        key: The index. Each item is an integer, "newaxis", "...", ("slice", start, stop, step), or
            ("array", its position in `arrays`, the size that its axis must have or None).
        arrays: The index arrays. A bool array is a mask over as many axes as it has.

    Returns:
        The selected elements.
    """
    selection = read_key(x, key, arrays)
    picks = selection.picks
    if not picks:
        return selection.shaped(selection.sliced())
    # One gather from x itself never copies x, and its gradient touches only what was read.
    if shape_env.current().loop_variables or all(each.ndim == 0 for each in picks.values()):
        table, indices, axis, order = selection.lookup()
        return selection.shaped(p.transpose(p.gather(table, indices, axis), order))
    return selection.shaped(pick(selection.sliced(), picks, in_place=selection.is_adjacent))


def drop_axis(x: Value, axis: int, index: Size) -> Value:
    """x at one position of an axis, without that axis."""
    position = valid_position(index, x.shape[axis])
    return p.reshape(p.narrow(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def pick(x: Value, picks: dict[int, Value], *, in_place: bool) -> Value:
    """NumPy's advanced indexing. The index axes replace the picked ones if `in_place`, and
    otherwise come first.
    """
    others = [axis for axis in range(x.ndim) if axis not in picks]
    at = min(picks) if in_place else 0
    flat = p.constant(0, INT64)
    for axis, indices in picks.items():
        flat = flat * p.from_sizes(x.shape[axis]) + p.valid_indices(indices, x.shape[axis])
    shape = [x.shape[axis] for axis in others]
    shape.insert(at, sizes.product(x.shape[axis] for axis in picks))
    table = p.reshape(p.transpose(x, [*others[:at], *picks, *others[at:]]), shape)
    return p.gather(table, flat, at)
