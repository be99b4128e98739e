"""Multiplies one row by a panel, straight from its codes.

A run adds scale * (sum(a * code) - zero * sum(a)) + minimum * sum(a). The row is first written as
*factors*, in the form that makes the first sum cheapest.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocks.decoding import (
    PARAMETERS,
    Planes,
    Rows,
    code_as_float,
)
from samediff.backends.cpu.kernels.gemm.blocks.formats import Code as CodeField, Run
from samediff.backends.cpu.kernels.gemm.integers.instructions import PORTABLE, dot_product_for
from samediff.backends.llvm.builder import Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import FLOAT32, INT8, INT32
from samediff.primitives.blocks.interleaving import PANEL_ROWS


def _across_lanes(vec: Vectors, x: str, combine: Callable[[Expr, Expr], Expr]) -> str:
    while vec.lanes > 1:
        kind, vec = vec.type(FLOAT32), Vectors(vec.code, vec.lanes // 2)
        for start in 0, vec.lanes:
            vec.known[Expr("argument", FLOAT32)] = (
                vec.shuffle(kind, x, "poison", range(start, start + vec.lanes))
                if vec.lanes > 1
                else vec.code.let(f"extractelement {kind} {x}, i32 {start}")
            )
        x = vec.value(combine(*vec.known))
    return x


class _Floats:
    """A code costs a mask, a conversion and a multiply-add."""

    lanes = PANEL_ROWS

    def __init__(self, target: Target) -> None:
        # Four chains of multiply-adds hide their latency.
        self._chains = max(4 * target.lanes // PANEL_ROWS, 1)

    @staticmethod
    def _place(field: CodeField) -> int:
        """Where in its half of a word a code is left, to save a shift. Its factor makes up."""
        return 0 if field.is_signed else field.shift % 16

    def write(self, vec: Vectors, run: Run, x: str, factors: str) -> None:
        one, fields = Vectors(vec.code, 1), sorted(run.codes, key=lambda each: each.position)
        powers = (f"float {one.literal(2.0 ** -self._place(each), FLOAT32)}" for each in fields)
        vec.store(vec.operation("mul", FLOAT32, x, f"<{', '.join(powers)}>"), factors, FLOAT32)

    def sum(self, rows: Rows, run: Run, factors: str) -> Expr:
        chains: list[Expr] = []
        for field in run.codes:
            a = rows.number_at(factors, field.position % len(run.codes))
            x = code_as_float(field, self._place(field))
            chains.append(a * x if len(chains) < self._chains else ir.mad(a, x, chains.pop(0)))
            rows.value(chains[-1])
        return functools.reduce(Expr.__add__, chains)


class _Digits:
    """Four codes cost three dot products of bytes.

    A run of the row is written as multiples of one step, each in three signed digits of base 256.
    With 24 bits, they are as close as float32 holds the run's largest number. The factors are the
    digits, one place after the other, and then the step.
    """

    _PLACES, _BIAS, _LARGEST = 3, 0x808080, 0x7F0000
    # The reciprocal of a smaller step might overflow.
    _LEAST_STEP = 1e-37

    def __init__(self, target: Target) -> None:
        self.lanes, self._dot = target.lanes, dot_product_for(target)

    @staticmethod
    def _quads(run: Run) -> list[list[CodeField]]:
        """The codes that lie at one place in each byte of a word."""
        found = defaultdict(list)
        for field in run.codes:
            found[field.word, field.shift % 8].append(field)
        return list(found.values())

    def write(self, vec: Vectors, run: Run, x: str, factors: str) -> None:
        code, one = vec.code, Vectors(vec.code, 1)
        sizes, largest = vec.operation("abs", FLOAT32, x), Expr("argument", FLOAT32)
        one.known[largest] = _across_lanes(vec, sizes, lambda a, b: ir.select(a > b, a, b))
        step = largest * (1 / self._LARGEST)
        step = ir.select(step > self._LEAST_STEP, step, self._LEAST_STEP)
        one.store(one.value(step), code.at("i8", factors, self._PLACES * vec.lanes), FLOAT32)
        order = [field.position % vec.lanes for quad in self._quads(run) for field in quad]
        ordered, inverse = Expr("argument", FLOAT32), Expr("argument", FLOAT32)
        vec.known[ordered] = vec.shuffle(vec.type(FLOAT32), x, "poison", order)
        vec.known[inverse] = vec.splat(one.value(1 / step), "float")
        # Digits of what is not finite may be anything, since the run's sum spoils the result.
        converted, whole = vec.value(ir.rint(ordered * inverse).to(INT32)), Expr("argument", INT32)
        vec.known[whole] = code.let(f"freeze {vec.type(INT32)} {converted}")
        digits = (whole + self._BIAS) ^ self._BIAS
        for place in range(self._PLACES):
            address = code.at("i8", factors, place * vec.lanes)
            vec.store(vec.value((digits >> 8 * place).to(INT8)), address, INT8)

    def sum(self, rows: Rows, run: Run, factors: str) -> Expr:
        quads, dot, largest = self._quads(run), self._dot, (1 << run.codes[0].bits) - 1
        # A quad adds up to 2 * largest * 128 to an int16.
        chain = 128 // largest if dot.saturates else len(quads)
        low = high = "zeroinitializer"
        for first in range(0, len(quads), chain):
            totals = ["zeroinitializer"] * self._PLACES
            for number, (field, *_) in list(enumerate(quads))[first : first + chain]:
                codes = rows.value((field.word >> field.shift) & largest * 0x01010101)
                for place in range(self._PLACES):
                    digits = rows.number_at(factors, place * len(quads) + number, INT32)
                    totals[place] = dot.emit(rows, totals[place], codes, rows.value(digits))
            low = self._added(rows, self._added(rows, low, totals[0], 1), totals[1], 256)
            high = self._added(rows, high, totals[2], 1)
        rest, top = (rows.given(x, INT32).to(FLOAT32) for x in (low, high))
        return ir.mad(top, 65536, rest) * rows.number_at(factors, self._PLACES * len(quads))

    def _added(self, vec: Vectors, total: str, x: str, factor: int) -> str:
        if self._dot.widen:
            return self._dot.widen(vec, total, x, factor)
        return vec.multiply_add(INT32, x, vec.literal(factor, INT32), total)


def _form_of(planes: Planes) -> _Floats | _Digits:
    fits = planes.runs[0].codes[0].bits <= 6 and dot_product_for(planes.target) is not PORTABLE
    return _Digits(planes.target) if fits else _Floats(planes.target)


@dataclass(frozen=True)
class RowPreparer:
    """Writes a row's factors, a float's room for each number, and the sum of each run."""

    planes: Planes

    @property
    def name(self) -> str:
        return f"samediff_prepare_{self.planes.name}"

    def module(self) -> Module:
        module, runs, length = Module(), self.planes.runs, self.planes.format.length
        code = module.function(self.name, "ptr %a, i64 %depth, ptr %factors, ptr %sums")
        vec, depth = Vectors(code, len(runs[0].codes)), code.int("%depth")

        def prepare(k: Int, mask: str | None) -> None:
            x = vec.load(code.at("float", "%a", k), FLOAT32, mask)
            # All of a block's runs have their codes in the same order.
            _form_of(self.planes).write(vec, runs[0], x, code.at("float", "%factors", k))
            total = _across_lanes(vec, x, Expr.__add__)
            Vectors(code, 1).store(total, code.at("float", "%sums", k // vec.lanes), FLOAT32)

        whole = depth // vec.lanes * vec.lanes
        with code.range(0, whole, vec.lanes) as k:
            prepare(k, None)
        with code.range(whole, depth.ceil_div(length) * length, vec.lanes) as k:
            prepare(k, vec.first_lanes((depth - k).maximum(0)))
        return module


@dataclass(frozen=True)
class RowProduct:
    """c = a @ panel.T, or c += that, for one prepared row a."""

    planes: Planes

    @property
    def name(self) -> str:
        return f"samediff_row_{self.planes.name}"

    def module(self) -> Module:
        module, runs, form = Module(), self.planes.runs, _form_of(self.planes)
        code = module.function(
            self.name, f"{PARAMETERS}, ptr %factors, ptr %sums, ptr %c, i1 %adds"
        )
        totals, whole = code.stack("float", PANEL_ROWS), Vectors(code, PANEL_ROWS)
        whole.store("zeroinitializer", totals, FLOAT32)
        for block, number, rows in self.planes.walk(code, form.lanes):
            run, position = runs[number], block * len(runs) + number
            dot = form.sum(rows, run, code.at("float", "%factors", position * len(run.codes)))
            address, a_sum = code.at("float", totals, rows.first), rows.number_at("%sums", position)
            total = rows.given(rows.load(address, FLOAT32), FLOAT32)
            dot = dot if run.zero is None else ir.mad(a_sum, -run.zero, dot)
            total = total if run.minimum is None else ir.mad(a_sum, run.minimum, total)
            # As a volatile store, it keeps a run's arithmetic on its own side of the fence.
            result = rows.value(ir.mad(dot, run.scale, total))
            code.do(f"store volatile {rows.type(FLOAT32)} {result}, ptr {address}")
        sums = code.variable(whole.type(FLOAT32), whole.load(totals, FLOAT32))
        with code.when("%adds"):
            sums.set(whole.operation("add", FLOAT32, sums.get(), whole.load("%c", FLOAT32)))
        whole.store(sums.get(), "%c", FLOAT32)
        return module
