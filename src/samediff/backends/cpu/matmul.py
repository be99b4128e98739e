"""Code for matmul kernels.

A unit of work is a block of the result. It is accumulated on the stack, a slice of the depth at a
time, and then passes through the fused elementwise work on its way to memory.
"""

from __future__ import annotations

from samediff.backends.cpu.assembly import Int, Module, product
from samediff.backends.cpu.elements import KernelCode, Point, Strip, define_kernel, vector_loop
from samediff.backends.cpu.signature import Signature
from samediff.backends.cpu.target import Target
from samediff.backends.cpu.tiles import Tile, choose_tile
from samediff.backends.cpu.vectors import scalar_type
from samediff.compiler.kernels import MatmulKernel

# A multiple of every tile's height.
_BLOCK_ROWS = 144
_BLOCK_COLUMNS = 64
# Keeps a slice of a panel in the second-level cache, and the running sums short.
_BLOCK_DEPTH = 512


def tile_of(kernel: MatmulKernel, target: Target) -> Tile:
    return choose_tile(kernel.product.dtype, kernel.columns.size, target)


def matmul_module(name: str, kernel: MatmulKernel, signature: Signature, target: Target) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        measure=lambda context: _Blocks(kernel, context).measure(),
        task=lambda context: _Blocks(kernel, context).run(),
    )


class _Blocks:
    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.tile = tile_of(kernel, context.target)
        self.kind = scalar_type(self.tile.dtype)
        self.rows, self.columns, self.depth = (
            context.size(axis.size) for axis in (kernel.rows, kernel.columns, kernel.depth)
        )
        self.batch = [context.size(axis.size) for axis in kernel.batch]
        self.width = max(_BLOCK_COLUMNS // self.tile.width, 1) * self.tile.width
        self.height = _even_step(self.rows, _BLOCK_ROWS, self.tile.rows)
        self.extents = [
            *self.batch,
            self.rows.ceil_div(self.height),
            self.columns.ceil_div(self.width),
        ]

    def measure(self) -> tuple[Int, Int]:
        work = product(self.code, [*self.batch, self.rows, self.columns, self.depth + 8])
        return product(self.code, self.extents), work

    def run(self) -> None:
        code = self.code
        block = code.stack(self.kind, _BLOCK_ROWS * self.width)
        with code.grid(self.extents, *self.context.share(product(code, self.extents))) as position:
            point = Point(self.context, {}).moved(self.kernel.batch, position[:-2])
            top, left = position[-2] * self.height, position[-1] * self.width
            rows = top, (top + self.height).minimum(self.rows)
            columns = left, (left + self.width).minimum(self.columns)
            self._multiply(point, block, rows, columns)
            self._finish(point, block, rows, columns)

    def _multiply(
        self, point: Point, block: str, rows: tuple[Int, Int], columns: tuple[Int, Int]
    ) -> None:
        code, kernel, tile = self.code, self.kernel, self.tile
        strides = [
            self.context.size(kernel.a.index.stride(x.number)) for x in (kernel.rows, kernel.depth)
        ]
        step = _even_step(self.depth, _BLOCK_DEPTH, 1)
        # Even an empty depth takes one pass, which writes the zeros.
        with (
            code.range(0, self.depth.maximum(1), step) as k,
            code.range(*columns, tile.width) as column,
        ):
            code.call(
                "void",
                tile.name,
                ("ptr", point.moved([kernel.rows, kernel.depth], [rows[0], k]).address(kernel.a)),
                *(("i64", stride) for stride in strides),
                (
                    "ptr",
                    point.moved([], []).address(kernel.b, column * self.depth + k * tile.width),
                ),
                ("ptr", code.at(self.kind, block, column - columns[0])),
                ("i64", self.width),
                ("i64", rows[1] - rows[0]),
                ("i64", (self.depth - k).minimum(step)),
                ("i1", k > 0),
            )

    def _finish(
        self, point: Point, block: str, rows: tuple[Int, Int], columns: tuple[Int, Int]
    ) -> None:
        code, kernel = self.code, self.kernel
        with code.range(*rows) as row:
            start = (row - rows[0]) * self.width - columns[0]

            def body(strip: Strip) -> None:
                address = code.at(self.kind, block, start + strip.start)
                strip.known[kernel.product] = strip.load(address, self.tile.dtype)
                strip.run(kernel.stores)

            at_row = point.moved([kernel.rows], [row])
            vector_loop(
                at_row,
                kernel.columns,
                columns,
                self.tile.lanes,
                body,
                kernel.stores,
                supplied=[kernel.product],
            )


def _even_step(length: Int, most: int, multiple: int) -> Int:
    """The positive multiple of `multiple` that cuts a length into the fewest even parts."""
    length = length.maximum(1)
    return length.ceil_div(length.ceil_div(most)).ceil_div(multiple) * multiple
