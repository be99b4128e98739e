"""Code for matmul kernels.

A unit of work is an M x N block of the result. The block is accumulated on the stack, one slice of
K at a time, and then goes through the epilogue (the fused elementwise ops) on its way to memory.
Only the slices of K decide the order of a sum, so the blocks can be sized to suit the thread count
without changing the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeAlias

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, Strip, define_kernel, vector_loop
from samediff.backends.cpu.kernels.gemm.gemv import GEMV_K, GEMV_M, GEMV_N, Gemv
from samediff.backends.cpu.kernels.gemm.microkernel import (
    TILE_M,
    Microkernel,
    lanes_of,
    microkernels_for,
    panel_padding,
    panel_width,
)
from samediff.backends.cpu.kernels.gemm.panels import ContiguousAxis, Packer
from samediff.backends.cpu.kernels.gemm.prefetching import K_PER_PREFETCH, PrefetchQueue
from samediff.backends.cpu.python.interrupts import leave_if_stopped
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Access, Index
from samediff.compiler.loop_ir.steps import BLOCK_AXIS, Axis, MatmulKernel, loads, store_expressions
from samediff.core.dtypes import INT64
from samediff.shapes import sizes

Routine: TypeAlias = Microkernel | Packer | Gemv
Span: TypeAlias = tuple[Int, Int]

# A block's maximum rows, and bytes per row. A tall block amortises packing, while a wide one lets
# the epilogue stream through memory.
_TALL_BLOCK, _WIDE_BLOCK = (24 * TILE_M, 1024), (4 * TILE_M, 4096)
# Up to this size, every thread can keep all of a packed B in its own cache.
_SMALL_B_BYTES = 1 << 19
# Keeps a slice of a panel in the L2 cache, and the chains of additions short.
BLOCK_K = 512
# With this many blocks per thread, the threads finish close together.
_BLOCKS_PER_THREAD = 8
_MAX_PREFETCHED_OPERANDS = 8
# Below this many multiply-adds, the operands are assumed to be in cache already.
_MIN_PREFETCHED_WORK = 1 << 20
# Beyond this K, even one block can take long enough to delay Ctrl-C.
_MIN_POLLED_K = 1 << 14


def contiguous_axis(index: Index, k_axes: Sequence[Axis], columns: Axis) -> ContiguousAxis:
    if index.stride(columns.number) == 1:
        return "columns"
    return "depth" if [index.stride(axis.number) for axis in k_axes] == [1] else "neither"


def matmul_routines(kernel: MatmulKernel, target: Target) -> list[Routine]:
    """The shared routines that a kernel calls."""
    dtype = kernel.product.dtype
    microkernels: list[Routine] = [*microkernels_for(dtype, kernel.columns.size, target)]
    if kernel.is_packed:
        return microkernels
    contiguous = contiguous_axis(kernel.b.index, kernel.b_k_axes, kernel.columns)
    fewest, most = sizes.bounds(sizes.product(axis.size for axis in kernel.rows))
    gemv: list[Routine] = [Gemv(dtype, contiguous, target)] * (fewest <= GEMV_M)
    return gemv + [Packer(dtype, contiguous, target), *microkernels] * (most > GEMV_M)


def matmul_module(name: str, kernel: MatmulKernel, signature: Signature, target: Target) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda context: _MatmulEmitter(kernel, context).estimate(),
        task=lambda context: _MatmulEmitter(kernel, context).run(),
    )


def fill_offsets(
    context: KernelCode, table: str, index: Index, axes: Sequence[Axis], span: Span
) -> None:
    """Fill `table` with the offset of `index` at each row-major position in a span of the axes.

    The table needs room for one vector beyond its end.
    """
    code, (start, stop) = context.code, span
    strides = [context.size(index.stride(axis.number)) for axis in axes]
    if len(axes) > 1:
        slot = code.variable("i64", 0)
        with code.grid([context.size(axis.size) for axis in axes], start, stop) as position:
            moves = (at * stride for at, stride in zip(position, strides, strict=True))
            code.set_word(table, code.int(slot.get()), sum(moves, code.int(0)))
            slot.set(code.int(slot.get()) + 1)
        return
    vec, stride = Vectors(code, context.target.vector_bytes // 8), product(code, strides)
    ramp = vec.operation("mul", INT64, vec.lane_numbers("i64"), vec.splat(stride, "i64"))
    with code.range(start, stop, vec.lanes) as at:
        offsets = vec.operation("add", INT64, ramp, vec.splat(at * stride, "i64"))
        vec.store(offsets, code.at("i64", table, at - start), INT64)


def offset_table(context: KernelCode, count: int) -> str:
    return context.code.stack("i64", count + context.target.lanes)


def _epilogue_operands(kernel: MatmulKernel) -> list[Access]:
    """The epilogue's loads and stores that are contiguous along N and also vary along M."""
    used = [*loads(store_expressions(kernel.stores)), *(store.access for store in kernel.stores)]
    return [
        x
        for x in dict.fromkeys(used)
        if x.index.stride(kernel.columns.number) == 1
        and any(x.index.stride(axis.number) != 0 for axis in kernel.rows)
        and not x.index.computed
    ][:_MAX_PREFETCHED_OPERANDS]


def has_memory_bound_epilogue(kernel: MatmulKernel) -> bool:
    """Whether the epilogue is bound by memory, as a fused weight update is."""
    return len(_epilogue_operands(kernel)) > 4


class _MatmulEmitter:
    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.dtype, self.kind = kernel.product.dtype, scalar_type(kernel.product.dtype)
        self.routines = matmul_routines(kernel, context.target)
        self.gemv = next((x for x in self.routines if isinstance(x, Gemv)), None)
        self.panel = panel_width(self.dtype, context.target)
        self.operands = _epilogue_operands(kernel)
        self.is_wide = kernel.is_packed and has_memory_bound_epilogue(kernel)
        self.max_block_m, row_bytes = _WIDE_BLOCK if self.is_wide else _TALL_BLOCK
        self.max_block_n = max(row_bytes // max(self.dtype.itemsize, 4), self.panel)
        self.batch = self._extents(kernel.batch)
        self.m = product(self.code, self._extents(kernel.rows))
        self.k = product(self.code, self._extents(kernel.a_k_axes))
        self.n = context.size(kernel.columns.size)
        work = product(self.code, [*self.batch, self.m, self.n, self.k])
        self.is_large = work > _MIN_PREFETCHED_WORK
        self.block_m, self.block_n = self._block_shape()
        self.extents = [*self.batch, self.m.ceil_div(self.block_m), self.n.ceil_div(self.block_n)]

    def _extents(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def _block_shape(self) -> tuple[Int, Int]:
        code, rows = self.code, self.m.maximum(1)
        threads, batch = code.word("%frame", abi.THREADS), product(code, self.batch).maximum(1)
        panels = self.n.ceil_div(self.panel).maximum(1)
        # Split M further only if the panels alone do not divide evenly among the threads, or if B
        # is small and packed: a thread then sees the same rows again in the next kernel.
        m_blocks = rows.ceil_div(self.max_block_m)
        few = batch * m_blocks * panels < threads * _BLOCKS_PER_THREAD
        uneven = (batch * m_blocks * panels % threads).differs(0)
        more = (batch * m_blocks).ceil_div(threads) * threads
        m_blocks = code.choose(code.let(f"and i1 {few}, {uneven}"), more.ceil_div(batch), m_blocks)
        if self.kernel.is_packed:
            is_small = self.k * self.n * self.dtype.itemsize < _SMALL_B_BYTES
            m_blocks = code.choose(is_small, more.ceil_div(batch), m_blocks)
        block_m = (rows.ceil_div(m_blocks).ceil_div(2) * 2).maximum(2 * TILE_M)
        if sizes.bounds(self.kernel.columns.size)[1] <= self.panel:
            return block_m, code.int(self.panel)
        wanted = code.choose(threads > 1, threads * _BLOCKS_PER_THREAD, 1)
        panels_per_block = panels // wanted.ceil_div(batch * m_blocks)
        width = panels_per_block.maximum(1).minimum(self.max_block_n // self.panel) * self.panel
        if self.gemv is None:
            return block_m, width
        pieces = self.n.ceil_div(GEMV_N).maximum(1).ceil_div(threads) * threads
        gemv_block_n = self.n.maximum(1).ceil_div(code.choose(batch > 1, 1, pieces))
        gemv_block_n = (gemv_block_n.ceil_div(self.panel) * self.panel).minimum(GEMV_N)
        return block_m, code.choose(rows > GEMV_M, width, gemv_block_n)

    def estimate(self) -> tuple[Int, Int]:
        # With a small M, the time is that of reading B.
        batch = [] if self.kernel.is_split_k else self.batch
        factors = [*batch, self.m + 2, self.n, self.k + 8]
        return product(self.code, self.extents), product(self.code, factors)

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        max_block_k = GEMV_K if self.gemv else BLOCK_K
        self.block = code.stack(
            self.kind, max(self.max_block_m * self.max_block_n, GEMV_M * GEMV_N)
        )
        self.row_offsets = offset_table(self.context, self.max_block_m)
        self.a_offsets, self.b_offsets = (offset_table(self.context, max_block_k) for _ in range(2))
        self.offsets_k = code.variable("i64", -1)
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

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel = self.code, self.kernel
        is_gemv = self.m < GEMV_M + 1 if self.gemv else "false"
        most = code.choose(is_gemv, GEMV_K, BLOCK_K) if self.gemv else BLOCK_K
        # Even K = 0 takes one pass, which writes the zeros.
        first, last = code.int(0), self.k
        if kernel.is_split_k:
            part = point.positions[BLOCK_AXIS]
            first, last = (self.k * x // self.batch[0] for x in (part, part + 1))
        length = (last - first).maximum(1)
        step = length.ceil_div(length.ceil_div(most)).ceil_div(16) * 16
        a, b = point.address(kernel.a), point.address(kernel.b)
        self.first_k = first
        with code.range(first, first + length, step) as k:
            span = k, (k + step).minimum(last)
            with code.when(k - first > _MIN_POLLED_K):
                leave_if_stopped(code)
            with code.when(k.differs(code.int(self.offsets_k.get()))):
                self.offsets_k.set(k)
                fill_offsets(self.context, self.a_offsets, kernel.a.index, kernel.a_k_axes, span)
                if not kernel.is_packed:
                    fill_offsets(
                        self.context, self.b_offsets, kernel.b.index, kernel.b_k_axes, span
                    )
            left = [("ptr", x) for x in (a, self.row_offsets, self.a_offsets)]
            left += [("i64", str(rows[1] - rows[0])), ("i64", str(span[1] - k))]
            if self.gemv:
                with code.when(is_gemv):
                    source = self._b_arguments(b, columns[0], columns[1] - columns[0])
                    code.call("void", self.gemv.name, *left, *self._c_arguments(0, k), *source)
            if any(isinstance(x, Microkernel) for x in self.routines):
                with code.when(code.let(f"xor i1 {is_gemv}, true")):
                    self._multiply_panels(left, point, rows, span, columns)

    def _multiply_panels(
        self, left: Sequence[tuple[str, str]], point: Point, rows: Span, span: Span, columns: Span
    ) -> None:
        code, (k, end), b = self.code, span, point.address(self.kernel.b)
        unit = panel_padding(self.dtype, self.kernel.columns.size, self.context.target)
        with code.range(*columns, self.panel) as column:
            count = (columns[1] - column).minimum(self.panel)
            width = count.ceil_div(unit) * unit
            if self.kernel.is_packed:
                panel = code.at(self.kind, b, column * self.k + k * width)
            else:
                (packer,) = (x for x in self.routines if isinstance(x, Packer))
                panel = code.stack(self.kind, BLOCK_K * self.panel)
                rest = ("i64", end - k), ("ptr", panel), ("i64", width)
                code.call("void", packer.name, *self._b_arguments(b, column, count), *rest)
            queue = PrefetchQueue(
                code, BLOCK_K + self.panel + self.max_block_m * len(self.operands)
            )
            with code.when(self.is_large):
                # Wide blocks keep B in cache, and need every prefetch for the epilogue operands.
                if not self.is_wide:
                    self._queue_next_panel(queue, b, column, span, columns)
                with code.when(end.equals(self.k)), code.when(end - k > K_PER_PREFETCH):
                    self._queue_operands(queue, point, rows, column)
            right = ("ptr", panel), ("ptr", queue.address), ("i64", queue.count)
            for microkernel in (x for x in self.routines if isinstance(x, Microkernel)):
                with code.when(width.equals(microkernel.width)):
                    target = self._c_arguments(column - columns[0], k)
                    code.call("void", microkernel.name, *left, *target, *right)

    def _queue_next_panel(
        self, queue: PrefetchQueue, b: str, column: Int, span: Span, columns: Span
    ) -> None:
        """Queue the likely next slice of B: the next panel, K slice or block."""
        code, kernel, (k, end) = self.code, self.kernel, span
        is_last, goes_down = column + self.panel > columns[1] - 1, end < self.k
        after = code.choose(columns[1] < self.n, columns[1], 0)
        column = code.choose(
            is_last, code.choose(goes_down, columns[0], after), column + self.panel
        )
        top = code.choose(is_last, code.choose(goes_down, end, 0), k)
        if kernel.is_packed:
            first, steps = column * self.k + top * self.panel, [(end - k, code.int(self.panel))]
        elif len(kernel.b_k_axes) == 1:
            down, across = (
                self.context.size(kernel.b.index.stride(axis.number))
                for axis in (*kernel.b_k_axes, kernel.columns)
            )
            first, steps = column * across + top * down, [(end - k, down)]
            if contiguous_axis(kernel.b.index, kernel.b_k_axes, kernel.columns) == "depth":
                runs = (end - k).ceil_div(self.panel), code.int(self.panel)
                steps = [(code.int(self.panel), across), runs]
        else:
            return
        with ExitStack() as loops:
            for count, stride in steps:
                first = first + loops.enter_context(code.range(0, count)) * stride
            queue.add(code.at(self.kind, b, first))

    def _queue_operands(self, queue: PrefetchQueue, point: Point, rows: Span, column: Int) -> None:
        with self.code.grid(self._extents(self.kernel.rows), *rows) as position:
            at_row = point.moved(self.kernel.rows, position)
            for access in self.operands:
                queue.add(at_row.address(access, column))

    def _b_arguments(self, b: str, column: Int, count: Int) -> list[tuple[str, object]]:
        stride = self.context.size(self.kernel.b.index.stride(self.kernel.columns.number))
        first = self.code.at(self.kind, b, column * stride)
        return [("ptr", first), ("ptr", self.b_offsets), ("i64", stride), ("i64", count)]

    def _c_arguments(self, column: Int | int, k: Int) -> list[tuple[str, object]]:
        address = self.code.at(self.kind, self.block, column)
        return [("ptr", address), ("i64", self.block_n), ("i1", k > self.first_k)]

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
