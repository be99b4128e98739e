"""NumPy's indexing: which elements of an array an index selects, and in what order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samediff import primitives as p
from samediff.core.dtypes import BOOL
from samediff.core.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import Sizes, read_size, read_sizes
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Shape, Size

# Files write "to the end" as a huge bound. No size is near this, so it needs no guard.
_BEYOND_ANY_SIZE = 2**62

WHOLE_AXIS = ("slice", None, None, None)


class Range(NamedTuple):
    """Evenly spaced positions along one axis, all of which are in bounds."""

    start: Size
    length: Size
    step: int = 1


def slice_range(length: Size, start: Size | None, stop: Size | None, step: Size) -> Range:
    """start:stop:step along an axis of this length, by Python's rules."""
    stride = guards.concrete(step, guess=1)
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
    return Range(first, guards.larger(sizes.ceil_div(span, abs(stride)), 0), stride)


def valid_position(index: Size, length: Size) -> Size:
    """An index from 0 to length - 1. A negative one counts from the end; others raise."""
    position = guards.if_at_most(0, index, lambda: index, lambda: length + index, assume=True)
    if not (
        guards.at_most(0, position, assume=True)
        and guards.at_most(position + 1, length, assume=True)
    ):
        raise OutOfRangeError(
            f"index {guards.show(index)} is out of range for an axis of size {guards.show(length)}"
        )
    return position


class Lookup(NamedTuple):
    """The operands of the gather that reads a selection, or of the scatter that writes it."""

    table: Value
    indices: Value
    axis: int
    # The transpose that takes the gathered elements to NumPy's order.
    order: list[int]


@dataclass(frozen=True)
class Selection:
    """The elements `x[key]`."""

    x: Value
    # One for each axis of x. That of a picked axis is the whole of it.
    ranges: Sequence[Range]
    # The index array of each picked axis. They broadcast together.
    picks: dict[int, Value]
    # Whether the axes of the index arrays replace the picked ones. Otherwise they come first.
    is_adjacent: bool
    # The sizes of the result before and after those axes.
    leading: Shape
    trailing: Shape

    @property
    def starts(self) -> list[Size]:
        return [each.start for each in self.ranges]

    @property
    def steps(self) -> list[int]:
        return [each.step for each in self.ranges]

    def sliced(self) -> Value:
        """The ranges of x, with all of its axes."""
        return p.strided_slice(self.x, self.starts, self.steps, [n.length for n in self.ranges])

    def shaped(self, elements: Value) -> Value:
        """The selected elements, given new axes and without those that an integer indexes."""
        rank = max((indices.ndim for indices in self.picks.values()), default=0)
        at = min(self.picks) if self.picks and self.is_adjacent else 0
        return p.respell(elements, self.leading + elements.shape[at : at + rank] + self.trailing)

    def lookup(self) -> Lookup:
        """Merges the axes that are cut or picked, so x is only reshaped. There must be picks."""
        whole = self.x.shape
        cut = [i for i, each in enumerate(self.ranges) if each != Range(0, whole[i])]
        first, end = min([*cut, *self.picks]), max([*cut, *self.picks]) + 1
        strides = dict(enumerate(sizes.row_major_strides(whole[first:end]), first))

        def offsets(positions: Value, axis: int) -> Value:
            return positions if strides[axis] == 1 else positions * p.from_sizes(strides[axis])

        terms = (offsets(p.valid_indices(x, whole[i]), i) for i, x in self.picks.items())
        indices = functools.reduce(p.add, terms)
        at, rank = min(self.picks), indices.ndim
        others = [axis for axis in range(first, end) if axis not in self.picks]
        before, after = at - first, len(others) - (at - first)
        indices = p.reshape(indices, (1,) * before + indices.shape + (1,) * after)
        for number, axis in enumerate(others):
            start, length, step = self.ranges[axis]
            along = p.positions_along(length, number + rank * (axis > at), indices.ndim)
            indices = indices + offsets(along * step + p.from_sizes(start), axis)
        table = p.respell(self.x, (*whole[:first], sizes.product(whole[first:end]), *whole[end:]))
        order = list(range(table.ndim - 1 + indices.ndim))
        if not self.is_adjacent:
            order = order[at : at + rank] + order[:at] + order[at + rank :]
        return Lookup(table, indices, first, order)


def read_key(x: Value, key: Sequence[Any], arrays: Sequence[Value]) -> Selection:
    """What an index selects. `get_item` describes the arguments."""
    if not isinstance(key, tuple) or not all(_is_item(item, len(arrays)) for item in key):
        raise ArgumentError(f"{key!r} is not an index")
    key, arrays = _without_masks(key, arrays)
    ranges, picks, shape, at = [Range(0, n) for n in x.shape], {}, list[Size](), 0
    axes = iter(enumerate(x.shape))
    for item in _without_ellipsis(key, x.ndim):
        if item == "newaxis":
            shape.append(1)
            continue
        axis, length = next(axes)
        if not _is_pick(item):
            start, stop, step = map(_read_bound, item[1:])
            ranges[axis] = slice_range(length, start, stop, 1 if step is None else step)
            shape.append(ranges[axis].length)
        elif arrays:  # beside an index array, integers count as arrays too
            picks[axis], at = _index_array(item, arrays, axis, length), len(shape)
        else:
            ranges[axis] = Range(valid_position(item, length), 1)
    shape += [length for _, length in axes]
    places = [place for place, item in enumerate(key) if _is_pick(item)]
    is_adjacent = not places or places[-1] - places[0] < len(places)
    at *= is_adjacent
    return Selection(x, ranges, picks, is_adjacent, tuple(shape[:at]), tuple(shape[at:]))


def _is_item(item: Any, arrays: int) -> bool:
    match item:
        case ("array", int(position), _):
            return 0 <= position < arrays
        case "newaxis" | "..." | ("slice", _, _, _):
            return True
    return isinstance(item, Size)


def _is_pick(item: Any) -> bool:
    return isinstance(item, Size) or item[0] == "array"


def read_bounds(bounds: Sizes, what: str) -> list[Size]:
    """Like `read_sizes`, but what type inference cannot know may be negative."""
    if isinstance(bounds, list | tuple):
        return [size for item in bounds for size in read_bounds(item, what)]
    found = read_sizes(bounds, what)
    if (
        isinstance(bounds, Value)
        and bounds.known_value is None
        and shape_env.current().is_inferring
    ):
        return [sizes.Symbol(is_signed=True).size for _ in found]
    return found


def _read_bound(bound: Any) -> Size | None:
    return None if bound is None else read_size(read_bounds(bound, "a slice"), "a slice")


def _index_array(item: Any, arrays: Sequence[Value], axis: int, length: Size) -> Value:
    if isinstance(item, Size):
        return p.from_sizes(item)
    if item[2] is not None and not guards.equal(item[2], length, assume=True):
        raise ShapeError(f"a mask of size {guards.show(item[2])} does not fit axis {axis}")
    indices: Value = arrays[item[1]]
    return indices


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
        for size, row in zip(mask.shape, p.split(positions, 0, [1] * mask.ndim), strict=True):
            items.append(("array", len(indices), size))
            indices.append(p.reshape(row, row.shape[1:]))
    return items, indices


def _without_ellipsis(key: Sequence[Any], rank: int) -> list[Any]:
    remaining = rank - sum(item not in ("newaxis", "...") for item in key)
    if remaining < 0:
        raise ShapeError(f"too many indices for rank {rank}")
    if list(key).count("...") > 1:
        raise ArgumentError("an index can have only one ellipsis")
    whole = [WHOLE_AXIS] * remaining
    return [each for item in key for each in (whole if item == "..." else [item])]
