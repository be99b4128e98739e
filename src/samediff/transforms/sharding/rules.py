"""Where the rows of a batch lie in a value, and how each primitive carries them along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from samediff import primitives as p
from samediff.ir.value import Primitive, Value
from samediff.primitives.cumulative import CUMULATE
from samediff.primitives.fourier import DFT
from samediff.primitives.ordering import ARGSORT
from samediff.primitives.recurrence import RECURRENCE
from samediff.primitives.windows import OVERLAP_ADD, WINDOWS, Walks
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol


class Rows(NamedTuple):
    """Position (outer * batch + row) * inner + i of the axis belongs to that row."""

    axis: int
    inner: Size = 1


@dataclass(frozen=True)
class Share:
    """One worker's rows of a batch: `count` of them, from `start` on."""

    batch: Symbol
    start: Size
    count: Size
    rank: Size
    workers: int

    def per_row(self, size: Size) -> Size | None:
        """size / batch, if the size is in proportion to the batch."""
        each = sizes.substitute(size, {self.batch: 1})
        return each if each != 0 and each * self.batch.size == size else None

    def likely_rows(self, shape: Shape) -> Rows | None:
        """A way to divide a value that every worker could compute in full."""
        found = ((axis, self.per_row(size)) for axis, size in enumerate(shape))
        return next((Rows(axis, each) for axis, each in found if each is not None), None)

    def shape(self, shape: Shape, rows: Rows) -> Shape:
        own = sizes.substitute(shape[rows.axis], {self.batch: self.count})
        return (*shape[: rows.axis], own, *shape[rows.axis + 1 :])

    def leads(self, shape: Shape, rows: Rows) -> bool:
        """Whether each row's positions along the axis are all together."""
        return self.per_row(shape[rows.axis]) == rows.inner

    def cut(self, whole: Value, rows: Rows) -> Value:
        apart = self._apart(whole.shape, rows, self.batch.size)
        if self.leads(whole.shape, rows):
            return p.narrow(whole, rows.axis, self.start * rows.inner, self.count * rows.inner)
        own = p.narrow(p.reshape(whole, apart), rows.axis + 1, self.start, self.count)
        return p.reshape(own, self.shape(whole.shape, rows))

    def padded(self, own: Value, shape: Shape, rows: Rows) -> Value:
        """The inverse of `cut`, with zeros for the rows of other workers."""
        apart = self._apart(shape, rows, self.batch.size)
        starts = [self.start if axis == rows.axis + 1 else 0 for axis in range(len(apart))]
        own = p.reshape(own, self._apart(shape, rows, self.count))
        return p.reshape(p.embed(own, starts, [1] * len(apart), apart), shape)

    def reshaped(self, old: Shape, rows: Rows, new: Shape) -> Rows | None:
        """A reshape keeps the distance in memory between one row and the next."""
        distance = rows.inner * sizes.product(old[rows.axis + 1 :])
        for axis, size in enumerate(new):
            each, after = self.per_row(size), sizes.product(new[axis + 1 :])
            inner = _exact_quotient(distance, after)
            if not (each is None or inner is None or _exact_quotient(each, inner) is None):
                return Rows(axis, inner)
        return None

    def _apart(self, shape: Shape, rows: Rows, count: Size) -> Shape:
        outer = sizes.substitute(shape[rows.axis], {self.batch: 1}) // rows.inner
        return (*shape[: rows.axis], outer, count, rows.inner, *shape[rows.axis + 1 :])


def _exact_quotient(a: Size, b: Size) -> Size | None:
    return a // b if b != 0 and a // b * b == a else None


class Course(NamedTuple):
    """A way to compute a value for some rows alone."""

    # Each input's axis of rows, or None for one that is needed in full.
    inputs: Sequence[int | None]
    # The result's, or None if it is reduced away.
    result: int | None


def course_of(value: Value, position: int, axis: int) -> Course | None:
    """What becomes of the rows along an axis of one input. None if they are mixed."""
    rule = _RULES.get(value.primitive)
    if value.primitive.role == "elementwise":
        rule = _elementwise
    elif rule is None and value.primitive.indexed_by == 1 and value.primitive.role == "assembled":
        rule = _scatter
    course = rule(value, position, axis) if rule else None
    if course is None:
        return None
    pairs = zip((*value.inputs, value), (*course.inputs, course.result), strict=True)
    lengths = {x.shape[along] for x, along in pairs if along is not None}
    return course if len(lengths) == 1 else None


def _elementwise(value: Value, position: int, axis: int) -> Course:
    return Course([axis if x.ndim else None for x in value.inputs], axis)


def _transpose(value: Value, position: int, axis: int) -> Course:
    return Course([axis], value.attributes["axes"].index(axis))


def _slice(value: Value, position: int, axis: int) -> Course | None:
    is_whole = (value.attributes["starts"][axis], value.attributes["steps"][axis]) == (0, 1)
    return Course([axis], axis) if is_whole else None


def _along_another_axis(value: Value, position: int, axis: int) -> Course | None:
    is_free = axis != value.attributes["axis"] and value.attributes.get("key_count") is None
    return Course([axis] * len(value.inputs), axis) if is_free else None


def _dft(value: Value, position: int, axis: int) -> Course | None:
    return None if axis in value.attributes["axes"] else Course([axis], axis)


def _reduce(value: Value, position: int, axis: int) -> Course:
    return Course([axis], None if axis in value.attributes["axes"] else axis)


def _only_walker(walks: Walks, shape: Shape, axis: int) -> int | None:
    found = [i for i, (walked, _) in enumerate(walks) if walked == axis and shape[i] != 1]
    return found[0] if len(found) == 1 and walks[found[0]][1] == 1 else None


def _windows(value: Value, position: int, axis: int) -> Course | None:
    walker = _only_walker(value.attributes["walks"], value.shape, axis)
    return None if walker is None else Course([axis], walker)


def _overlap_add(value: Value, position: int, axis: int) -> Course | None:
    walks = value.attributes["walks"]
    is_alone = _only_walker(walks, value.inputs[0].shape, walks[axis][0]) == axis
    return Course([axis], walks[axis][0]) if is_alone else None


def _matmul(value: Value, position: int, axis: int) -> Course:
    a, b = value.inputs
    from_end = value.inputs[position].ndim - axis
    if from_end > 2:
        return Course([axis, axis if b.ndim == a.ndim else None], axis)
    if from_end == position + 1:
        return Course([a.ndim - 1, b.ndim - 2], None)
    return Course([None, axis] if position else [axis, None], value.ndim - from_end)


def _gather(value: Value, position: int, axis: int) -> Course | None:
    along, depth = value.attributes["axis"], value.inputs[1].ndim
    if position == 1:
        return Course([None, axis], along + axis)
    return None if axis == along else Course([axis, None], axis + (axis > along) * (depth - 1))


def _scatter(value: Value, position: int, axis: int) -> Course | None:
    along, depth = value.attributes["axis"], value.inputs[1].ndim
    if position == 0 and axis == along:
        return None
    of_updates = [axis + (axis > along) * (depth - 1), along + axis, axis][position]
    if along <= of_updates < along + depth:
        adds = value.primitive is p.SCATTER_ADD
        return Course([None, of_updates - along, of_updates], None) if adds else None
    own = of_updates - (of_updates > along) * (depth - 1)
    return Course([own, None, of_updates], own)


_RULES: dict[Primitive, Callable[[Value, int, int], Course | None]] = {
    p.BROADCAST: _elementwise,
    p.TRANSPOSE: _transpose,
    p.STRIDED: _slice,
    p.EMBED: _slice,
    p.CONCAT: _along_another_axis,
    CUMULATE: _along_another_axis,
    RECURRENCE: _along_another_axis,
    ARGSORT: _along_another_axis,
    DFT: _dft,
    p.REDUCE: _reduce,
    WINDOWS: _windows,
    OVERLAP_ADD: _overlap_add,
    p.MATMUL: _matmul,
    p.GATHER: _gather,
}


def linear_inputs(value: Value) -> list[tuple[int, ...]]:
    """The sets of inputs in which a value is linear, so that it can be summed in their place."""
    primitive = value.primitive
    if primitive in (p.add.primitive, p.sub.primitive, p.CONCAT):
        return [tuple(range(len(value.inputs)))]
    if primitive is p.REDUCE:
        return [(0,)] if value.attributes["kind"] == "sum" else []
    return [(0,)] if primitive.role == "view" else _LINEAR.get(primitive, [])


_LINEAR: dict[Primitive, list[tuple[int, ...]]] = {
    p.mul.primitive: [(0,), (1,)],
    p.MATMUL: [(0,), (1,)],
    p.SELECT: [(1, 2)],
    p.SCATTER_ADD: [(0, 2)],
    **{
        primitive: [(0,)]
        for primitive in (p.neg.primitive, p.div.primitive, p.CAST, p.GATHER, p.EMBED, OVERLAP_ADD)
    },
}
