"""The product of many rows and a small packed B, as in the 1 x 1 convolutions of a mobile network.

With so short a K, calling the shared microkernel and passing its block to the epilogue would take a
fifth of the time. So the kernel has a microkernel of its own, and runs the epilogue on the tile in
registers. Each sum is in the same order as in `plain.py`.
"""

from __future__ import annotations

import math
from contextlib import ExitStack

from samediff.backends.cpu.kernels.elements import MAX_REPEATED_COST, KernelCode, Strip
from samediff.backends.cpu.kernels.gemm.microkernel import TILE_M, lanes_of, panel_width
from samediff.backends.cpu.kernels.gemm.offsets import Offsets, fill_offsets, offset_table
from samediff.backends.cpu.kernels.gemm.product import Routine
from samediff.backends.llvm.builder import Int, Variable
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import cost
from samediff.compiler.loop_ir.steps import MatmulKernel, store_expressions
from samediff.core.cpus import CACHE_LINE
from samediff.core.dtypes import FLOAT32
from samediff.shapes import sizes

_MAX_K, _MAX_B_BYTES = 192, 1 << 18
# The last tile is computed whole, which so many rows make up for.
_MIN_ROWS = 128
_MAX_UNROLL = 4
_TILES_PER_TABLE = 16


def _tile_shape(columns: int, target: Target) -> tuple[int, int] | None:
    """The rows and columns of a tile, if such tiles cover the columns exactly."""
    lanes, panel = lanes_of(FLOAT32, target), panel_width(FLOAT32, target)
    if columns % panel == 0:
        return TILE_M, panel
    if columns % lanes or columns > panel + lanes:
        return None
    # Beside the sums, the registers hold a row of B and a splat of A.
    return min((target.vector_registers - 1) // (columns // lanes) - 1, 8), columns


def suits_direct_product(kernel: MatmulKernel, target: Target) -> bool:
    depth, columns = sizes.product(axis.size for axis in kernel.a_k_axes), kernel.columns.size
    is_plain = kernel.a.buffer.dtype == kernel.b.buffer.dtype == kernel.product.dtype == FLOAT32
    if not (is_plain and kernel.is_packed and len(kernel.rows) == 1 and not kernel.batch):
        return False
    if not (
        isinstance(depth, int) and isinstance(columns, int) and columns and 1 < depth <= _MAX_K
    ):
        return False
    rows = kernel.rows[0].size
    return (
        sizes.evaluate(rows, dict.fromkeys(sizes.symbols_in(rows), 1)) >= _MIN_ROWS
        and depth * columns * FLOAT32.itemsize <= _MAX_B_BYTES
        and _tile_shape(columns, target) is not None
        and cost(store_expressions(kernel.stores)) <= MAX_REPEATED_COST
    )


class DirectProduct:
    """A unit of work is the rows of one tile, across all the columns."""

    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.vec = Vectors(self.code, lanes_of(FLOAT32, context.target))
        self.k_sizes = [sizes.evaluate(axis.size, {}) for axis in kernel.a_k_axes]
        self.m = context.size(kernel.rows[0].size)
        self.n, self.k = sizes.evaluate(kernel.columns.size, {}), math.prod(self.k_sizes)
        shape = _tile_shape(self.n, context.target)
        assert shape is not None
        self.height, self.width = shape

    @classmethod
    def routines_of(cls, kernel: MatmulKernel, target: Target) -> list[Routine]:
        return [Offsets(target)]

    def estimate(self) -> tuple[Int, Int]:
        return self.m.ceil_div(self.height), self.m * (self.n * (self.k + 8))

    def run(self) -> None:
        code, kernel, point = self.code, self.kernel, Point(self.context, {})
        start, stop = self.context.task_range(self.m.ceil_div(self.height))
        end, step = (stop * self.height).minimum(self.m), _TILES_PER_TABLE * self.height
        table = offset_table(self.context, step)
        a, b = point.address(kernel.a), point.address(kernel.b)
        with code.range(start * self.height, end, step) as top:
            count = (end - top).minimum(step)
            fill_offsets(self.context, table, kernel.a.index, kernel.a_m_axes, (top, top + count))
            with code.range(0, count, self.height) as first:
                # A tile that overhangs the last row reads that row again.
                numbers = [(first + i).minimum(count - 1) for i in range(self.height)]
                rows = [code.at("float", a, code.word(table, number)) for number in numbers]
                with code.range(0, self.n, self.width) as column:
                    sums = self._sums(rows, code.at("float", b, column * self.k))
                    for i, totals in enumerate(sums):
                        with code.when(first + i < count):
                            self._epilogue(top + first + i, column, totals)

    def _sums(self, rows: list[str], b: str) -> list[list[Variable]]:
        """The tile for these rows of A, and the panels that start at b."""
        code, vec, kernel = self.code, self.vec, self.kernel
        starts, panel = range(0, self.width, vec.lanes), panel_width(FLOAT32, self.context.target)
        sums = [[code.variable(vec.type(FLOAT32), "zeroinitializer") for _ in starts] for _ in rows]
        strides = [self.context.size(kernel.a.index.stride(x.number)) for x in kernel.a_k_axes]
        unroll = max(n for n in range(1, _MAX_UNROLL + 1) if self.k_sizes[-1] % n == 0)

        def b_vector(k: Int, at: int) -> str:
            left = at // panel * panel
            offset = k * min(panel, self.width - left) + (left * self.k + at - left)
            return vec.load(code.at("float", b, offset), FLOAT32)

        with ExitStack() as loops:
            k = offset = code.int(0)
            for axis, (size, stride) in enumerate(zip(self.k_sizes, strides, strict=True), 1):
                at = loops.enter_context(code.range(0, size, unroll if axis == len(strides) else 1))
                k, offset = k * size + at, offset + at * stride
            for i in range(unroll):
                factors = [b_vector(k + i, at) for at in starts]
                for row, totals in zip(rows, sums, strict=True):
                    address = code.at("float", row, offset + strides[-1] * i)
                    a = vec.splat(code.let(f"load float, ptr {address}"), "float")
                    for total, factor in zip(totals, factors, strict=True):
                        total.set(vec.multiply_add(FLOAT32, a, factor, total.get()))
        return sums

    def _epilogue(self, row: Int, column: Int, totals: list[Variable]) -> None:
        kernel, lanes = self.kernel, self.vec.lanes
        point = Point(self.context, {}).moved(kernel.rows, [row])
        for number, total in enumerate(totals):
            start, known = column + number * lanes, {kernel.product: total.get()}
            if number * lanes * FLOAT32.itemsize % CACHE_LINE == 0:
                below = point.moved([*kernel.rows, kernel.columns], [row + self.height, start])
                self._prefetch_results(below)
            Strip(point, kernel.columns.number, start, lanes, None, known).run(kernel.stores)

    def _prefetch_results(self, point: Point) -> None:
        """Where the next tile stores. The results are often too large for the L2 cache."""
        for store in self.kernel.stores:
            self.code.prefetch(point.address(store.access))
