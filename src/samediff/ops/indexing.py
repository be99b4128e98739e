"""Slicing, gathering and NumPy's indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64
from samediff.core.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from samediff.graph_api.registry import execute, op
from samediff.graph_api.settings import (
    Axes,
    Sizes,
    read_axes,
    read_axis,
    read_size,
    read_sizes,
    read_sizes_of_rank,
)
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size

# Files write "to the end" as a huge bound. No size is near this, so it needs no guard.
_BEYOND_ANY_SIZE = 2**62

_WHOLE_AXIS = ("slice", None, None, None)


def slice_axis(x: Value, axis: int, start: Size | None, stop: Size | None, step: Size) -> Value:
    """x[start:stop:step] along one axis, by Python's rules."""
    length, stride = x.shape[axis], guards.concrete(step, guess=1)
    if stride == 0:
        raise ArgumentError("a slice's step must not be 0")
    lowest, highest = (0, length) if stride > 0 else (-1, length - 1)

    def clamp(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _BEYOND_ANY_SIZE:
            return highest if bound > 0 else lowest
        return guards.if_at_most(
            0,
            bound,
            lambda: guards.smaller(bound, highest),
            lambda: guards.larger(bound + length, lowest),
        )

    first = clamp(start, lowest if stride > 0 else highest)
    last = clamp(stop, highest if stride > 0 else lowest)
    span = last - first if stride > 0 else first - last
    return p.narrow(x, axis, first, guards.larger(sizes.ceil_div(span, abs(stride)), 0), stride)


@op("slice", tensorflow="Slice")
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
    starts, stops = read_sizes(begin, "begin"), read_sizes(end, "end")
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
    key = [_WHOLE_AXIS] * x.ndim
    for i, axis in enumerate(chosen):
        key[axis] = entry(i)
    return get_item(x, key)


@op("gather", "take", tensorflow=("GatherV2", "Gather"), onnx="Gather")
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


def _without_masks(key: Sequence[Any], arrays: Sequence[Value]) -> tuple[list[Any], list[Value]]:
    """The same index, with each bool array replaced by its positions along each of its axes."""
    items, indices = [], list(arrays)
    for item in key:
        if isinstance(item, Size) or item[0] != "array" or arrays[item[1]].dtype != BOOL:
            items.append(item)
            continue
        mask = arrays[item[1]]
        if mask.ndim == 0:
            raise UnsupportedError("indexing by a single bool is not supported")
        positions = execute("nonzero", mask)  # by name, since `ordering` imports this module
        for axis, size in enumerate(mask.shape):
            items.append(("array", len(indices), size))
            indices.append(drop_axis(positions, 0, axis))
    return items, indices


@op("get_item")
def get_item(x: Value, key: Sequence[Any], arrays: Sequence[Value] = ()) -> Value:
    """The op behind `x[...]`, which follows NumPy.

    Args:
        key: The index. Each item is an integer, "newaxis", "...", ("slice", start, stop, step), or
            ("array", its position in `arrays`, the size that its axis must have or None).
        arrays: The index arrays. A bool array is a mask over as many axes as it has.

    Returns:
        The selected elements.
    """
    if not isinstance(key, tuple) or not all(_is_item(item, len(arrays)) for item in key):
        raise ArgumentError(f"{key!r} is not an index")
    key, arrays = _without_masks(key, arrays)
    # Beside an index array, integers count as arrays too.
    picking = [isinstance(item, Size) or item[0] == "array" for item in key]
    picks: dict[int, Value] = {}
    axis = 0
    for item in _without_ellipsis(key, x.ndim):
        if item == "newaxis":
            x = p.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        elif isinstance(item, Size) and not arrays:
            x = drop_axis(x, axis, item)
            continue
        elif isinstance(item, Size):
            picks[axis] = p.from_sizes(item)
        elif item[0] == "array":
            picks[axis] = arrays[item[1]]
            if item[2] is not None and not guards.equal(item[2], x.shape[axis], assume=True):
                raise ShapeError(f"a mask of size {guards.show(item[2])} does not fit axis {axis}")
        else:
            start, stop, step = (None if n is None else read_size(n, "a slice") for n in item[1:])
            x = slice_axis(x, axis, start, stop, 1 if step is None else step)
        axis += 1
    if not picks:
        return x
    first = picking.index(True)
    return pick(x, picks, in_place=all(picking[first : first + len(picks)]))


def _is_item(item: Any, arrays: int) -> bool:
    match item:
        case ("array", int(position), _):
            return 0 <= position < arrays
        case "newaxis" | "..." | ("slice", _, _, _):
            return True
    return isinstance(item, Size)


def _without_ellipsis(key: Sequence[Any], rank: int) -> list[Any]:
    remaining = rank - sum(item not in ("newaxis", "...") for item in key)
    if remaining < 0:
        raise ShapeError(f"too many indices for rank {rank}")
    if list(key).count("...") > 1:
        raise ArgumentError("an index can have only one ellipsis")
    whole = [_WHOLE_AXIS] * remaining
    return [each for item in key for each in (whole if item == "..." else [item])]


def drop_axis(x: Value, axis: int, index: Size) -> Value:
    """x at one position of an axis, without that axis."""
    length = x.shape[axis]
    position = guards.if_at_most(0, index, lambda: index, lambda: length + index, assume=True)
    if not (
        guards.at_most(0, position, assume=True)
        and guards.at_most(position + 1, length, assume=True)
    ):
        raise OutOfRangeError(
            f"index {guards.show(index)} is out of range for an axis of size {guards.show(length)}"
        )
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
