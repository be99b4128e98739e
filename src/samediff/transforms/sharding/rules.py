"""Sharding rules: which axis of a value holds the batch's rows, and where primitives move it."""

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
from samediff.primitives.windows import OVERLAP_ADD, WINDOWS, WindowSpec
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol


class RowSharding(NamedTuple):
    """The placement of a value that is divided along `axis` by the rows of the batch.

    The axis may be a merged (outer, batch, inner): its position (o * batch + row) * inner + i
    belongs to that row.
    """

    axis: int
    inner: Size = 1


@dataclass(frozen=True)
class LocalBatch:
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

    def default_sharding(self, shape: Shape) -> RowSharding | None:
        """A sharding for a replicated value: its first axis that is proportional to the batch."""
        found = ((axis, self.per_row(size)) for axis, size in enumerate(shape))
        return next((RowSharding(axis, each) for axis, each in found if each is not None), None)

    def shape(self, shape: Shape, sharding: RowSharding) -> Shape:
        """The shape of this worker's shard of a value."""
        local = sizes.substitute(shape[sharding.axis], {self.batch: self.count})
        return (*shape[: sharding.axis], local, *shape[sharding.axis + 1 :])

    def _is_contiguous(self, shape: Shape, sharding: RowSharding) -> bool:
        """Whether the batch is the outermost factor of the axis, so that a shard is contiguous."""
        return self.per_row(shape[sharding.axis]) == sharding.inner

    def take_shard(self, replicated: Value, sharding: RowSharding) -> Value:
        """This worker's shard of a replicated value."""
        unmerged = self._unmerged(replicated.shape, sharding, self.batch.size)
        if self._is_contiguous(replicated.shape, sharding):
            return p.narrow(
                replicated, sharding.axis, self.start * sharding.inner, self.count * sharding.inner
            )
        local = p.narrow(p.reshape(replicated, unmerged), sharding.axis + 1, self.start, self.count)
        return p.reshape(local, self.shape(replicated.shape, sharding))

    def pad_shard(self, local: Value, shape: Shape, sharding: RowSharding) -> Value:
        """The inverse of `take_shard`, with zeros for the rows of other workers."""
        unmerged = self._unmerged(shape, sharding, self.batch.size)
        starts = [self.start if axis == sharding.axis + 1 else 0 for axis in range(len(unmerged))]
        local = p.reshape(local, self._unmerged(shape, sharding, self.count))
        return p.reshape(p.pad(local, starts, [1] * len(unmerged), unmerged), shape)

    def reshaped(self, old: Shape, sharding: RowSharding, new: Shape) -> RowSharding | None:
        """The sharding after a reshape, which keeps the stride between rows. None if it is lost."""
        stride = sharding.inner * sizes.product(old[sharding.axis + 1 :])
        for axis, size in enumerate(new):
            each, after = self.per_row(size), sizes.product(new[axis + 1 :])
            inner = _exact_quotient(stride, after)
            if not (each is None or inner is None or _exact_quotient(each, inner) is None):
                return RowSharding(axis, inner)
        return None

    def _unmerged(self, shape: Shape, sharding: RowSharding, count: Size) -> Shape:
        outer = sizes.substitute(shape[sharding.axis], {self.batch: 1}) // sharding.inner
        return (*shape[: sharding.axis], outer, count, sharding.inner, *shape[sharding.axis + 1 :])


def _exact_quotient(a: Size, b: Size) -> Size | None:
    return a // b if b != 0 and a // b * b == a else None


class ShardedAxes(NamedTuple):
    """The sharded axes with which a primitive can run on each shard independently."""

    # Each input's sharded axis, or None for an input that must be replicated.
    inputs: Sequence[int | None]
    # The result's sharded axis, or None if that axis is reduced.
    result: int | None


def sharded_axes(value: Value, position: int, axis: int) -> ShardedAxes | None:
    """The rule for `value` if input `position` is sharded along `axis`. None if it mixes rows."""
    primitive = value.primitive
    rule = _elementwise if primitive.role == "elementwise" else _RULES.get(primitive)
    if rule is None and primitive.indexed_by == 1 and primitive.role == "custom_lowering":
        rule = _scatter
    axes = rule(value, position, axis) if rule else None
    if axes is None:
        return None
    pairs = zip((*value.inputs, value), (*axes.inputs, axes.result), strict=True)
    lengths = {x.shape[along] for x, along in pairs if along is not None}
    return axes if len(lengths) == 1 else None


def _elementwise(value: Value, position: int, axis: int) -> ShardedAxes:
    return ShardedAxes([axis if x.ndim else None for x in value.inputs], axis)


def _transpose(value: Value, position: int, axis: int) -> ShardedAxes:
    return ShardedAxes([axis], value.attributes["axes"].index(axis))


def _slice(value: Value, position: int, axis: int) -> ShardedAxes | None:
    keeps_axis = (value.attributes["starts"][axis], value.attributes["steps"][axis]) == (0, 1)
    return ShardedAxes([axis], axis) if keeps_axis else None


def _update_slice(value: Value, position: int, axis: int) -> ShardedAxes | None:
    return ShardedAxes([axis, axis], axis) if _slice(value, position, axis) else None


def _along_another_axis(value: Value, position: int, axis: int) -> ShardedAxes | None:
    is_free = axis != value.attributes["axis"] and value.attributes.get("key_count") is None
    return ShardedAxes([axis] * len(value.inputs), axis) if is_free else None


def _dft(value: Value, position: int, axis: int) -> ShardedAxes | None:
    return None if axis in value.attributes["axes"] else ShardedAxes([axis], axis)


def _reduce(value: Value, position: int, axis: int) -> ShardedAxes:
    return ShardedAxes([axis], None if axis in value.attributes["axes"] else axis)


def _sole_window_axis(window_spec: WindowSpec, shape: Shape, axis: int) -> int | None:
    """The window axis that indexes source `axis`, if there is just one and its stride is 1."""
    found = [i for i, (source, _) in enumerate(window_spec) if source == axis and shape[i] != 1]
    return found[0] if len(found) == 1 and window_spec[found[0]][1] == 1 else None


def _windows(value: Value, position: int, axis: int) -> ShardedAxes | None:
    window_axis = _sole_window_axis(value.attributes["window_spec"], value.shape, axis)
    return None if window_axis is None else ShardedAxes([axis], window_axis)


def _overlap_add(value: Value, position: int, axis: int) -> ShardedAxes | None:
    window_spec = value.attributes["window_spec"]
    is_alone = _sole_window_axis(window_spec, value.inputs[0].shape, window_spec[axis][0]) == axis
    return ShardedAxes([axis], window_spec[axis][0]) if is_alone else None


def _matmul(value: Value, position: int, axis: int) -> ShardedAxes:
    a, b = value.inputs
    from_end = value.inputs[position].ndim - axis
    if from_end > 2:
        return ShardedAxes([axis, axis if b.ndim == a.ndim else None], axis)
    if from_end == position + 1:
        return ShardedAxes([a.ndim - 1, b.ndim - 2], None)
    return ShardedAxes([None, axis] if position else [axis, None], value.ndim - from_end)


def _gather(value: Value, position: int, axis: int) -> ShardedAxes | None:
    along, index_rank = value.attributes["axis"], value.inputs[1].ndim
    if position == 1:
        return ShardedAxes([None, axis], along + axis)
    if axis == along:
        return None
    return ShardedAxes([axis, None], axis + (axis > along) * (index_rank - 1))


def _scatter(value: Value, position: int, axis: int) -> ShardedAxes | None:
    along, index_rank = value.attributes["axis"], value.inputs[1].ndim
    if position == 0 and axis == along:
        return None
    of_updates = [axis + (axis > along) * (index_rank - 1), along + axis, axis][position]
    if along <= of_updates < along + index_rank:
        adds = value.primitive is p.SCATTER_ADD
        return ShardedAxes([None, of_updates - along, of_updates], None) if adds else None
    local = of_updates - (of_updates > along) * (index_rank - 1)
    return ShardedAxes([local, None, of_updates], local)


_RULES: dict[Primitive, Callable[[Value, int, int], ShardedAxes | None]] = {
    p.BROADCAST: _elementwise,
    p.TRANSPOSE: _transpose,
    p.STRIDED_SLICE: _slice,
    p.PAD: _slice,
    p.UPDATE_SLICE: _update_slice,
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
    """The sets of inputs in which a value is linear: if those are partial sums, so is the value."""
    primitive = value.primitive
    if primitive in (p.add.primitive, p.sub.primitive, p.CONCAT):
        return [tuple(range(len(value.inputs)))]
    if primitive is p.REDUCE:
        return [(0,)] if value.attributes["kind"] == "sum" else []
    if primitive.role == "view" or primitive in _LINEAR_IN_FIRST:
        return [(0,)]
    return _LINEAR.get(primitive, [])


_LINEAR_IN_FIRST = (p.neg.primitive, p.div.primitive, p.CAST, p.GATHER, p.PAD, OVERLAP_ADD)
_LINEAR: dict[Primitive, list[tuple[int, ...]]] = {
    p.mul.primitive: [(0,), (1,)],
    p.MATMUL: [(0,), (1,)],
    p.SELECT: [(1, 2)],
    p.SCATTER_ADD: [(0, 2)],
    p.UPDATE_SLICE: [(0, 1)],
}
