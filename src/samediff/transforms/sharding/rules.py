"""A worker's rows of a batch, and the primitives through which a partial sum stays one."""

from __future__ import annotations

from dataclasses import dataclass

from samediff import primitives as p
from samediff.ir.value import Primitive, Value
from samediff.primitives.windows import OVERLAP_ADD
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol
from samediff.transforms.batching.axes import RowAxis, after_reshape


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

    def default_sharding(self, shape: Shape) -> RowAxis | None:
        """A sharding for a replicated value: its first axis that is proportional to the batch."""
        found = ((axis, self.per_row(size)) for axis, size in enumerate(shape))
        return next((RowAxis(axis, each) for axis, each in found if each is not None), None)

    def shape(self, shape: Shape, sharding: RowAxis) -> Shape:
        """The shape of this worker's shard of a value."""
        local = sizes.substitute(shape[sharding.axis], {self.batch: self.count})
        return (*shape[: sharding.axis], local, *shape[sharding.axis + 1 :])

    def _is_contiguous(self, shape: Shape, sharding: RowAxis) -> bool:
        """Whether the batch is the outermost factor of the axis, so that a shard is contiguous."""
        return self.per_row(shape[sharding.axis]) == sharding.inner

    def take_shard(self, replicated: Value, sharding: RowAxis) -> Value:
        """This worker's shard of a replicated value."""
        unmerged = self._unmerged(replicated.shape, sharding, self.batch.size)
        if self._is_contiguous(replicated.shape, sharding):
            return p.narrow(
                replicated, sharding.axis, self.start * sharding.inner, self.count * sharding.inner
            )
        local = p.narrow(p.reshape(replicated, unmerged), sharding.axis + 1, self.start, self.count)
        return p.reshape(local, self.shape(replicated.shape, sharding))

    def pad_shard(self, local: Value, shape: Shape, sharding: RowAxis) -> Value:
        """The inverse of `take_shard`, with zeros for the rows of other workers."""
        unmerged = self._unmerged(shape, sharding, self.batch.size)
        starts = [self.start if axis == sharding.axis + 1 else 0 for axis in range(len(unmerged))]
        local = p.reshape(local, self._unmerged(shape, sharding, self.count))
        return p.reshape(p.pad(local, starts, [1] * len(unmerged), unmerged), shape)

    def reshaped(self, old: Shape, sharding: RowAxis, new: Shape) -> RowAxis | None:
        """The sharding after a reshape, which keeps the stride between rows. None if it is lost."""
        found = after_reshape(old, sharding, new, self.batch.size)
        return None if found is None or self.per_row(new[found.axis]) is None else found

    def _unmerged(self, shape: Shape, sharding: RowAxis, count: Size) -> Shape:
        outer = sizes.substitute(shape[sharding.axis], {self.batch: 1}) // sharding.inner
        return (*shape[: sharding.axis], outer, count, sharding.inner, *shape[sharding.axis + 1 :])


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
