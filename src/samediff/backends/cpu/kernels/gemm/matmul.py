"""Code for matmul kernels.

A unit of work is a block of the result. It is accumulated on the stack, a slice of the depth at a
time, and then passes through the fused elementwise work on its way to memory. Only the slices
decide the order of a sum, so the blocks may be cut to suit the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeAlias

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, Strip, define_kernel, vector_loop
from samediff.backends.cpu.kernels.gemm.gemv import THIN_COLUMNS, THIN_DEPTH, THIN_ROWS, ThinProduct
from samediff.backends.cpu.kernels.gemm.microkernel import (
    TILE_ROWS,
    Tile,
    lanes_of,
    panel_width,
    tiles_for,
    width_unit,
)
from samediff.backends.cpu.kernels.gemm.panels import Order, Packer
from samediff.backends.cpu.kernels.gemm.prefetching import STEPS_PER_FETCH, Queue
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

Routine: TypeAlias = Tile | Packer | ThinProduct
Span: TypeAlias = tuple[Int, Int]

# The most rows of a block, and bytes in each. A tall block repays packing, while a flat one lets
# the fused work stream through memory.
_BLOCK, _FLAT_BLOCK = (24 * TILE_ROWS, 1024), (4 * TILE_ROWS, 4096)
# Up to this size, every thread can keep all of a packed b in its own cache.
_SMALL_BYTES = 1 << 19
# Keeps a slice of a panel in the second-level cache, and the running sums short.
BLOCK_DEPTH = 512
# With this many blocks for each, threads finish close together.
_BLOCKS_PER_THREAD = 8
_MAX_STREAMS = 8
# Less work than this is taken to find its arrays in the cache.
_PREFETCHED_FROM = 1 << 20
# Beyond this depth, even one block can take long enough to delay Ctrl-C.
_POLLED_DEPTH = 1 << 14


def order_of(index: Index, depth: Sequence[Axis], columns: Axis) -> Order:
    if index.stride(columns.number) == 1:
        return "columns"
    return "depth" if [index.stride(axis.number) for axis in depth] == [1] else "neither"


def matmul_routines(kernel: MatmulKernel, target: Target) -> list[Routine]:
    """The shared routines that a kernel calls."""
    dtype = kernel.product.dtype
    tiles: list[Routine] = [*tiles_for(dtype, kernel.columns.size, target)]
    if kernel.is_packed:
        return tiles
    order = order_of(kernel.b.index, kernel.b_depth, kernel.columns)
    fewest, most = sizes.bounds(sizes.product(axis.size for axis in kernel.rows))
    thin: list[Routine] = [ThinProduct(dtype, order, target)] * (fewest <= THIN_ROWS)
    return thin + [Packer(dtype, order, target), *tiles] * (most > THIN_ROWS)


def matmul_module(name: str, kernel: MatmulKernel, signature: Signature, target: Target) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        measure=lambda context: _Blocks(kernel, context).measure(),
        task=lambda context: _Blocks(kernel, context).run(),
    )


def fill_offsets(
    context: KernelCode, table: str, index: Index, axes: Sequence[Axis], span: Span
) -> None:
    """How far `index` moves for each row-major position in a span of these axes.

    The table needs room for a vector beyond its end.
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
    wide, stride = Vectors(code, context.target.vector_bytes // 8), product(code, strides)
    spread = wide.operation("mul", INT64, wide.lane_numbers("i64"), wide.splat(stride, "i64"))
    with code.range(start, stop, wide.lanes) as at:
        offsets = wide.operation("add", INT64, spread, wide.splat(at * stride, "i64"))
        wide.store(offsets, code.at("i64", table, at - start), INT64)


def offset_table(context: KernelCode, count: int) -> str:
    return context.code.stack("i64", count + context.target.lanes)


def _streams(kernel: MatmulKernel) -> list[Access]:
    """The places of the fused work that move with both the rows and the columns."""
    places = [*loads(store_expressions(kernel.stores)), *(store.access for store in kernel.stores)]
    return [
        x
        for x in dict.fromkeys(places)
        if x.index.stride(kernel.columns.number) == 1
        and any(x.index.stride(axis.number) != 0 for axis in kernel.rows)
        and not x.index.computed
    ][:_MAX_STREAMS]


def streams_much(kernel: MatmulKernel) -> bool:
    """Whether the fused work is bound by memory, as the update of a weight is."""
    return len(_streams(kernel)) > 4


class _Blocks:
    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.dtype, self.kind = kernel.product.dtype, scalar_type(kernel.product.dtype)
        self.routines = matmul_routines(kernel, context.target)
        self.thin = next((x for x in self.routines if isinstance(x, ThinProduct)), None)
        self.panel = panel_width(self.dtype, context.target)
        self.streams = _streams(kernel)
        self.is_flat = kernel.is_packed and streams_much(kernel)
        self.tallest, row_bytes = _FLAT_BLOCK if self.is_flat else _BLOCK
        self.widest = max(row_bytes // max(self.dtype.itemsize, 4), self.panel)
        self.batch = self._extents(kernel.batch)
        self.rows = product(self.code, self._extents(kernel.rows))
        self.depth = product(self.code, self._extents(kernel.a_depth))
        self.columns = context.size(kernel.columns.size)
        work = product(self.code, [*self.batch, self.rows, self.columns, self.depth])
        self.is_large = work > _PREFETCHED_FROM
        self.height, self.width = self._block_shape()
        self.extents = [
            *self.batch,
            self.rows.ceil_div(self.height),
            self.columns.ceil_div(self.width),
        ]

    def _extents(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def _block_shape(self) -> tuple[Int, Int]:
        code, rows = self.code, self.rows.maximum(1)
        threads, batch = code.word("%frame", abi.THREADS), product(code, self.batch).maximum(1)
        panels = self.columns.ceil_div(self.panel).maximum(1)
        # Rows are cut further only if the panels alone cannot be shared out evenly, or if that
        # costs nothing, since a thread then meets the same rows in the next kernel.
        bands = rows.ceil_div(self.tallest)
        few = batch * bands * panels < threads * _BLOCKS_PER_THREAD
        uneven = (batch * bands * panels % threads).differs(0)
        more = (batch * bands).ceil_div(threads) * threads
        bands = code.choose(code.let(f"and i1 {few}, {uneven}"), more.ceil_div(batch), bands)
        if self.kernel.is_packed:
            is_small = self.depth * self.columns * self.dtype.itemsize < _SMALL_BYTES
            bands = code.choose(is_small, more.ceil_div(batch), bands)
        height = (rows.ceil_div(bands).ceil_div(2) * 2).maximum(2 * TILE_ROWS)
        if sizes.bounds(self.kernel.columns.size)[1] <= self.panel:
            return height, code.int(self.panel)
        wanted = code.choose(threads > 1, threads * _BLOCKS_PER_THREAD, 1)
        together = panels // wanted.ceil_div(batch * bands)
        width = together.maximum(1).minimum(self.widest // self.panel) * self.panel
        if self.thin is None:
            return height, width
        pieces = self.columns.ceil_div(THIN_COLUMNS).maximum(1).ceil_div(threads) * threads
        long = self.columns.maximum(1).ceil_div(code.choose(batch > 1, 1, pieces))
        long = (long.ceil_div(self.panel) * self.panel).minimum(THIN_COLUMNS)
        return height, code.choose(rows > THIN_ROWS, width, long)

    def measure(self) -> tuple[Int, Int]:
        # Few rows take as long as the matrix takes to read.
        batch = [] if self.kernel.splits_depth else self.batch
        factors = [*batch, self.rows + 2, self.columns, self.depth + 8]
        return product(self.code, self.extents), product(self.code, factors)

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        slices = THIN_DEPTH if self.thin else BLOCK_DEPTH
        self.block = code.stack(
            self.kind, max(self.tallest * self.widest, THIN_ROWS * THIN_COLUMNS)
        )
        self.row_offsets = offset_table(self.context, self.tallest)
        self.a_offsets, self.b_offsets = (offset_table(self.context, slices) for _ in range(2))
        self.filled = code.variable("i64", -1)
        with code.grid(self.extents, *self.context.share(product(code, self.extents))) as position:
            point = Point(self.context, {}).moved(kernel.batch, position[:-2])
            top, left = position[-2] * self.height, position[-1] * self.width
            rows = top, (top + self.height).minimum(self.rows)
            columns = left, (left + self.width).minimum(self.columns)
            fill_offsets(self.context, self.row_offsets, kernel.a.index, kernel.a_rows, rows)
            self._multiply(point, rows, columns)
            self._finish(point, rows, columns)

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel = self.code, self.kernel
        is_thin = self.rows < THIN_ROWS + 1 if self.thin else "false"
        most = code.choose(is_thin, THIN_DEPTH, BLOCK_DEPTH) if self.thin else BLOCK_DEPTH
        # Even an empty depth takes one pass, which writes the zeros.
        first, last = code.int(0), self.depth
        if kernel.splits_depth:
            part = point.positions[BLOCK_AXIS]
            first, last = (self.depth * x // self.batch[0] for x in (part, part + 1))
        length = (last - first).maximum(1)
        step = length.ceil_div(length.ceil_div(most)).ceil_div(16) * 16
        a, b = point.address(kernel.a), point.address(kernel.b)
        self.first = first
        with code.range(first, first + length, step) as k:
            span = k, (k + step).minimum(last)
            with code.when(k - first > _POLLED_DEPTH):
                leave_if_stopped(code)
            with code.when(k.differs(code.int(self.filled.get()))):
                self.filled.set(k)
                fill_offsets(self.context, self.a_offsets, kernel.a.index, kernel.a_depth, span)
                if not kernel.is_packed:
                    fill_offsets(self.context, self.b_offsets, kernel.b.index, kernel.b_depth, span)
            left = [("ptr", x) for x in (a, self.row_offsets, self.a_offsets)]
            left += [("i64", str(rows[1] - rows[0])), ("i64", str(span[1] - k))]
            if self.thin:
                with code.when(is_thin):
                    source = self._source(b, columns[0], columns[1] - columns[0])
                    code.call("void", self.thin.name, *left, *self._target(0, k), *source)
            if any(isinstance(x, Tile) for x in self.routines):
                with code.when(code.let(f"xor i1 {is_thin}, true")):
                    self._multiply_panels(left, point, rows, span, columns)

    def _multiply_panels(
        self, left: Sequence[tuple[str, str]], point: Point, rows: Span, span: Span, columns: Span
    ) -> None:
        code, (k, end), b = self.code, span, point.address(self.kernel.b)
        unit = width_unit(self.dtype, self.kernel.columns.size, self.context.target)
        with code.range(*columns, self.panel) as column:
            count = (columns[1] - column).minimum(self.panel)
            width = count.ceil_div(unit) * unit
            if self.kernel.is_packed:
                panel = code.at(self.kind, b, column * self.depth + k * width)
            else:
                (packer,) = (x for x in self.routines if isinstance(x, Packer))
                panel = code.stack(self.kind, BLOCK_DEPTH * self.panel)
                rest = ("i64", end - k), ("ptr", panel), ("i64", width)
                code.call("void", packer.name, *self._source(b, column, count), *rest)
            queue = Queue(code, BLOCK_DEPTH + self.panel + self.tallest * len(self.streams))
            with code.when(self.is_large):
                # Flat blocks keep b in the cache, and need all the turns for their streams.
                if not self.is_flat:
                    self._queue_next_panel(queue, b, column, span, columns)
                with code.when(end.equals(self.depth)), code.when(end - k > STEPS_PER_FETCH):
                    self._queue_streams(queue, point, rows, column)
            right = ("ptr", panel), ("ptr", queue.address), ("i64", queue.count)
            for tile in (x for x in self.routines if isinstance(x, Tile)):
                with code.when(width.equals(tile.width)):
                    target = self._target(column - columns[0], k)
                    code.call("void", tile.name, *left, *target, *right)

    def _queue_next_panel(
        self, queue: Queue, b: str, column: Int, span: Span, columns: Span
    ) -> None:
        """The slice that is likely to come next: beside this one, below, or in the next block."""
        code, kernel, (k, end) = self.code, self.kernel, span
        is_last, goes_down = column + self.panel > columns[1] - 1, end < self.depth
        after = code.choose(columns[1] < self.columns, columns[1], 0)
        column = code.choose(
            is_last, code.choose(goes_down, columns[0], after), column + self.panel
        )
        top = code.choose(is_last, code.choose(goes_down, end, 0), k)
        if kernel.is_packed:
            first, steps = column * self.depth + top * self.panel, [(end - k, code.int(self.panel))]
        elif len(kernel.b_depth) == 1:
            down, across = (
                self.context.size(kernel.b.index.stride(axis.number))
                for axis in (*kernel.b_depth, kernel.columns)
            )
            first, steps = column * across + top * down, [(end - k, down)]
            if order_of(kernel.b.index, kernel.b_depth, kernel.columns) == "depth":
                runs = (end - k).ceil_div(self.panel), code.int(self.panel)
                steps = [(code.int(self.panel), across), runs]
        else:
            return
        with ExitStack() as loops:
            for count, stride in steps:
                first = first + loops.enter_context(code.range(0, count)) * stride
            queue.add(code.at(self.kind, b, first))

    def _queue_streams(self, queue: Queue, point: Point, rows: Span, column: Int) -> None:
        with self.code.grid(self._extents(self.kernel.rows), *rows) as position:
            at_row = point.moved(self.kernel.rows, position)
            for access in self.streams:
                queue.add(at_row.address(access, column))

    def _source(self, b: str, column: Int, count: Int) -> list[tuple[str, object]]:
        stride = self.context.size(self.kernel.b.index.stride(self.kernel.columns.number))
        first = self.code.at(self.kind, b, column * stride)
        return [("ptr", first), ("ptr", self.b_offsets), ("i64", stride), ("i64", count)]

    def _target(self, column: Int | int, k: Int) -> list[tuple[str, object]]:
        place = self.code.at(self.kind, self.block, column)
        return [("ptr", place), ("i64", self.width), ("i1", k > self.first)]

    def _finish(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel = self.code, self.kernel
        lanes = lanes_of(self.dtype, self.context.target)
        row_start = code.variable("i64", columns[0] * -1)
        with code.grid(self._extents(kernel.rows), *rows) as position:
            start = code.int(row_start.get())

            def body(strip: Strip) -> None:
                address = code.at(self.kind, self.block, start + strip.start)
                strip.known[kernel.product] = strip.load(address, self.dtype, strip.mask)
                strip.run(kernel.stores)

            at_row, supplied = point.moved(kernel.rows, position), [kernel.product]
            vector_loop(at_row, kernel.columns, columns, lanes, body, kernel.stores, (), supplied)
            row_start.set(start + self.width)
