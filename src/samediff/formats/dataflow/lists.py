"""Tensor arrays and tensor lists, as ordinary tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import INT32, INT64, DType
from samediff.core.errors import DTypeError, OutOfRangeError, UnsupportedError
from samediff.formats.constants import add_constant, known_value, source_of
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import in_dtype
from samediff.formats.sequences import PackedSequence, PartType
from samediff.graph.graph import Tensor
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, indexing, scatters, shapes
from samediff.shapes.sizes import Shape


def _known(x: Variable) -> int | None:
    found = known_value(x)
    return None if found is None or found.size != 1 else int(found.item())


def _scalar(x: Variable) -> Variable:
    return in_dtype(x if x.shape == () else x.reshape(()), INT32)


def _sizes(x: Variable, first: int, others: Sequence[Variable]) -> list[Any]:
    """The sizes of x from axis `first` on. A size that one of `others` shares is read from that."""
    shape = x.tensor.type.shape
    if shape is None:
        return [shapes.shape_of(x)[first:]]
    owners = {n: (y, i) for y in (x, *others) for i, n in enumerate(y.tensor.type.shape or ())}
    return [n if isinstance(n, int) else shapes.size_at(*owners[n]) for n in shape[first:]]


def _padded(rows: Variable, count: Variable) -> Variable:
    """With zeros added, up to `count` rows. In a loop, that grows the carry in place."""
    missing = arithmetic.maximum(in_dtype(count, INT64) - shapes.size_at(rows, 0), 0)
    padded: Variable = shapes.concat(
        [rows, creation.fill([missing, *_sizes(rows, 1, ())], 0, rows.dtype)]
    )
    return padded


def _unbroadcast(value: Variable, rows: Variable) -> Variable:
    """The value, which now raises if it is smaller than a row. A scatter would broadcast it."""
    shape, whole = value.tensor.type.shape, rows.tensor.type.shape
    if not shape or not whole or len(shape) != len(whole) - 1 or shape == whole[1:]:
        return value
    return indexing.slice_block(value, [0] * len(shape), _sizes(rows, 1, ()))


def _unequal_parts(shaped: Sequence[tuple[DType, Shape | None]]) -> PartType | None:
    """The type that covers tensors of these dtypes and shapes, if two fixed sizes differ."""
    known = [PartType(*each) for each in shaped if each[1] is not None]
    columns = zip(*(x.shape or () for x in known), strict=False)
    if all(len({n for n in column if isinstance(n, int)}) < 2 for column in columns):
        return None
    return functools.reduce(operator.or_, known).within(())


@dataclass(frozen=True, eq=False)
class TensorList:
    """An immutable list of tensors: a write returns a new list. Unwritten elements are zeros.

    While every index written is a constant, the elements are separate `items` and may differ in
    shape. Otherwise, so that a loop can carry them, they are the `rows` of one tensor, or `parts`
    if their shapes may differ. An unwritten one of those is empty.
    """

    dtype: DType
    # An int32 scalar.
    size: Variable
    # The elements' sizes, as `fill` takes them, if they were declared in full.
    element_shape: Any = None
    items: Mapping[int, Variable] = field(default_factory=dict)
    rows: Variable | None = None
    parts: PackedSequence | None = None
    # The values of single writes, whose shapes show a loop whether it needs `parts`.
    written: tuple[Variable, ...] = ()
    # In a scan: the current slice, keyed by the `rows` tensor and a counter that indexes it.
    scan_slices: Mapping[tuple[Tensor, Tensor], Variable] = field(default_factory=dict)

    def __str__(self) -> str:
        return "a tensor list"

    @classmethod
    def empty(cls, size: Variable, dtype: DType, element_shape: Any = None) -> TensorList:
        return cls(dtype, _scalar(size), element_shape)

    @classmethod
    def of_rows(cls, rows: Variable) -> TensorList:
        return cls(rows.dtype, _scalar(shapes.size_at(rows, 0)), rows=rows)

    @property
    def is_written(self) -> bool:
        return self.is_packed or bool(self.items)

    @property
    def is_packed(self) -> bool:
        return self.rows is not None or self.parts is not None

    def shaped(self, element_shape: Any) -> TensorList:
        """The same list, with the element shape that a reading op declares."""
        return self if element_shape is None else replace(self, element_shape=element_shape)

    def element_sizes(self, others: Sequence[Variable] = ()) -> Any:
        """The sizes as `fill` takes them, or a `PartType` if the elements may differ in shape."""
        if self.parts is not None:
            return self.parts.part
        if (part := _unequal_parts(self._types())) is not None:
            return part
        if self.rows is not None:
            return _sizes(self.rows, 1, others)
        if self.items:
            return _sizes(next(iter(self.items.values())), 0, others)
        if self.element_shape is None:
            raise UnsupportedError("the list is read before anything gives its elements' shape")
        return self.element_shape

    def packed(self, element_sizes: Any = None) -> TensorList:
        """The same list as rows or parts. `element_sizes` is used if it has none, or is a type."""
        if isinstance(element_sizes, PartType):
            return self._as_parts(element_sizes)
        if self.is_packed:
            return self
        if (part := _unequal_parts(self._types())) is not None:
            return self._as_parts(part)
        count = _known(self.size)
        if self.items and count == len(self.items) and max(self.items) < count:
            rows = shapes.stack([self.items[i] for i in range(count)])
        else:
            is_given = element_sizes is not None and not self.items
            sizes = element_sizes if is_given else self.element_sizes()
            rows = creation.fill([self.size, sizes], 0, self.dtype)
            if self.items:
                written = shapes.stack([*self.items.values()])
                rows = scatters.scatter_update(rows, np.array(list(self.items)), written)
        return replace(self, items={}, rows=rows)

    def stack(self) -> Any:
        whole = self.packed()
        return whole.rows if whole.parts is None else whole.parts.stacked()

    def read(self, index: Variable) -> Any:
        position = _known(index)
        if position is not None and position in self.items:
            return self.items[position]
        key = None if self.rows is None else (self.rows.tensor, source_of(index.tensor))
        if key and key in self.scan_slices:
            return self.scan_slices[key]
        if (whole := self.packed()).parts is not None:
            return whole.parts.at(nonnegative(_scalar(index)))
        return whole.gather(_scalar(index))

    def gather(self, indices: Variable) -> Any:
        known = known_value(indices)
        if known is not None and known.ndim == 1 and known.size and {*known} <= {*self.items}:
            return shapes.stack([self.items[i] for i in known])
        if (whole := self.packed()).parts is not None:
            return whole.parts.taken(nonnegative(indices)).stacked()
        return indexing.gather(whole.rows, nonnegative(indices))

    def concat(self) -> tuple[Any, Any]:
        """The elements joined along their first axis, and the length of each."""
        if self.items and _known(self.size) == len(self.items):
            parts = [self.items[i] for i in sorted(self.items)]
            return shapes.concat(parts), shapes.stack([shapes.size_at(x, 0) for x in parts])
        if (whole := self.packed()).parts is not None:
            return whole.parts.joined(0), whole.parts.lengths(0)
        rows = whole.stack()
        count, length = shapes.size_at(rows, 0), shapes.size_at(rows, 1)
        joined = shapes.reshape(rows, [count * length, *_sizes(rows, 2, ())])
        return joined, creation.fill([count], length)

    def write(self, index: Variable, value: Variable, *, grow: bool = False) -> TensorList:
        """With `grow`, a position beyond the end makes the list longer."""
        self._check_dtype(value)
        index, position, count = _scalar(index), _known(index), _known(self.size)
        noted = replace(self, written=(*self.written, value))
        if position is None or self.is_packed:
            return noted._written(index, value, index + 1 if grow else None)
        if position < 0 or (count is not None and position >= count and not grow):
            raise OutOfRangeError(f"position {position} is outside the list")
        size = arithmetic.maximum(self.size, index + 1) if grow else self.size
        return replace(noted, size=size, items={**self.items, position: value})

    def appended(self, value: Variable) -> TensorList:
        if not self.is_packed and _known(self.size) is not None:
            return self.write(self.size, value, grow=True)
        self._check_dtype(value)
        whole = replace(self._ready_for(value, 0), size=self.size + 1)
        whole = replace(whole, written=(*self.written, value))
        if whole.parts is not None:
            return replace(whole, parts=whole.parts.inserted(value))
        return replace(whole, rows=shapes.concat([whole.rows, shapes.expand_dims(value, 0)]))

    def scatter(self, indices: Variable, values: Variable, *, grow: bool = False) -> TensorList:
        """Write each row of `values` at its position."""
        self._check_dtype(values)
        if not grow:
            return self._written(indices, values, None, axes=1)
        known = known_value(indices)
        if known is None:
            last = shapes.concat([indices, np.array([-1], indices.dtype)]).max()
        else:
            last = add_constant(self.size.tensor.graph, np.int32(known.max(initial=-1)))
        return self._written(indices, values, _scalar(last) + 1, axes=1)

    def split(self, value: Variable, lengths: Variable, *, grow: bool = False) -> TensorList:
        """Write pieces of `value` that have these lengths, from position 0 on."""
        (count,) = lengths.shape or (None,)
        if not isinstance(count, int):
            if self.is_written:
                raise UnsupportedError("the number of lengths must be fixed")
            parts = PackedSequence.of_split(value, lengths, 0)
            parts = parts.as_type(parts.part.within(()))
            return replace(self, size=_scalar(parts.length()), parts=parts)
        limits.check_parts(count)
        result = self
        start: Any = 0
        for i in range(count):
            stop = lengths[i] + start
            index = add_constant(value.tensor.graph, np.int32(i))
            result = result.write(index, indexing.strided_slice(value, [start], [stop]), grow=grow)
            start = stop
        return result

    def resized(self, size: Variable) -> TensorList:
        """The list truncated, or padded with zeros, to this size."""
        size, count = _scalar(size), _known(size)
        if not self.is_written:
            return replace(self, size=size)
        if not self.is_packed and count is not None:
            kept = {i: x for i, x in self.items.items() if i < count}
            return replace(self, size=size, items=kept)
        whole = self.packed()._with_rows(lambda rows: _padded(rows, size)[:size])
        return replace(whole, size=size)

    def popped(self) -> TensorList:
        """Without the last element."""
        size = self.size - 1
        if not self.is_packed:
            return self.resized(size)
        return replace(self._with_rows(lambda rows: rows[:-1]), size=size)

    def _with_rows(self, change: Callable[[Any], Variable]) -> TensorList:
        """With a change to the tensor that has a row for each element."""
        if self.parts is None:
            return replace(self, rows=change(self.rows))
        return replace(self, parts=replace(self.parts, table=change(self.parts.table)))

    def _types(self) -> list[tuple[DType, Shape | None]]:
        if self.rows is None:
            return [(x.dtype, x.tensor.type.shape) for x in self.items.values()]
        shape = self.rows.tensor.type.shape
        return [(self.dtype, shape and shape[1:])]

    def _as_parts(self, part: PartType) -> TensorList:
        if self.is_packed:
            parts = self.parts or PackedSequence.of_rows(self.stack())
        else:
            empty = PackedSequence.empty(self.size.tensor.graph, part)
            parts = replace(empty, table=_padded(empty.table, self.size))
            for position, x in self.items.items():
                parts = parts.replaced(add_constant(x.tensor.graph, np.int64(position)), x)
        return replace(self, items={}, rows=None, parts=parts.as_type(parts.part | part))

    def _ready_for(self, values: Variable, axes: int) -> TensorList:
        """The packed form that can hold these values, which have `axes` leading axes."""
        if not self.is_written:
            return self.packed(_sizes(values, axes, ()))
        shape = values.tensor.type.shape
        return self.packed(_unequal_parts([*self._types(), (self.dtype, shape and shape[axes:])]))

    def _written(self, indices: Variable, values: Variable, end: Any, axes: int = 0) -> TensorList:
        whole, indices = self._ready_for(values, axes), nonnegative(indices)
        if end is not None:
            size = arithmetic.maximum(self.size, end)
            whole = replace(whole._with_rows(lambda rows: _padded(rows, size)), size=size)
        if whole.parts is None:
            values = values if axes else _unbroadcast(values, whole.stack())
            return replace(whole, rows=scatters.scatter_update(whole.rows, indices, values))
        if axes:
            raise UnsupportedError("elements that differ in shape must be written one at a time")
        return replace(whole, parts=whole.parts.replaced(indices, values))

    def _check_dtype(self, value: Variable) -> None:
        if value.dtype != self.dtype:
            raise DTypeError(f"a list of {self.dtype} cannot hold {value.dtype}")
