"""Slicing, gathering and NumPy's indexing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core import guards, sizes
from samediff.core.dtypes import BOOL, INT64
from samediff.core.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from samediff.core.sizes import Size
from samediff.ops.registry import op
from samediff.ops.settings import Axes, Sizes, read_axes, read_axis, read_size, read_sizes
from samediff.ops.variable import Variable
from samediff.primitives import Value
from samediff.runtime.arrays import as_array

# Files write "to the end" as a huge bound. No size is near this, so it needs no guard.
_BEYOND_ANY_SIZE = 2**62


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
        if guards.at_most(0, bound):
            return guards.smaller(bound, highest)
        return guards.larger(bound + length, lowest)

    first = clamp(start, lowest if stride > 0 else highest)
    last = clamp(stop, highest if stride > 0 else lowest)
    span = last - first if stride > 0 else first - last
    return p.narrow(x, axis, first, guards.larger(sizes.ceil_div(span, abs(stride)), 0), stride)


@op("strided_slice", tensorflow="StridedSlice", onnx="Slice")
def strided_slice(
    x: Value, begin: Sizes, end: Sizes, strides: Sizes | None = None, *, axes: Axes = None
) -> Value:
    """x[begin:end:strides] along the given axes, by default the first ones."""
    starts, stops = read_sizes(begin, "begin"), read_sizes(end, "end")
    steps = [1] * len(starts) if strides is None else read_sizes(strides, "strides")
    chosen = read_axes(list(range(len(starts))) if axes is None else axes, x.ndim)
    if not len(starts) == len(stops) == len(steps) == len(chosen):
        raise ShapeError("begin, end, strides and axes must have one length")
    for axis, start, stop, step in zip(chosen, starts, stops, steps, strict=True):
        x = slice_axis(x, axis, start, stop, step)
    return x


@op("gather", "take", tensorflow=("GatherV2", "Gather"), onnx="Gather")
def gather(x: Value, indices: Value, axis: Sizes = 0) -> Value:
    """NumPy's `take`. Negative indices count from the end, and one out of range raises."""
    along = read_axis(axis, x.ndim)
    return p.gather(x, p.valid_indices(indices, x.shape[along]), along)


def positions_along(length: Size, axis: int, rank: int) -> Value:
    """0 to length - 1 along one axis of an int64 array whose other sizes are 1."""
    return p.reshape(p.iota(length), [length if i == axis else 1 for i in range(rank)])


def encode_key(key: Any) -> tuple[list[Any], list[Any]]:
    """A Python index as the `key` and `arrays` of `get_item`."""
    items: list[Any] = []
    arrays: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is Ellipsis:
            items.append("newaxis" if item is None else "...")
        elif isinstance(item, slice):
            items.append(("slice", item.start, item.stop, item.step))
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(operator.index(item))
        else:
            for array, masked in _index_arrays(item):
                items.append(("array", len(arrays), masked))
                arrays.append(array)
    return items, arrays


def _index_arrays(item: Any) -> list[tuple[Any, int | None]]:
    """Integer arrays for one index, each with the size of the mask's axis that it came from."""
    if isinstance(item, Variable):
        if item.dtype == BOOL:
            raise UnsupportedError("indexing by a bool Variable is not supported; use where")
        return [(item, None)]
    array = as_array(item, "an index")
    if array.dtype != BOOL:
        return [(array.astype(INT64) if array.size == 0 else array, None)]
    if array.ndim == 0:
        raise UnsupportedError("indexing by a single bool is not supported")
    return list(zip(np.nonzero(array), array.shape, strict=True))


@op("get_item")
def get_item(x: Value, key: Sequence[Any], arrays: Sequence[Value] = ()) -> Value:
    """The op behind `x[...]`, which follows NumPy.

    Each item of `key` is an integer, "newaxis", "...", ("slice", start, stop, step), or
    ("array", its position in `arrays`, the size that its axis must have or None).
    """
    # Beside an index array, integers count as arrays too.
    picking = [isinstance(item, int) or item[0] == "array" for item in key]
    picks: dict[int, Value] = {}
    axis = 0
    for item in _without_ellipsis(key, x.ndim):
        if item == "newaxis":
            x = p.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        elif isinstance(item, int) and not arrays:
            x = drop_axis(x, axis, item)
            continue
        elif isinstance(item, int):
            picks[axis] = p.constant(item, INT64)
        elif item[0] == "array":
            picks[axis] = arrays[item[1]]
            if item[2] is not None and not guards.equal(item[2], x.shape[axis], assume=True):
                raise ShapeError(f"a mask of size {item[2]} does not fit axis {axis}")
        else:
            start, stop, step = (None if n is None else read_size(n, "a slice") for n in item[1:])
            x = slice_axis(x, axis, start, stop, 1 if step is None else step)
        axis += 1
    if not picks:
        return x
    first = picking.index(True)
    return pick(x, picks, in_place=all(picking[first : first + len(picks)]))


def _without_ellipsis(key: Sequence[Any], rank: int) -> list[Any]:
    spare = rank - sum(item not in ("newaxis", "...") for item in key)
    if spare < 0:
        raise ShapeError(f"too many indices for rank {rank}")
    if list(key).count("...") > 1:
        raise ArgumentError("an index can have only one ellipsis")
    whole = [("slice", None, None, None)] * spare
    return [each for item in key for each in (whole if item == "..." else [item])]


def drop_axis(x: Value, axis: int, index: int) -> Value:
    length = x.shape[axis]
    if not guards.at_most(index + 1 if index >= 0 else -index, length, assume=True):
        raise OutOfRangeError(
            f"index {index} is out of range for an axis of size {guards.show(length)}"
        )
    picked = p.narrow(x, axis, index if index >= 0 else length + index, 1)
    return p.reshape(picked, x.shape[:axis] + x.shape[axis + 1 :])


def pick(x: Value, picks: dict[int, Value], *, in_place: bool) -> Value:
    """Index several axes together. The result's axes replace them, or else come first."""
    others = [axis for axis in range(x.ndim) if axis not in picks]
    at = min(picks) if in_place else 0
    flat = p.constant(0, INT64)
    for axis, indices in picks.items():
        flat = flat * p.from_sizes(x.shape[axis]) + p.valid_indices(indices, x.shape[axis])
    shape = [x.shape[axis] for axis in others]
    shape.insert(at, sizes.product(x.shape[axis] for axis in picks))
    table = p.reshape(p.transpose(x, [*others[:at], *picks, *others[at:]]), shape)
    return p.gather(table, flat, at)
