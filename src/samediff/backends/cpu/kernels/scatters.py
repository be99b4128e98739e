"""Code for loop kernels whose stores may repeat an address: scatters and overlap-add.

Each destination belongs to one task, which applies its updates in row-major order, so results do
not depend on the number of threads. A task owns a range of the kernel's `partition`, and its loops
are clipped to that. If a scatter has too few such values, a task owns some columns of every row.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import ACCESS_COST, KernelCode, lanes_for, vector_loop
from samediff.backends.cpu.python.interrupts import leave_if_stopped
from samediff.backends.llvm.builder import Int, product
from samediff.backends.llvm.points import Point, varying
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.steps import NO_AXIS, WIDE_ROW, Axis, LoopKernel
from samediff.shapes import sizes

_Span: TypeAlias = tuple[Int, Int]

_CHUNK, _CHUNKS_PER_POLL = 1024, 1024
# Rows are shared in blocks of this many columns, which are whole vectors and whole cache lines.
_COLUMN_BLOCK = 16


class ScatterEmitter:
    def __init__(self, kernel: LoopKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.axes = [*kernel.kept] or [NO_AXIS]
        self.inner = inner = self.axes[-1]
        ordered = [store.access.index for store in kernel.results if store.in_order]
        # Otherwise two lanes could store to one address.
        self.has_rows = not any(
            x.stride(inner.number) == 0 or any(varying(x.positions, [inner.number]).values())
            for x in ordered
        )
        self.is_clipped = self._is_partitioned(inner)
        self.may_share_rows = (
            self.has_rows
            and all(x.computed for x in ordered)
            and not self.is_clipped
            and sizes.bounds(inner.size)[1] >= WIDE_ROW
        )
        self.elements = product(self.code, [context.size(axis.size) for axis in self.axes])
        self.width = context.size(inner.size)
        self.units = self.values = (self._reach(0) + 1).maximum(0)
        if self.may_share_rows:
            pieces = self.code.choose(self.width < WIDE_ROW, 1, self.width // _COLUMN_BLOCK)
            self.units = self.values.maximum(pieces.minimum(self.code.word("%frame", abi.THREADS)))

    def _is_partitioned(self, axis: Axis) -> bool:
        return self.kernel.partition.stride(axis.number) != 0

    def _stride(self, axis: Axis) -> Int:
        return self.context.size(self.kernel.partition.stride(axis.number))

    def _reach(self, level: int) -> Int:
        """The most that the loops from this level inwards add to the partition."""
        walking = filter(self._is_partitioned, self.axes[level:])
        spans = ((self.context.size(axis.size) - 1) * self._stride(axis) for axis in walking)
        return sum(spans, self.code.int(0))

    def estimate(self) -> tuple[Int, Int]:
        cost = ir.cost(self.kernel.expressions()) + ACCESS_COST * len(self.kernel.accesses())
        return self.units, self.elements * cost

    def run(self) -> None:
        code, context, inner = self.code, self.context, self.inner
        self._owned, self._columns = context.task_range(self.values), (code.int(0), self.width)
        if self.may_share_rows:
            first, last = context.task_range(self.width.ceil_div(_COLUMN_BLOCK))
            columns = first * _COLUMN_BLOCK, (last * _COLUMN_BLOCK).minimum(self.width)
            shares_rows = self.units > self.values
            self._columns = self._choose(shares_rows, columns, self._columns)
            self._owned = self._choose(shares_rows, (code.int(0), self.values), self._owned)
        lanes = lanes_for(inner.size, context.target) if self.has_rows else 1
        # A clipped row has no fixed length.
        axis = Axis(inner.number, sizes.unknown()) if self.is_clipped else inner
        with self._chunks() as (point, length):
            stores, span = self.kernel.results, (code.int(0), length)
            vector_loop(point, axis, span, lanes, lambda strip: strip.run(stores), stores)

    def _choose(self, condition: str, a: _Span, b: _Span) -> _Span:
        return self.code.choose(condition, a[0], b[0]), self.code.choose(condition, a[1], b[1])

    @contextmanager
    def _chunks(self) -> Iterator[tuple[Point, Int]]:
        """Loop over the start and the length of each chunk of a row that this task owns."""
        code, point, inner = self.code, Point(self.context, {}), self.inner
        chunks = code.variable("i64", 0)
        with code.when(self.elements > 0), ExitStack() as loops:
            for level, axis in enumerate(self.axes[:-1]):
                at = loops.enter_context(code.range(*self._span(point, level)))
                point = point.moved([axis], [at])
            start, stop = self._span(point, len(self.axes) - 1)
            at = loops.enter_context(code.range(start, stop, _CHUNK))
            if sizes.bounds(sizes.product(x.size for x in self.axes))[1] > _CHUNKS_PER_POLL:
                chunks.set(done := code.int(chunks.get()) + 1)
                with code.when((done % _CHUNKS_PER_POLL).equals(0), is_rare=True):
                    leave_if_stopped(code)
            is_whole = start.value == 0 and sizes.bounds(inner.size)[1] <= _CHUNK
            yield point.moved([inner], [at]), stop if is_whole else (stop - at).minimum(_CHUNK)

    def _span(self, point: Point, level: int) -> _Span:
        """The positions of a loop from which this task's range of the partition can be reached."""
        axis = self.axes[level]
        size = self.context.size(axis.size)
        if not self._is_partitioned(axis):
            return self._columns if axis is self.inner else (self.code.int(0), size)
        here, stride = point.offset(self.kernel.partition), self._stride(axis).maximum(1)
        below, above = self._owned[0] - here - self._reach(level + 1), self._owned[1] - here
        return below.maximum(0).ceil_div(stride), above.maximum(0).ceil_div(stride).minimum(size)
