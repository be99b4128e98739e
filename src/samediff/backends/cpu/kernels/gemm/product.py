"""Code for matmul kernels.

A unit of work is an M x N block of the result. The block is accumulated on the stack, one slice of
K at a time, and then goes through the epilogue (the fused elementwise ops) on its way to memory.
Only the slices of K decide the order of a sum, so the blocks can be sized to suit the thread count
without changing the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, Strip, vector_loop
from samediff.backends.cpu.kernels.gemm.blocking import Blocking
from samediff.backends.cpu.kernels.gemm.gemv import GEMV_M, GEMV_N
from samediff.backends.cpu.kernels.gemm.microkernel import lanes_of
from samediff.backends.cpu.kernels.gemm.offsets import Span, fill_offsets, offset_table
from samediff.backends.cpu.python.interrupts import leave_if_stopped
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.steps import Axis, MatmulKernel

# Beyond this K, even one block can take long enough to delay Ctrl-C.
_MIN_POLLED_K = 1 << 14


class Routine(Protocol):
    """A function that kernels share. Equal routines are compiled once."""

    @property
    def name(self) -> str: ...

    def module(self) -> Module: ...


class Product:
    """Walks the blocks and runs the epilogue. A subclass for each kind of operand fills `block`."""

    def __init__(self, kernel: MatmulKernel, context: KernelCode, blocking: Blocking) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.dtype, self.kind = kernel.product.dtype, scalar_type(kernel.product.dtype)
        self.blocking, self.batch = blocking, self._extents(kernel.batch)
        self.m = product(self.code, self._extents(kernel.rows))
        self.k = product(self.code, self._extents(kernel.a_k_axes))
        self.n = context.size(kernel.columns.size)
        threads, batch = self.code.word("%frame", abi.THREADS), product(self.code, self.batch)
        self.block_m, self.block_n = blocking.shape(
            self.code, threads, batch, self.m, self.n, self.k
        )
        self.extents = [*self.batch, self.m.ceil_div(self.block_m), self.n.ceil_div(self.block_n)]

    @classmethod
    def routines_of(cls, kernel: MatmulKernel, target: Target) -> list[Routine]:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Emit what a task does before its first block."""

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        """Fill `block`, whose rows are `block_n` apart. `row_offsets` locates those of A."""
        raise NotImplementedError

    def _extents(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def _poll(self, k: Int) -> None:
        with self.code.when(k > _MIN_POLLED_K):
            leave_if_stopped(self.code)

    def estimate(self) -> tuple[Int, Int]:
        # With a small M, the time is that of reading B.
        batch = [] if self.kernel.is_split_k else self.batch
        factors = [*batch, self.m + 2, self.n, self.k + 8]
        return product(self.code, self.extents), product(self.code, factors)

    def run(self) -> None:
        code, kernel, blocking = self.code, self.kernel, self.blocking
        self.block = code.stack(
            self.kind, max(blocking.max_rows * blocking.max_columns, GEMV_M * GEMV_N)
        )
        self.row_offsets = offset_table(self.context, blocking.max_rows)
        self._prepare()
        with code.grid(
            self.extents, *self.context.task_range(product(code, self.extents))
        ) as position:
            point = Point(self.context, {}).moved(kernel.batch, position[:-2])
            top, left = position[-2] * self.block_m, position[-1] * self.block_n
            rows = top, (top + self.block_m).minimum(self.m)
            columns = left, (left + self.block_n).minimum(self.n)
            fill_offsets(self.context, self.row_offsets, kernel.a.index, kernel.a_m_axes, rows)
            self._multiply(point, rows, columns)
            self._epilogue(point, rows, columns)

    def _epilogue(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel = self.code, self.kernel
        lanes = lanes_of(self.dtype, self.context.target)
        row_start = code.variable("i64", columns[0] * -1)
        with code.grid(self._extents(kernel.rows), *rows) as position:
            start = code.int(row_start.get())

            def body(strip: Strip) -> None:
                address = code.at(self.kind, self.block, start + strip.start)
                strip.known[kernel.product] = strip.load(address, self.dtype, strip.mask)
                strip.run(kernel.stores)

            at_row, roots = (
                point.moved(kernel.rows, position),
                (kernel.stores, (), [kernel.product]),
            )
            vector_loop(at_row, kernel.columns, columns, lanes, body, *roots, interleave=True)
            row_start.set(start + self.block_n)
