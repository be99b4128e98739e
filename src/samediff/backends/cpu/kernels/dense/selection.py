"""Code for top-k. A unit of work is one row.

A heap holds the best elements so far, with the worst of them on top. Vectors of the row are
compared with that one, and in all but ordered data few elements get further. In a short row,
many would, so there each element's rank is counted instead, which takes no branch.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from samediff.backends.cpu.kernels.dense.registers import Cell, Memory, Registers
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.points import memory_type
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.dense import MAX_SELECTED, SelectionKernel
from samediff.compiler.loop_ir.expr import Access, Expr
from samediff.core.dtypes import FLOATS, INT64, SIGNED, DType
from samediff.shapes import sizes

_SHORT_ROW, _RANKED_PER_RESULT = 64, 12
_ELEMENTS_PER_POLL = 1 << 18
# What an element of the result costs in the heap, in simple operations.
_HEAP_COST = 512


def selection_module(
    name: str, kernel: SelectionKernel, signature: Signature, target: Target
) -> Module:
    def estimate(context: KernelCode) -> tuple[Int, Int]:
        count = context.size(kernel.count)
        rows = context.size(kernel.outer) * context.size(kernel.inner) * count.minimum(1)
        return rows, rows * (context.size(kernel.length) * 4 + count * _HEAP_COST)

    def task(context: KernelCode) -> None:
        extents = [context.size(kernel.outer), context.size(kernel.inner)]
        with context.code.grid(extents, *context.task_range(extents[0] * extents[1])) as row:
            _Row(kernel, context, *row).run()

    return define_kernel(name, signature, target, estimate, task)


def _sort_key(bits: Expr, dtype: DType, descending: bool) -> Expr:
    """A signed integer that sorts as the element with these bits should."""
    limits = np.iinfo(bits.dtype)
    if dtype in FLOATS:
        infinity = int(np.array(np.inf, dtype).view(bits.dtype))
        size = bits & limits.max
        bits = ir.select(size > infinity, limits.max, ir.select(bits < 0, -size, size))
    elif dtype not in SIGNED:
        bits = bits ^ limits.min
    return ~bits if descending else bits


class _Heap:
    """A binary max-heap of i128 entries: a key above a position, so that earlier ties win."""

    def __init__(self, code: Code) -> None:
        self.code, self._entries = code, code.stack("i128", MAX_SELECTED)

    def entry(self, key: str, position: Int) -> str:
        high, low = (self.code.let(f"zext i64 {x} to i128") for x in (key, position))
        return self.code.let(f"or i128 {self.code.let(f'shl i128 {high}, 64')}, {low}")

    def key(self, entry: str) -> str:
        return self.code.let(f"trunc i128 {self.code.let(f'lshr i128 {entry}, 64')} to i64")

    def position(self, entry: str) -> Int:
        return self.code.int(self.code.let(f"trunc i128 {entry} to i64"))

    def __getitem__(self, slot: IntLike) -> str:
        return self.code.let(f"load i128, ptr {self.code.at('i128', self._entries, slot)}")

    def __setitem__(self, slot: IntLike, entry: str) -> None:
        self.code.do(f"store i128 {entry}, ptr {self.code.at('i128', self._entries, slot)}")

    def less(self, a: str, b: str) -> str:
        return self.code.let(f"icmp slt i128 {a}, {b}")

    def sift_down(self, entry: str, start: IntLike, size: Int) -> None:
        """Put the entry in place of the one at `start`, or below it."""
        code = self.code
        hole, done = code.variable("i64", start), code.new_label()
        with code.loop(lambda: code.int(hole.get()) * 2 + 1 < size):
            slot = code.int(hole.get())
            left, right = slot * 2 + 1, (slot * 2 + 2).minimum(size - 1)
            # Arithmetic, since a branch on this would be mispredicted half the time.
            is_right = code.let(f"zext i1 {self.less(self[left], self[right])} to i64")
            child = self[larger := left + code.int(is_right)]
            with code.when(self.less(child, entry)):
                code.go_to(done)
            self[slot] = child
            hole.set(larger)
        code.place(done)
        self[code.int(hole.get())] = entry


class _Row:
    def __init__(
        self, kernel: SelectionKernel, context: KernelCode, outer: Int, inner: Int
    ) -> None:
        self.kernel, self.code, self.target = kernel, context.code, context.target
        self.length, self.count = context.size(kernel.length), context.size(kernel.count)
        self.stride = context.size(kernel.inner)
        self.scalar, self.heap = Registers(self.code, 1), _Heap(self.code)

        def row(array: Access, length: Int) -> Memory:
            bits = np.dtype(f"i{memory_type(array.buffer.dtype).itemsize}")
            start = Memory(self.code, context.addresses[array.buffer], bits)
            return start + (outer * length * self.stride + inner)

        self.source, self.result = (
            row(kernel.inputs[0], self.length),
            row(kernel.output, self.count),
        )

    def run(self) -> None:
        longest_ranked = (self.count * _RANKED_PER_RESULT).minimum(_SHORT_ROW)
        if sizes.bounds(self.kernel.length)[0] <= _SHORT_ROW:
            with self.code.when(self.length < longest_ranked + 1):
                self._select_by_ranks()
        with self.code.when(self.length > longest_ranked):
            self._select_by_heap()

    def _ranks(self, keys: Memory, vector: Registers, first: Int) -> Expr:
        """How many elements come before each of those from `first` on."""
        code, dtype, scalar = self.code, keys.dtype, self.scalar
        own, rank = vector.read(keys + first), Cell(vector, ir.literal(0, dtype))
        lanes, end = vector.lane_numbers(scalar_type(dtype)), first + vector.lanes

        def count(start: IntLike, stop: Int, is_ahead: Callable[[Expr, Int], Expr]) -> None:
            with code.range(start, stop) as position:
                other = vector.repeat(scalar.value(scalar.read(keys + position)), dtype)
                rank.set(rank.get() + is_ahead(other, position).to(dtype))

        def among_own(other: Expr, position: Int) -> Expr:
            lane = vector.repeat(scalar.value(scalar.integer(position - first).to(dtype)), dtype)
            return (other < own) | (other.equals(own) & (lane < vector.holding(lanes, dtype)))

        count(0, first, lambda other, _: other <= own)
        count(first, end.minimum(self.length), among_own)
        count(end, self.length, lambda other, _: other < own)
        return rank.get()

    def _select_by_ranks(self) -> None:
        code, scalar, dtype = self.code, self.scalar, self.source.dtype
        vector = Registers(code, min(self.target.vector_bytes // dtype.itemsize * 2, 16))
        keys, ranks, order = (Memory.on_stack(code, dtype, _SHORT_ROW) for _ in range(3))
        with code.range(0, self.length) as position:
            scalar.write(keys + position, self._keys(scalar, position))
        # Lanes past the end of the row get ranks that nothing reads.
        with code.range(0, self.length, vector.lanes) as first:
            vector.write(ranks + first, self._ranks(keys, vector, first))

        def element(array: Memory, position: Int) -> Int:
            return code.int(scalar.value(scalar.read(array + position).to(INT64)))

        with code.range(0, self.length) as position:
            scalar.write(order + element(ranks, position), scalar.integer(position))
        with code.range(0, self.count) as place:
            self._store(place, element(order, place))

    def _select_by_heap(self) -> None:
        code, heap, count = self.code, self.heap, self.count
        with code.range(0, count) as position:
            heap[position] = self._entry(position)
        with code.range(0, count // 2) as done:
            parent = count // 2 - 1 - done
            heap.sift_down(heap[parent], parent, count)
        with poll_chunks(code, count, self.length, _ELEMENTS_PER_POLL) as (start, stop):
            if self.kernel.inner == 1:
                start = self._offer_vectors(start, stop)
            with code.range(start, stop) as position:
                self._offer(position)
        with code.range(0, count) as done:
            last = count - 1 - done
            self._store(last, heap.position(heap[0]))
            heap.sift_down(heap[last], 0, last)

    def _keys(self, registers: Registers, position: Int) -> Expr:
        bits = registers.read(self.source + position * self.stride)
        return _sort_key(bits, self.kernel.inputs[0].buffer.dtype, self.kernel.descending)

    def _entry(self, position: Int) -> str:
        key = self._keys(self.scalar, position).to(INT64)
        return self.heap.entry(self.scalar.value(key), position)

    def _offer(self, position: Int) -> None:
        entry = self._entry(position)
        with self.code.when(self.heap.less(entry, self.heap[0])):
            self.heap.sift_down(entry, 0, self.count)

    def _offer_vectors(self, start: Int, stop: Int) -> Int:
        """Returns the position from which too few elements remain for a vector."""
        code, dtype = self.code, self.source.dtype
        lanes = min(4 * self.target.vector_bytes // dtype.itemsize, 32)
        vector, end = Registers(code, lanes), start + (stop - start) // lanes * lanes
        with code.range(start, end, lanes) as first:
            worst = self.scalar.holding(self.heap.key(self.heap[0]), INT64).to(dtype)
            bound = vector.repeat(self.scalar.value(worst), dtype)
            is_better = vector.value(self._keys(vector, first) < bound)
            with code.when(vector.any(is_better), is_rare=True):
                mask = code.let(f"zext i{lanes} {vector.mask_bits(is_better)} to i64")
                pending = code.variable("i64", mask)
                with code.loop(lambda: code.int(pending.get()).differs(0)):
                    bits = code.int(pending.get())
                    lane = code.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", 1))
                    self._offer(first + code.int(lane))
                    pending.set(bits & (bits - 1))
        return end

    def _store(self, rank: Int, position: Int) -> None:
        if self.kernel.gives_values:
            element = self.scalar.read(self.source + position * self.stride)
        else:
            element = self.scalar.integer(position)
        self.scalar.write(self.result + rank * self.stride, element)
