"""Tensor arrays and tensor lists, as ordinary tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import FLOAT64, INT32, INT64, DType
from samediff.core.errors import DTypeError, OutOfRangeError, UnsupportedError
from samediff.formats.constants import add_constant, known_value, source_of
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import in_dtype
from samediff.graph.graph import Tensor
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, indexing, scatters, shapes


def _known(x: Variable) -> int | None:
    found = known_value(x)
    return None if found is None or found.size != 1 else int(found.item())


def _scalar(x: Variable) -> Variable:
    return in_dtype(x if x.shape == () else x.reshape(()), INT32)


def _positions(count: Variable) -> Variable:
    # A floating range's length is computed at run time, so a new count causes no recompile.
    is_sizes = count.tensor.type.known_value is not None or _known(count) is not None
    stop = count if is_sizes else count.astype(FLOAT64)
    return creation.arange(stop, dtype=INT64)


def _sizes(x: Variable, first: int, others: Sequence[Variable]) -> list[Any]:
    """The sizes of x from axis `first` on. A size that one of `others` shares is read from that."""
    shape = x.tensor.type.shape
    if shape is None:
        return [shapes.shape_of(x)[first:]]
    owners = {n: (y, i) for y in (x, *others) for i, n in enumerate(y.tensor.type.shape or ())}
    return [n if isinstance(n, int) else shapes.size_at(*owners[n]) for n in shape[first:]]


@dataclass(frozen=True, eq=False)
class TensorList:
    """An immutable list of tensors: a write returns a new list. Unwritten elements are zeros.

    While every index written is a constant, the elements are separate `items` and may differ in
    shape. Otherwise the list is dense: its elements are the `rows` of one tensor, which a loop can
    carry.
    """

    dtype: DType
    # An int32 scalar.
    size: Variable
    # The elements' sizes, as `fill` takes them, if they were declared in full.
    element_shape: Any = None
    items: Mapping[int, Variable] = field(default_factory=dict)
    rows: Variable | None = None
    # In a loop that resizes the list: `rows` is allocated for the largest size.
    is_preallocated: bool = False
    # In the first pass of such a loop, which finds the largest size: only `size` is computed.
    is_size_only: bool = False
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
        return self.rows is not None or bool(self.items)

    def shaped(self, element_shape: Any) -> TensorList:
        """The same list, with the element shape that a reading op declares."""
        return self if element_shape is None else replace(self, element_shape=element_shape)

    def element_sizes(self, others: Sequence[Variable] = ()) -> Any:
        if self.is_size_only:
            raise UnsupportedError("the end of a loop cannot depend on a list that it resizes")
        if self.rows is not None:
            return _sizes(self.rows, 1, others)
        if self.items:
            return _sizes(next(iter(self.items.values())), 0, others)
        if self.element_shape is None:
            raise UnsupportedError("the list is read before anything gives its elements' shape")
        return self.element_shape

    def packed(self, element_sizes: Any = None) -> TensorList:
        """The same list in dense form. An unwritten list takes its shape from `element_sizes`."""
        if self.rows is not None:
            return self
        count = _known(self.size)
        if self.items and count == len(self.items) and max(self.items) < count:
            rows = shapes.stack([self.items[i] for i in range(count)])
        else:
            is_given = element_sizes is not None and not self.items and not self.is_size_only
            rows = self._zeros(self.size, element_sizes if is_given else self.element_sizes())
            if self.items:
                written = shapes.stack([*self.items.values()])
                rows = scatters.scatter_update(rows, np.array(list(self.items)), written)
        return replace(self, items={}, rows=rows)

    def with_capacity(self, count: Variable, element_sizes: Any = None) -> TensorList:
        """The same list in dense form with `count` rows, which must be at least its size."""
        dense = self.packed(element_sizes)
        old = dense.stack()
        rows = self._zeros(count, dense.element_sizes())
        rows = scatters.scatter_update(rows, creation.arange(shapes.size_at(old, 0)), old)
        return replace(dense, rows=rows, is_preallocated=True)

    def stack(self) -> Any:
        rows = self.packed().rows
        return indexing.gather(rows, _positions(self.size)) if self.is_preallocated else rows

    def read(self, index: Variable) -> Any:
        position = _known(index)
        if position is not None and position in self.items:
            return self.items[position]
        key = None if self.rows is None else (self.rows.tensor, source_of(index.tensor))
        if key and key in self.scan_slices:
            return self.scan_slices[key]
        return self.gather(_scalar(index))

    def gather(self, indices: Variable) -> Any:
        known = known_value(indices)
        if known is not None and known.ndim == 1 and known.size and {*known} <= {*self.items}:
            return shapes.stack([self.items[i] for i in known])
        return indexing.gather(self.packed().rows, nonnegative(indices))

    def concat(self) -> tuple[Any, Any]:
        """The elements joined along their first axis, and the length of each."""
        if self.items and _known(self.size) == len(self.items):
            parts = [self.items[i] for i in sorted(self.items)]
            return shapes.concat(parts), shapes.stack([shapes.size_at(x, 0) for x in parts])
        rows = self.stack()
        count, length = shapes.size_at(rows, 0), shapes.size_at(rows, 1)
        joined = shapes.reshape(rows, [count * length, *_sizes(rows, 2, ())])
        return joined, creation.fill([count], length)

    def write(self, index: Variable, value: Variable, *, grow: bool = False) -> TensorList:
        """With `grow`, a position beyond the end makes the list longer."""
        self._check_dtype(value)
        index, position, count = _scalar(index), _known(index), _known(self.size)
        if position is None or self.rows is not None or self.is_size_only:
            return self._written(index, value, index + 1 if grow else None)
        if position < 0 or (count is not None and position >= count and not grow):
            raise OutOfRangeError(f"position {position} is outside the list")
        size = arithmetic.maximum(self.size, index + 1) if grow else self.size
        return replace(self, size=size, items={**self.items, position: value})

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
            raise UnsupportedError("the number of lengths must be fixed")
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
        # A preallocated list always has rows, with room for any size.
        if self.is_size_only or self.is_preallocated or not self.is_written:
            return replace(self, size=size)
        if self.rows is None and count is not None:
            kept = {i: x for i, x in self.items.items() if i < count}
            return replace(self, size=size, items=kept)
        grown = self.with_capacity(arithmetic.maximum(self.size, size))
        return replace(grown, size=size).trimmed()

    def trimmed(self) -> TensorList:
        """The same list without its unused capacity."""
        return replace(self.of_rows(self.stack()), element_shape=self.element_shape)

    def _written(self, indices: Variable, values: Variable, end: Any, axes: int = 0) -> TensorList:
        size = self.size if end is None else arithmetic.maximum(self.size, end)
        if self.is_size_only:
            return replace(self, size=size)
        sizes = None if self.is_written else _sizes(values, axes, ())
        if end is None or self.is_preallocated:
            dense = self.packed(sizes)
        else:
            dense = replace(self.with_capacity(size, sizes), is_preallocated=False)
        rows = scatters.scatter_update(dense.rows, nonnegative(indices), values)
        return replace(dense, size=size, rows=rows)

    def _zeros(self, count: Variable, element_sizes: Any) -> Any:
        if count.tensor.type.known_value is None and _known(count) is None:
            count = shapes.size_at(_positions(count), 0)
        return creation.fill([count, element_sizes], 0, self.dtype)

    def _check_dtype(self, value: Variable) -> None:
        if value.dtype != self.dtype:
            raise DTypeError(f"a list of {self.dtype} cannot hold {value.dtype}")
