"""Sequences whose length only the run knows, and whose parts may differ in shape.

Such a sequence is two tensors, so a loop can carry it and a branch can return it. A new part goes
at the end of `elements` wherever it is inserted, and an erased one stays there. An edit thus moves
only the rows of `table` that follow its position.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.dtypes import INT64, DType
from samediff.core.errors import DTypeError, ShapeError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, creation, cumulative, indexing, scatters, shapes
from samediff.ops.checks import checked
from samediff.shapes.sizes import Size

_UNEQUAL = "the parts of the sequence differ in shape"


@dataclass(frozen=True)
class PartType:
    """What is known of every part of a sequence."""

    dtype: DType
    # None for a size that may differ between parts. None as a whole if there has been no part.
    shape: tuple[Size | None, ...] | None

    @classmethod
    def of(cls, part: Variable) -> PartType:
        rank_of(part)
        return cls(part.dtype, part.tensor.type.shape)

    def __or__(self, other: PartType) -> PartType:
        """The type that covers both."""
        if self.shape is None or other.shape is None:
            return self if other.shape is None else other
        if self.dtype != other.dtype:
            raise DTypeError(f"a sequence cannot hold both {self.dtype} and {other.dtype}")
        if len(self.shape) != len(other.shape):
            raise UnsupportedError("the parts of a sequence of open length must have one rank")
        pairs = zip(self.shape, other.shape, strict=True)
        return PartType(self.dtype, tuple(a if a == b else None for a, b in pairs))

    def within(self, known: Collection[Size]) -> PartType:
        """Without the symbolic sizes that are not `known`, such as those of one iteration."""
        kept = (n if isinstance(n, int) or n in known else None for n in self.shape or ())
        return self if self.shape is None else PartType(self.dtype, tuple(kept))


class UnknownRankError(UnsupportedError):
    """A sequence is read before any part has been put into it."""

    def __init__(self, part: PartType) -> None:
        super().__init__("the sequence is read while it is empty, so its parts have no rank")
        self.part = part


def sizes_in_scope(graph: Graph) -> set[Size]:
    return {size for x in graph.tensors.values() for size in x.type.shape or ()}


def _size_in_scope(graph: Graph, size: Size | None) -> Any:
    """A static size as an operand, or None if no tensor has it."""
    if size is None or isinstance(size, int):
        return size
    for x in graph.tensors.values():
        if size in (shape := x.type.shape or ()):
            return shapes.size_at(variable_of(x), shape.index(size))
    return None


def _sizes(x: Variable) -> list[Variable]:
    return [shapes.size_at(x, axis) for axis in range(rank_of(x))]


def _product(sizes: Sequence[Any]) -> Any:
    return functools.reduce(operator.mul, sizes) if sizes else 1


@dataclass(frozen=True, eq=False)
class PackedSequence:
    """An immutable sequence. A position is a scalar, and counts from the end if negative."""

    # A vector with the elements of each part, in row-major order.
    elements: Variable
    # An int64 row for each part: where its elements start, and then its shape.
    table: Variable
    part: PartType

    @classmethod
    def empty(cls, graph: Graph, part: PartType) -> PackedSequence:
        table = np.zeros((0, 1 + len(part.shape or ())), INT64)
        return cls(add_constant(graph, np.zeros(0, part.dtype)), add_constant(graph, table), part)

    @classmethod
    def of_parts(cls, parts: Sequence[Variable]) -> PackedSequence:
        part = functools.reduce(operator.or_, map(PartType.of, parts))
        sizes = shapes.stack([shapes.shape_of(x) for x in parts])
        counts = shapes.stack([shapes.size_of(x) for x in parts])
        starts = cumulative.cumsum(counts, exclusive=True)
        return cls(shapes.flatten(parts), shapes.concat([starts[:, None], sizes], 1), part)

    @classmethod
    def of_rows(cls, rows: Variable) -> PackedSequence:
        count, *sizes = _sizes(rows)
        starts = iota(rows, count) * _product(sizes)
        table = shapes.stack([starts, *(creation.fill([count], n) for n in sizes)], 1)
        part = PartType(rows.dtype, (rows.tensor.type.shape or ())[1:])
        return cls(shapes.flatten([rows]), table, part)

    @classmethod
    def of_split(cls, x: Variable, lengths: Variable, axis: int) -> PackedSequence:
        """The pieces of x that have these lengths along an axis, which is not negative."""
        sizes, lengths = _sizes(x), in_dtype(lengths, INT64)
        fits = (lengths >= 0).all() & (lengths.sum() == sizes[axis])
        lengths = checked(lengths, fits, "the lengths of the parts do not add up to the size")
        others = _product(sizes[:axis] + sizes[axis + 1 :])
        starts = cumulative.cumsum(lengths, exclusive=True) * others
        columns = [creation.fill(shapes.shape_of(lengths), n) for n in sizes]
        columns[axis], elements = lengths, shapes.flatten([x])
        if axis:
            places = shapes.flatten([_places(starts, lengths, sizes, axis)])
            elements = scatters.scatter_update(creation.zeros_like(elements), places, elements)
        shape = tuple(None if i == axis else n for i, n in enumerate(x.tensor.type.shape or ()))
        return cls(elements, shapes.stack([starts, *columns], 1), PartType(x.dtype, shape))

    def as_type(self, part: PartType) -> PackedSequence:
        """The same sequence, under a type that covers its own."""
        if self.part.shape is None and part.shape is not None:
            # It is empty, but a trial conversion of a loop must not come to rely on that.
            table = creation.fill([self.length(), 1 + len(part.shape)], 0, INT64)
            elements = creation.fill(shapes.shape_of(self.elements), 0, part.dtype)
            return PackedSequence(elements, table, part)
        return replace(self, part=part)

    def length(self) -> Variable:
        return shapes.size_at(self.table, 0)

    def at(self, position: Variable) -> Variable:
        row = indexing.gather(self.table, position)
        sizes = [row[1 + axis] if n is None else n for axis, n in enumerate(self._common_sizes())]
        found = indexing.slice_block(self.elements, [row[0]], [_product(sizes)])
        return shapes.reshape(found, sizes)

    def taken(self, positions: Variable) -> PackedSequence:
        return replace(self, table=indexing.gather(self.table, positions))

    def inserted(self, x: Variable, position: Variable | None = None) -> PackedSequence:
        """With x before `position`, or else at the end."""
        grown, row = self._holding(x)
        table = shapes.concat([grown.table, row[None]])
        if position is not None:
            first, end = self._position(position, may_be_end=True), self.length()
            offsets = iota(x, arithmetic.maximum(end - first, 0) + 1)
            # The rows from `first` on rotate by one, which brings the new one to their front.
            moved = indexing.gather(table, (offsets - 1) % (end - first + 1) + first)
            table = scatters.scatter_update(table, offsets + first, moved)
        return replace(grown, table=table)

    def erased(self, position: Variable | None = None) -> PackedSequence:
        """Without the part at `position`, or else the last."""
        table, last = self.table, self.length() - 1
        if position is not None:
            first = self._position(position, may_be_end=False)
            kept = iota(table, arithmetic.maximum(last - first, 0)) + first
            table = scatters.scatter_update(table, kept, indexing.gather(table, kept + 1))
        count = checked(last, last >= 0, "the sequence is empty")
        return replace(self, table=indexing.slice_block(table, [0, 0], [count, -1]))

    def replaced(self, position: Variable, x: Variable) -> PackedSequence:
        grown, row = self._holding(x)
        return replace(grown, table=scatters.scatter_update(grown.table, position, row))

    def lengths(self, axis: int) -> Variable:
        """The size of each part along an axis."""
        column: Variable = self.table[:, 1 + axis]
        return column

    def stacked(self) -> Variable:
        """The parts, which must turn out to have one shape, along a new first axis."""
        sizes, starts = self._agreed_sizes(None), self.table[:, 0]
        places = starts[:, None] + iota(starts, _product(sizes))
        return shapes.reshape(indexing.gather(self.elements, places), [self.length(), *sizes])

    def joined(self, axis: int) -> Variable:
        """The parts, concatenated along one of their axes."""
        rank = len(self._common_sizes())
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
        axis %= rank
        sizes, lengths = self._agreed_sizes(axis), self.lengths(axis)
        each, sizes[axis] = sizes[axis], lengths.sum()
        if each is not None:
            sizes[axis] = self.length() * each
        places = _places(self.table[:, 0], lengths, sizes, axis)
        return shapes.reshape(indexing.gather(self.elements, places), sizes)

    def _holding(self, x: Variable) -> tuple[PackedSequence, Variable]:
        """With the elements of x added, and the row of the table that would refer to them."""
        typed = self.as_type(self.part | PartType.of(x))
        row = shapes.concat([shapes.shape_of(typed.elements), shapes.shape_of(x)])
        return replace(typed, elements=shapes.concat([typed.elements, shapes.flatten([x])])), row

    def _position(self, position: Variable, *, may_be_end: bool) -> Variable:
        position, length = in_dtype(position, INT64), self.length()
        is_valid = (position >= -length) & (position < length + int(may_be_end))
        wrapped = position + length * (position < 0).astype(INT64)
        return checked(wrapped, is_valid, "a position is outside the sequence")

    def _common_sizes(self) -> list[Any]:
        if self.part.shape is None:
            raise UnknownRankError(self.part)
        return [_size_in_scope(self.table.tensor.graph, n) for n in self.part.shape]

    def _agreed_sizes(self, but: int | None) -> list[Any]:
        """The size along each axis but one, with a check that all parts have it."""
        sizes = self._common_sizes()
        for axis in (i for i, n in enumerate(sizes) if n is None and i != but):
            lengths = self.lengths(axis)
            largest = shapes.concat([lengths, np.zeros(1, INT64)]).max()
            sizes[axis] = checked(largest, lengths == largest, _UNEQUAL)
        return sizes


def _places(starts: Variable, lengths: Variable, sizes: Sequence[Any], axis: int) -> Variable:
    """For each element of the parts' concatenation, which has these sizes, where it is stored."""
    before, total, after = _product(sizes[:axis]), sizes[axis], _product(sizes[axis + 1 :])
    ends, along = cumulative.cumsum(lengths), iota(starts, total)
    count = shapes.size_at(along, 0)
    marks = scatters.scatter_add(creation.fill([count + 1], 0, INT64), ends, 1)
    owners = indexing.gather(cumulative.cumsum(marks), along)
    first = indexing.gather(starts - (ends - lengths) * after, owners) + along * after
    strides = indexing.gather(lengths * after, owners)
    rows: Variable = first + iota(starts, before)[:, None] * strides
    return rows[:, :, None] + iota(starts, after)


def unpack(elements: Any, table: Any) -> list[Any]:
    """The parts, from the arrays that a run gave for a sequence."""
    return [elements[at : at + int(np.prod(shape))].reshape(shape) for at, *shape in table.tolist()]
