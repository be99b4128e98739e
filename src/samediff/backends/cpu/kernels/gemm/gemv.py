"""Products of a few rows with a matrix that is read where it lies, since packing would not pay.

The operands are addressed as in `tiles` and `panels`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.microkernel import lanes_of
from samediff.backends.cpu.kernels.gemm.panels import Order
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.dtypes import DType

THIN_ROWS = 4
# The most columns and depth of one call. Both ways of summing keep their chains far shorter.
THIN_COLUMNS = THIN_DEPTH = 2048
# How many rows, or columns, of b are read side by side.
_STREAMS = 8


@dataclass(frozen=True)
class ThinProduct:
    """c = a @ b, or c += a @ b. Rows of c are padded to whole vectors."""

    dtype: DType
    order: Order
    target: Target

    @property
    def name(self) -> str:
        return f"samediff_thin_{self.dtype.name}_{self.order}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, ptr %b_offsets, i64 %column_stride, i64 %columns",
        )
        writer = _Writer(code, self.dtype, lanes_of(self.dtype, self.target))
        (writer.dot_products if self.order == "depth" else writer.sums_of_rows)()
        return module


class _Writer:
    def __init__(self, code: Code, dtype: DType, lanes: int) -> None:
        self.code, self.dtype, self.kind = code, dtype, scalar_type(dtype)
        self.wide, self.single = Vectors(code, lanes), Vectors(code, 1)
        self.rows, self.columns, self.depth = map(code.int, ("%rows", "%columns", "%depth"))

    def sums_of_rows(self) -> None:
        code, wide, dtype = self.code, self.wide, self.dtype
        scratch = code.stack(self.kind, THIN_ROWS * THIN_COLUMNS)

        def total(row: Int, column: Int) -> str:
            return code.at(self.kind, scratch, row * THIN_COLUMNS + column)

        def add_rows(k: Int, count: int) -> None:
            b_rows = [
                code.at(self.kind, "%b", code.word("%b_offsets", k + i)) for i in range(count)
            ]
            with code.range(0, self.rows) as row:
                factors = [wide.splat(self._a(row, k + i), self.kind) for i in range(count)]
                for column, mask in wide.strips(self.columns):
                    part = "zeroinitializer"
                    for factor, b_row in zip(factors, b_rows, strict=True):
                        b = wide.load(code.at(self.kind, b_row, column), dtype, mask)
                        part = wide.multiply_add(dtype, factor, b, part)
                    self._add_to(wide, total(row, column), part, "true")

        with code.range(0, self.rows) as row, code.range(0, self.columns, wide.lanes) as column:
            wide.store("zeroinitializer", total(row, column), dtype)
        whole = self.depth // _STREAMS * _STREAMS
        with code.range(0, whole, _STREAMS) as k:
            add_rows(k, _STREAMS)
        with code.range(whole, self.depth) as k:
            add_rows(k, 1)
        with code.range(0, self.rows) as row, code.range(0, self.columns, wide.lanes) as column:
            part = wide.load(total(row, column), dtype)
            self._add_to(wide, self._c(row, column), part, "%adds")

    def dot_products(self) -> None:
        code, wide, dtype = self.code, self.wide, self.dtype
        scratch = code.stack(self.kind, THIN_ROWS * THIN_DEPTH)
        with code.range(0, self.rows) as row, code.range(0, self.depth) as k:
            place = code.at(self.kind, scratch, row * THIN_DEPTH + k)
            self.single.store(self._a(row, k), place, dtype)
        top, count = code.at(self.kind, "%b", code.word("%b_offsets", 0)), min(_STREAMS, wide.lanes)
        with code.range(0, self.columns, count) as first, code.range(0, self.rows) as row:
            picks = [(first + j).minimum(self.columns - 1) for j in range(count)]
            sources = [code.at(self.kind, top, j * code.int("%column_stride")) for j in picks]
            sums = [code.variable(wide.type(dtype), "zeroinitializer") for _ in sources]
            for k, mask in wide.strips(self.depth):
                a = wide.load(code.at(self.kind, scratch, row * THIN_DEPTH + k), dtype, mask)
                for source, total in zip(sources, sums, strict=True):
                    b = wide.load(code.at(self.kind, source, k), dtype, mask)
                    total.set(wide.multiply_add(dtype, a, b, total.get()))
            part = self._lane_sums([total.get() for total in sums])
            self._add_to(Vectors(code, count), self._c(row, first), part, "%adds")

    def _lane_sums(self, vectors: list[str]) -> str:
        """One vector of the sum of each. Adding neighbouring lanes halves their number."""
        count, wide = len(vectors), self.wide
        while len(vectors) > 1 or wide.lanes > count:
            kind = wide.type(self.dtype)
            if len(vectors) == 1:
                vectors, wide = [*vectors, "poison"], Vectors(self.code, wide.lanes // 2)
            add = functools.partial(wide.operation, "add", self.dtype)
            vectors = [
                add(*(wide.shuffle(kind, a, b, range(odd, 2 * wide.lanes, 2)) for odd in (0, 1)))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    def _a(self, row: Int, k: Int) -> str:
        offset = self.code.word("%row_offsets", row) + self.code.word("%depth_offsets", k)
        return self.single.load(self.code.at(self.kind, "%a", offset), self.dtype)

    def _c(self, row: Int, column: Int) -> str:
        return self.code.at(self.kind, "%c", row * self.code.int("%c_row") + column)

    def _add_to(self, wide: Vectors, place: str, part: str, adds: str) -> None:
        total = self.code.variable(wide.type(self.dtype), part)
        with self.code.when(adds):
            total.set(wide.operation("add", self.dtype, wide.load(place, self.dtype), part))
        wide.store(total.get(), place, self.dtype)
