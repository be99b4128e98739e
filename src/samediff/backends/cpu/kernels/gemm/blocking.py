"""Cache blocking: the shape of the blocks into which a matmul's result is divided."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.gemv import GEMV_M, GEMV_N
from samediff.backends.cpu.kernels.gemm.microkernel import TILE_M
from samediff.backends.llvm.builder import Code, Int, Module, product

# The longest slice of K, which keeps the chains of additions short.
BLOCK_K = 512
# A block's maximum rows, and bytes per row. A tall block amortises packing, while a wide one lets
# the epilogue stream through memory.
_TALL_BLOCK, _WIDE_BLOCK = (24 * TILE_M, 1024), (4 * TILE_M, 4096)
# Up to this size, every thread can keep all of a packed B in its own cache.
_SMALL_B_BYTES = 1 << 19
# Up to this size, B is cheap to read again, so a block is made low enough for the L1 cache.
TINY_B_BYTES, _L1_BLOCK_BYTES = 1 << 16, 1 << 14
# The work on this many rows hides the time that it takes to prefetch all of B.
_ROWS_THAT_HIDE_B = 8 * TILE_M
# With this many blocks per thread, the threads finish close together.
_BLOCKS_PER_THREAD = 8
# Up to this many multiply-adds, one thread does the work.
_MAX_UNDIVIDED_WORK = 1 << 14


@dataclass(frozen=True)
class Blocking:
    """The routine that chooses a block's shape, which never affects the result."""

    itemsize: int
    panel: int
    is_b_packed: bool
    # Whether the epilogue is bound by memory.
    is_wide: bool
    has_gemv: bool
    # If each block transposes its part of A, the rows that it does at once. Otherwise 0.
    transposed_rows: int
    # A block's height is a multiple of this, where it can be.
    height_unit: int = 2
    # Whether each block rounds its rows of A, which the blocks beside it would do again.
    rounds_rows: bool = False

    @property
    def name(self) -> str:
        return "samediff_blocking_" + "_".join(str(int(x)) for x in vars(self).values())

    @property
    def max_rows(self) -> int:
        return (_WIDE_BLOCK if self.is_wide else _TALL_BLOCK)[0]

    @property
    def max_columns(self) -> int:
        row_bytes = (_WIDE_BLOCK if self.is_wide else _TALL_BLOCK)[1]
        return max(row_bytes // max(self.itemsize, 4), self.panel)

    def shape(self, code: Code, threads: Int, batch: Int, m: Int, n: Int, k: Int) -> list[Int]:
        """Emit the choice of a block's rows and columns. A small product needs no call."""
        shape, counts = code.stack("i64", 2), [x.maximum(1) for x in (batch, m, n, k)]
        width = counts[2].ceil_div(self.panel) * self.panel
        sides = [
            code.variable("i64", x)
            for x in (counts[1].minimum(self.max_rows), width.minimum(self.max_columns))
        ]
        with code.when(product(code, counts) > _MAX_UNDIVIDED_WORK):
            code.call("void", self.name, ("ptr", shape), *(("i64", x) for x in (threads, *counts)))
            for number, side in enumerate(sides):
                side.set(code.word(shape, number))
        return [code.int(side.get()) for side in sides]

    def module(self) -> Module:
        module, names = Module(), ("%threads", "%batch", "%m", "%n", "%k")
        code = module.function(self.name, ", i64 ".join(["ptr %shape", *names]))
        threads, batch, m, n, k = map(code.int, names)
        m_blocks = self._row_blocks(code, threads, batch, m, n, k)
        unit = self.transposed_rows or self.height_unit
        height = (m.ceil_div(m_blocks * unit) * unit).minimum(self.max_rows)
        code.set_word("%shape", 0, height.maximum(2 * TILE_M))
        # Blocks side by side would each transpose the same rows.
        per_thread = _BLOCKS_PER_THREAD // (2 if self.transposed_rows else 1)
        wanted = code.choose(threads > 1, threads * per_thread, 1).ceil_div(batch * m_blocks)
        width = (n.ceil_div(self.panel) // wanted).maximum(1) * self.panel
        if self.rounds_rows:
            # As few blocks across as give each thread the same number.
            fewest = n.ceil_div(self.max_columns)
            across = (batch * m_blocks * fewest).ceil_div(threads) * threads
            width = n.ceil_div(across.ceil_div(batch * m_blocks) * self.panel) * self.panel
        code.set_word("%shape", 1, width.minimum(self.max_columns))
        if self.has_gemv:
            with code.when(m < GEMV_M + 1):
                pieces = code.choose(batch > 1, 1, n.ceil_div(threads * GEMV_N) * threads)
                width = n.ceil_div(pieces * self.panel) * self.panel
                code.set_word("%shape", 1, width.minimum(GEMV_N))
        return module

    def _row_blocks(self, code: Code, threads: Int, batch: Int, m: Int, n: Int, k: Int) -> Int:
        fewest = m.ceil_div(self.max_rows)
        even = ((batch * fewest).ceil_div(threads) * threads).ceil_div(batch)
        units = batch * fewest * n.ceil_div(self.panel)
        count = code.variable("i64", fewest)
        with code.when(units < threads * _BLOCKS_PER_THREAD), code.when((units % threads) > 0):
            count.set(even)
        if not self.is_b_packed:
            return code.int(count.get())
        # A thread that has rows of its own finds them in its cache in the next kernel.
        b_bytes = k * n * self.itemsize
        for is_worth_it in (b_bytes < _SMALL_B_BYTES, m > even * _ROWS_THAT_HIDE_B):
            count.set(code.choose(is_worth_it, even, code.int(count.get())))
        with code.when(b_bytes < TINY_B_BYTES + 1):
            row_bytes = n.minimum(self.max_columns) * max(self.itemsize, 2)
            tiles = (code.int(_L1_BLOCK_BYTES // TILE_M) // row_bytes).maximum(4)
            count.set(m.ceil_div(tiles * TILE_M).maximum(code.int(count.get())))
        return code.int(count.get())
