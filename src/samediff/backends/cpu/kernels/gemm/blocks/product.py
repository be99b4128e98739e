"""The product of a block, for a B in interleaved blocks.

A few rows are multiplied one by one, straight from the codes. For more, a slice of one panel at a
time is decoded into the L1 cache, for the float microkernel.
"""

from __future__ import annotations

from collections.abc import Iterator

from samediff.backends.cpu.kernels.elements import KernelCode
from samediff.backends.cpu.kernels.gemm.blocking import Blocking
from samediff.backends.cpu.kernels.gemm.blocks.decoding import PLANES, Decoder, Planes
from samediff.backends.cpu.kernels.gemm.blocks.factors import RowPreparer, form_for_rows
from samediff.backends.cpu.kernels.gemm.blocks.rows import RowProduct
from samediff.backends.cpu.kernels.gemm.microkernel import TILE_M, Microkernel, panel_width
from samediff.backends.cpu.kernels.gemm.offsets import Offsets, Span, fill_table, offset_table
from samediff.backends.cpu.kernels.gemm.panels import Packer
from samediff.backends.cpu.kernels.gemm.product import Product, Routine
from samediff.backends.llvm.builder import Int, IntLike
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.steps import MatmulKernel
from samediff.core.dtypes import FLOAT32
from samediff.primitives.blocks.interleaving import MAX_BLOCK_LENGTH, PANEL_ROWS
from samediff.shapes import sizes

# With more rows, decoding once is cheaper.
_FEW_ROWS = 3
# The slices of K: for one row, for a decoded panel, and for a transposed matrix.
_ROW_K, PANEL_K, TRANSPOSED_K = 4096, MAX_BLOCK_LENGTH, 8 * PANEL_ROWS
# Not a power of two, whose stores would evict one another.
TRANSPOSED_STRIDE = TRANSPOSED_K + PANEL_ROWS
_PREFETCHED_BYTES = 4096


class BlockRoutines:
    rounds_rows = False

    def __init__(self, kernel: MatmulKernel, target: Target) -> None:
        assert kernel.blocks is not None
        self.matrix, is_transposed = kernel.blocks, kernel.blocks.is_transposed
        self.planes = Planes(
            self.matrix.format, tuple(x.buffer.dtype for x in kernel.planes), target
        )
        self.width = max(panel_width(FLOAT32, target), PANEL_ROWS)
        fewest, most = sizes.bounds(sizes.product(axis.size for axis in kernel.rows))
        self.has_rows = fewest <= _FEW_ROWS and not is_transposed
        self.has_tiles = most > _FEW_ROWS or is_transposed
        unit = max(self.width, self.matrix.format.length * is_transposed)
        self.blocking = Blocking(
            4,
            unit,
            False,
            False,
            self.has_rows,
            0,
            TILE_M if self.rounds_rows else 2,
            self.rounds_rows,
        )
        form = form_for_rows(self.planes, self.matrix.rounds)
        self.for_rows = RowPreparer(self.planes, form), RowProduct(self.planes, form)
        self.decoder = Decoder(self.planes, TRANSPOSED_STRIDE if is_transposed else self.width)
        self.packer = Packer(FLOAT32, "depth", target)
        row_bytes = 4 * panel_width(FLOAT32, target)
        self.microkernel = Microkernel(
            FLOAT32, FLOAT32, target.lanes, self.width, row_bytes, True, target
        )

    def for_tiles(self) -> list[Routine]:
        return [self.decoder, self.microkernel]


class BlockProduct(Product):
    routines_class = BlockRoutines

    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.routines = self.routines_class(kernel, context.target)
        super().__init__(kernel, context, self.routines.blocking)
        self.matrix, self.length = self.routines.matrix, self.routines.matrix.format.length

    @classmethod
    def routines_of(cls, kernel: MatmulKernel, target: Target) -> list[Routine]:
        x = cls.routines_class(kernel, target)
        found: list[Routine] = [Offsets(target), x.blocking]
        found += x.for_rows if x.has_rows else []
        found += x.for_tiles() if x.has_tiles else []
        return found + [x.packer] * x.matrix.is_transposed

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        code, height = self.code, rows[1] - rows[0]
        if self.matrix.is_transposed:
            self._multiply_transposed(point, height, columns)
            return
        if self.routines.has_rows:
            with code.when(self.m < _FEW_ROWS + 1):
                self._multiply_rows(point, height, columns)
        if self.routines.has_tiles:
            with code.when(self.m > _FEW_ROWS):
                self._multiply_panels(point, height, columns)

    def _call(
        self,
        routine: Routine,
        point: Point,
        row: Int,
        span: Span,
        ahead: int,
        *rest: tuple[str, object],
    ) -> None:
        """Call a routine for the panel of this row of the matrix, and this span of its columns."""
        code, panel = self.code, row.minimum(self.matrix.rows - 1) // PANEL_ROWS
        block = panel * self.matrix.blocks + span[0] // self.length
        pairs = zip(
            (self.kernel.b, *self.kernel.planes), self.routines.planes.block_bytes, strict=True
        )
        planes = [code.at("i8", point.address(x), block * size) for x, size in pairs]
        planes += ["null"] * (len(PLANES) - len(planes))
        counts = ("i64", (span[1] - span[0]).ceil_div(self.length)), ("i64", ahead)
        code.call("void", routine.name, *(("ptr", x) for x in planes), *counts, *rest)

    def _slices(self, longest: int) -> Iterator[Span]:
        with self.code.range(0, self.k, longest) as k:
            self._poll(k)
            yield k, (k + longest).minimum(self.k)

    def _multiply_rows(self, point: Point, height: Int, columns: Span) -> None:
        code, planes, (preparer, product) = self.code, self.routines.planes, self.routines.for_rows
        sums = _ROW_K // len(planes.runs[0].codes)
        scratch = code.stack("float", _FEW_ROWS * (_ROW_K + sums))
        ahead = -(-_PREFETCHED_BYTES // planes.block_bytes[0])

        def prepared(row: Int) -> list[tuple[str, object]]:
            starts = (row * (_ROW_K + sums) + at for at in (0, _ROW_K))
            return [("ptr", code.at("float", scratch, start)) for start in starts]

        for span in self._slices(_ROW_K):
            with code.range(0, height) as row:
                a = point.address(self.kernel.a, code.word(self.row_offsets, row) + span[0])
                depth = span[1] - span[0]
                lengths = ("i64", depth), ("i64", depth.ceil_div(self.length) * self.length)
                code.call("void", preparer.name, ("ptr", a), *lengths, *prepared(row))
            with code.range(*columns, PANEL_ROWS) as column, code.range(0, height) as row:
                c = code.at("float", self.block, row * self.block_n + column - columns[0])
                rest = *prepared(row), ("ptr", c), ("i1", span[0] > 0)
                self._call(product, point, column, span, ahead, *rest)

    def _multiply_panels(self, point: Point, height: Int, columns: Span) -> None:
        code, width = self.code, self.routines.width
        panel, offsets = code.stack("float", PANEL_K * width), self._ramp(PANEL_K)
        ahead = self.matrix.blocks * width // PANEL_ROWS
        for span in self._slices(PANEL_K):
            with code.range(*columns, width) as column:
                with code.range(0, width, PANEL_ROWS) as lane:
                    out = "ptr", code.at("float", panel, lane)
                    self._call(self.routines.decoder, point, column + lane, span, ahead, out)
                self._add_tiles(point, height, span, offsets, panel, column - columns[0])

    def _multiply_transposed(self, point: Point, height: Int, columns: Span) -> None:
        code, width = self.code, self.routines.width
        panel, offsets = code.stack("float", TRANSPOSED_K * width), self._ramp(TRANSPOSED_K)
        for span, decoded in self._decoded_slices(point, columns):
            with code.range(0, columns[1] - columns[0], width) as column:
                count = (columns[1] - columns[0] - column).minimum(width)
                source = code.at("float", decoded, column * TRANSPOSED_STRIDE)
                self._pack(source, offsets, TRANSPOSED_STRIDE, count, span[1] - span[0], panel)
                self._add_tiles(point, height, span, offsets, panel, column)

    def _decoded_slices(self, point: Point, columns: Span) -> Iterator[tuple[Span, str]]:
        """Each slice of the matrix's rows, and their values, with a column after the other."""
        code = self.code
        decoded = code.stack("float", self.blocking.max_columns * TRANSPOSED_STRIDE)
        for span in self._slices(TRANSPOSED_K):
            with code.range(*span, PANEL_ROWS) as row:
                out = "ptr", code.at("float", decoded, row - span[0])
                self._call(self.routines.decoder, point, row, columns, self.matrix.blocks, out)
            yield span, decoded

    def _pack(
        self, source: str, offsets: str, stride: int, count: Int, depth: IntLike, panel: str
    ) -> None:
        self.code.call(
            "void",
            self.routines.packer.name,
            *(("ptr", x) for x in (source, offsets)),
            *(("i64", x) for x in (stride, count, depth)),
            *(("ptr", panel), ("i64", self.routines.width)),
        )

    def _ramp(self, count: int) -> str:
        table = offset_table(self.context, count)
        fill_table(self.code, table, [(count, 1)], (0, count))
        return table

    def _add_tiles(
        self, point: Point, height: Int, span: Span, offsets: str, panel: str, column: Int
    ) -> None:
        self.code.call(
            "void",
            self.routines.microkernel.name,
            *(
                ("ptr", x)
                for x in (point.address(self.kernel.a, span[0]), self.row_offsets, offsets)
            ),
            *(("i64", x) for x in (height, span[1] - span[0])),
            ("ptr", self.code.at("float", self.block, column)),
            *(("i64", self.block_n), ("i1", span[0] > 0), ("ptr", panel), ("i1", "false")),
            *[("i64", 0)] * 4,
        )
