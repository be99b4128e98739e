"""The product of a block, for a B in interleaved blocks and an A that may be rounded to int16."""

from __future__ import annotations

from samediff.backends.cpu.kernels.gemm.blocks.factors import Pairs, RowPreparer, SliceRounder
from samediff.backends.cpu.kernels.gemm.blocks.pairs import PairMicrokernel, PairUnpacker, offset_of
from samediff.backends.cpu.kernels.gemm.blocks.product import (
    PANEL_K,
    TRANSPOSED_K,
    TRANSPOSED_STRIDE,
    BlockProduct,
    BlockRoutines,
)
from samediff.backends.cpu.kernels.gemm.offsets import Span
from samediff.backends.cpu.kernels.gemm.product import Routine
from samediff.backends.llvm.builder import Int
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.steps import MatmulKernel
from samediff.core.dtypes import FLOAT32
from samediff.primitives.blocks.interleaving import PANEL_ROWS

# A slice of a row's factors, and then the sums of its runs, which have 16 values or more.
_PREPARED_ROW = PANEL_K + PANEL_K // 16


class _Routines(BlockRoutines):
    rounds_rows = True

    def __init__(self, kernel: MatmulKernel, target: Target) -> None:
        super().__init__(kernel, target)
        run, self.unpacker = self.planes.runs[0], PairUnpacker(self.planes, self.width)
        length, has_offsets = len(run.codes), offset_of(run) is not None
        self.preparer: Routine = RowPreparer(self.planes, Pairs(target), has_offsets)
        if self.matrix.is_transposed:
            # A sum across blocks meets many scales, so the weights are rounded too.
            length, has_offsets, self.preparer = TRANSPOSED_K, False, SliceRounder(TRANSPOSED_K)
        self.pairs = PairMicrokernel(length, has_offsets, target.lanes, self.width, _PREPARED_ROW)

    def for_tiles(self) -> list[Routine]:
        return [
            self.preparer,
            self.decoder if self.matrix.is_transposed else self.unpacker,
            self.pairs,
        ]


class RoundedBlockProduct(BlockProduct):
    routines_class = _Routines
    routines: _Routines

    def _prepare(self) -> None:
        self.factors = self.code.stack("float", self.blocking.max_rows * _PREPARED_ROW)
        self.panel = self.code.stack("i32", PANEL_K * self.routines.width)

    def _multiply_panels(self, point: Point, height: Int, columns: Span) -> None:
        code, width = self.code, self.routines.width
        ahead = self.matrix.blocks * width // PANEL_ROWS
        self._clear(height)
        for span in self._slices(PANEL_K):
            self._round_rows(point, height, span)
            with code.range(*columns, width) as column:
                with code.range(0, width, PANEL_ROWS) as lane:
                    out = "ptr", code.at("i32", self.panel, lane)
                    self._call(self.routines.unpacker, point, column + lane, span, ahead, out)
                self._add_pairs(height, span, column - columns[0])

    def _multiply_transposed(self, point: Point, height: Int, columns: Span) -> None:
        code, width = self.code, self.routines.width
        rounded, offsets = code.stack("float", width * _PREPARED_ROW), self._ramp(1)
        self._clear(height)
        for span, decoded in self._decoded_slices(point, columns):
            self._round_rows(point, height, span)
            with code.range(0, columns[1] - columns[0], width) as column:
                count = (columns[1] - columns[0] - column).minimum(width)
                with code.range(0, count) as lane:
                    weights = code.at("float", decoded, (column + lane) * TRANSPOSED_STRIDE)
                    self._round(weights, span, rounded, lane)
                # The pairs, and then their step, which is the panel's scale.
                self._pack(
                    rounded, offsets, _PREPARED_ROW, count, TRANSPOSED_K // 2 + 1, self.panel
                )
                self._add_pairs(height, span, column)

    def _clear(self, height: Int) -> None:
        code, width = self.code, self.routines.width
        with code.range(0, height * self.block_n, width) as at:
            Vectors(code, width).store("zeroinitializer", code.at("float", self.block, at), FLOAT32)

    def _round_rows(self, point: Point, height: Int, span: Span) -> None:
        with self.code.range(0, height) as row:
            a = point.address(self.kernel.a, self.code.word(self.row_offsets, row) + span[0])
            self._round(a, span, self.factors, row)

    def _round(self, numbers: str, span: Span, prepared: str, row: Int) -> None:
        code, depth, length = self.code, span[1] - span[0], self.routines.pairs.length
        code.call(
            "void",
            self.routines.preparer.name,
            ("ptr", numbers),
            *(("i64", x) for x in (depth, depth.ceil_div(length) * length)),
            *(("ptr", code.at("float", prepared, row * _PREPARED_ROW + x)) for x in (0, PANEL_K)),
        )

    def _add_pairs(self, height: Int, span: Span, column: Int) -> None:
        code, microkernel = self.code, self.routines.pairs
        code.call(
            "void",
            microkernel.name,
            *(("ptr", code.at("float", self.factors, x)) for x in (0, PANEL_K)),
            *(("i64", x) for x in (height, (span[1] - span[0]).ceil_div(microkernel.length))),
            *(("ptr", x) for x in (self.panel, code.at("float", self.block, column))),
            ("i64", self.block_n),
        )
