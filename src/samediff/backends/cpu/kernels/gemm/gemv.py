"""GEMV: a matmul with so few rows (M) that packing B would not pay, so B is read in place.

A narrow B is packed already. It is then read as one stream, since memory bounds the speed.

A is addressed as in `microkernel`, and B as in `panels`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.microkernel import lanes_of, panel_width
from samediff.backends.cpu.kernels.gemm.panels import ContiguousAxis
from samediff.backends.cpu.kernels.gemm.widening import load_as_float
from samediff.backends.llvm.builder import Code, Int, Module, Variable
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.cpus import CACHE_LINE
from samediff.core.dtypes import DType

GEMV_M = 4
# The largest N and K of one call. Both methods keep their chains of additions far shorter.
GEMV_N = GEMV_K = 2048
# How many rows, or columns, of B are read side by side.
_UNROLL = 8
# For a packed B: the chains of additions that hide their latency, and how far ahead it is fetched.
_CHAINS, _PREFETCHED_BYTES = 4, 2048


@dataclass(frozen=True)
class Gemv:
    """c = a @ b, or c += a @ b. Rows of c are padded to whole vectors."""

    dtype: DType
    # B's own. If it is narrower, B is in whole panels, `column_stride` deep, and `b` is at its row.
    stored: DType
    contiguous: ContiguousAxis | None
    target: Target

    @property
    def name(self) -> str:
        return f"samediff_thin_{self.dtype.name}_{self.contiguous or self.stored.name}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, ptr %b_offsets, i64 %column_stride, i64 %columns",
        )
        emitter = _GemvEmitter(code, self.dtype, lanes_of(self.dtype, self.target))
        if self.contiguous is None:
            emitter.panels(self.stored, self.target)
        else:
            (emitter.dot_products if self.contiguous == "depth" else emitter.sums_of_rows)()
        return module


class _GemvEmitter:
    def __init__(self, code: Code, dtype: DType, lanes: int) -> None:
        self.code, self.dtype, self.kind = code, dtype, scalar_type(dtype)
        self.vec, self.scalars = Vectors(code, lanes), Vectors(code, 1)
        self.m, self.n, self.k = map(code.int, ("%rows", "%columns", "%depth"))

    def sums_of_rows(self) -> None:
        """Accumulate scaled rows of B, for a B that is contiguous along N."""
        code, vec, dtype = self.code, self.vec, self.dtype
        scratch = code.stack(self.kind, GEMV_M * GEMV_N)

        def total(row: Int, column: Int) -> str:
            return code.at(self.kind, scratch, row * GEMV_N + column)

        def add_rows(k: Int, count: int) -> None:
            b_rows = [
                code.at(self.kind, "%b", code.word("%b_offsets", k + i)) for i in range(count)
            ]
            with code.range(0, self.m) as row:
                factors = [vec.splat(self._a(row, k + i), self.kind) for i in range(count)]
                for column, mask in vec.strips(self.n):
                    part = "zeroinitializer"
                    for factor, b_row in zip(factors, b_rows, strict=True):
                        b = vec.load(code.at(self.kind, b_row, column), dtype, mask)
                        part = vec.multiply_add(dtype, factor, b, part)
                    self._add_to(vec, total(row, column), part, "true")

        with code.range(0, self.m) as row, code.range(0, self.n, vec.lanes) as column:
            vec.store("zeroinitializer", total(row, column), dtype)
        unrolled_k = self.k // _UNROLL * _UNROLL
        with code.range(0, unrolled_k, _UNROLL) as k:
            add_rows(k, _UNROLL)
        with code.range(unrolled_k, self.k) as k:
            add_rows(k, 1)
        with code.range(0, self.m) as row, code.range(0, self.n, vec.lanes) as column:
            part = vec.load(total(row, column), dtype)
            self._add_to(vec, self._c(row, column), part, "%adds")

    def dot_products(self) -> None:
        """Take dot products with the columns of B, for a B that is contiguous along K."""
        code, vec, dtype = self.code, self.vec, self.dtype
        scratch = self._copy_of_a()
        top, count = (code.at(self.kind, "%b", code.word("%b_offsets", 0)), min(_UNROLL, vec.lanes))
        with code.range(0, self.n, count) as first, code.range(0, self.m) as row:
            columns = [(first + j).minimum(self.n - 1) for j in range(count)]
            sources = [code.at(self.kind, top, j * code.int("%column_stride")) for j in columns]
            sums = [code.variable(vec.type(dtype), "zeroinitializer") for _ in sources]
            for k, mask in vec.strips(self.k):
                a = vec.load(code.at(self.kind, scratch, row * GEMV_K + k), dtype, mask)
                for source, total in zip(sources, sums, strict=True):
                    b = vec.load(code.at(self.kind, source, k), dtype, mask)
                    total.set(vec.multiply_add(dtype, a, b, total.get()))
            part = self._lane_sums([total.get() for total in sums])
            self._add_to(Vectors(code, count), self._c(row, first), part, "%adds")

    def panels(self, stored: DType, target: Target) -> None:
        code, dtype, kind = self.code, self.dtype, scalar_type(stored)
        scratch, width = self._copy_of_a(), panel_width(dtype, target)
        wide = Vectors(code, width)
        with code.range(0, self.n, width) as column, code.range(0, self.m) as row:
            panel = code.at(kind, "%b", column * code.int("%column_stride"))
            sums = [code.variable(wide.type(dtype), "zeroinitializer") for _ in range(_CHAINS)]

            def add(k: Int, total: Variable) -> None:
                a = self.scalars.load(code.at(self.kind, scratch, row * GEMV_K + k), dtype)
                b = load_as_float(wide, code.at(kind, panel, k * width), stored, target)
                total.set(wide.multiply_add(dtype, wide.splat(a, self.kind), b, total.get()))

            unrolled_k = self.k // _CHAINS * _CHAINS
            with code.range(0, unrolled_k, _CHAINS) as k:
                for line in range(0, _CHAINS * width * stored.itemsize, CACHE_LINE):
                    code.prefetch(
                        code.at("i8", code.at(kind, panel, k * width), _PREFETCHED_BYTES + line)
                    )
                for i, total in enumerate(sums):
                    add(k + i, total)
            with code.range(unrolled_k, self.k) as k:
                add(k, sums[0])
            part = functools.reduce(
                functools.partial(wide.operation, "add", dtype), (x.get() for x in sums)
            )
            self._add_to(wide, self._c(row, column), part, "%adds")

    def _copy_of_a(self) -> str:
        code, scratch = self.code, self.code.stack(self.kind, GEMV_M * GEMV_K)
        with code.range(0, self.m) as row, code.range(0, self.k) as k:
            self.scalars.store(
                self._a(row, k), code.at(self.kind, scratch, row * GEMV_K + k), self.dtype
            )
        return scratch

    def _lane_sums(self, parts: list[str]) -> str:
        """A vector of each part's horizontal sum, made by adding neighbouring lanes."""
        count, vec = len(parts), self.vec
        while len(parts) > 1 or vec.lanes > count:
            kind = vec.type(self.dtype)
            if len(parts) == 1:
                parts, vec = [*parts, "poison"], Vectors(self.code, vec.lanes // 2)
            add = functools.partial(vec.operation, "add", self.dtype)
            even_and_odd = [range(first, 2 * vec.lanes, 2) for first in (0, 1)]
            parts = [
                add(*(vec.shuffle(kind, a, b, lanes) for lanes in even_and_odd))
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    def _a(self, row: Int, k: Int) -> str:
        offset = self.code.word("%row_offsets", row) + self.code.word("%depth_offsets", k)
        return self.scalars.load(self.code.at(self.kind, "%a", offset), self.dtype)

    def _c(self, row: Int, column: Int) -> str:
        return self.code.at(self.kind, "%c", row * self.code.int("%c_row") + column)

    def _add_to(self, vec: Vectors, address: str, part: str, accumulate: str) -> None:
        total = self.code.variable(vec.type(self.dtype), part)
        with self.code.when(accumulate):
            total.set(vec.operation("add", self.dtype, vec.load(address, self.dtype), part))
        vec.store(total.get(), address, self.dtype)
