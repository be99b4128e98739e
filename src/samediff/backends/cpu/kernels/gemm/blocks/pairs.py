"""Multiplies many rows, rounded to 16 bits, by a panel whose codes are unpacked to int16.

An instruction then does twice the products that it would in float32. A run is summed exactly, and
then scaled. Each unpacked run has a row for each pair of codes, one of scales and one of offsets.
"""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocks.decoding import PARAMETERS, Planes
from samediff.backends.cpu.kernels.gemm.blocks.factors import Pairs
from samediff.backends.cpu.kernels.gemm.blocks.formats import Run
from samediff.backends.cpu.kernels.gemm.integers.instructions import add_pairs
from samediff.backends.cpu.kernels.gemm.microkernel import TILE_M
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import FLOAT32, INT16, INT32, DType


def gains_from_pairs(target: Target) -> bool:
    """With AVX-512 alone, the product and the sum take both ports, and so are no faster."""
    return target.is_x86 and (target.lanes == 8 or (target.lanes > 8 and target.has("avx512vnni")))


def offset_of(run: Run) -> Expr | None:
    """What the run adds to each scaled code, once a constant zero has been taken from those."""
    return -(run.zero * run.scale) if isinstance(run.zero, Expr) else run.minimum


@dataclass(frozen=True)
class PairUnpacker:
    """Unpacks a panel. The rows of the result are `stride` words apart."""

    planes: Planes
    stride: int

    @property
    def name(self) -> str:
        return f"samediff_unpack_{self.planes.name}_{self.stride}"

    def module(self) -> Module:
        module, runs, lanes = Module(), self.planes.runs, self.planes.target.lanes
        code = module.function(self.name, f"{PARAMETERS}, ptr noalias %out")
        shorts, pairs = Vectors(code, 2 * lanes), len(runs[0].codes) // 2
        for block, number, rows in self.planes.walk(code, lanes):
            run, first = runs[number], (block * len(runs) + number) * (pairs + 2)
            out = code.at("i32", "%out", first * self.stride + rows.first)
            zero = shorts.literal(run.zero if isinstance(run.zero, int) else 0, INT16)
            for row, codes in enumerate(Pairs.codes(rows, run)):
                centred = shorts.operation("sub", INT16, codes, zero)
                shorts.store(centred, code.at("i32", out, row * self.stride), INT16)
            for row, x in enumerate((run.scale, offset_of(run)), pairs):
                if x is not None:
                    rows.store(rows.value(x), code.at("i32", out, row * self.stride), FLOAT32)
        return module


@dataclass(frozen=True)
class PairMicrokernel:
    """c += a @ b, for prepared rows that are `a_row` words apart, and one unpacked panel."""

    # The values in a run, and whether it has offsets.
    length: int
    has_offsets: bool
    lanes: int
    width: int
    a_row: int

    @property
    def name(self) -> str:
        return "samediff_pairs_" + "_".join(str(int(x)) for x in vars(self).values())

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name, "ptr %factors, ptr %sums, i64 %rows, i64 %runs, ptr %b, ptr %c, i64 %c_row"
        )
        done = code.variable("i64", 0)
        for height in TILE_M, 2, 1:
            with code.range(code.int(done.get()), code.int("%rows") - height + 1, height) as first:
                with code.range(0, code.int("%runs")) as run:
                    self._add_run(code, [first + i for i in range(height)], run)
                done.set(first + height)
        return module

    def _add_run(self, code: Code, rows: list[Int], run: Int) -> None:
        vec, shorts = Vectors(code, self.lanes), Vectors(code, 2 * self.lanes)
        pairs, starts = self.length // 2, range(0, self.width, self.lanes)
        factors = [code.at("i32", "%factors", x * self.a_row + run * self.length) for x in rows]
        unpacked = code.at("i32", "%b", run * (pairs + 2) * self.width)

        def spread(numbers: str, position: Int | int, dtype: DType) -> str:
            number = Vectors(code, 1).load(code.at("i32", numbers, position), dtype)
            return vec.splat(number, "i32" if dtype == INT32 else "float")

        def of_b(row: Int | int, start: int) -> str:
            return code.at("i32", unpacked, row * self.width + start)

        sums = [[code.variable(vec.type(INT32), "zeroinitializer") for _ in starts] for _ in rows]
        with code.range(0, pairs) as pair:
            codes = [shorts.load(of_b(pair, start), INT16) for start in starts]
            for own, totals in zip(factors, sums, strict=True):
                a = spread(own, pair, INT32)
                for total, b in zip(totals, codes, strict=True):
                    total.set(add_pairs(vec, total.get(), a, b))
        for row, own, totals in zip(rows, factors, sums, strict=True):
            step = spread(own, pairs, FLOAT32)
            for start, total in zip(starts, totals, strict=True):
                address = code.at("float", "%c", row * code.int("%c_row") + start)
                dot = code.let(f"sitofp {vec.type(INT32)} {total.get()} to {vec.type(FLOAT32)}")
                dot, c = vec.operation("mul", FLOAT32, dot, step), vec.load(address, FLOAT32)
                c = vec.multiply_add(FLOAT32, dot, vec.load(of_b(pairs, start), FLOAT32), c)
                if self.has_offsets:
                    a_sum = spread("%sums", row * self.a_row + run, FLOAT32)
                    c = vec.multiply_add(
                        FLOAT32, a_sum, vec.load(of_b(pairs + 1, start), FLOAT32), c
                    )
                vec.store(c, address, FLOAT32)
