"""Writes a row as *factors*, in the form that makes its products with a run's codes cheapest."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from samediff.backends.cpu.kernels.gemm.blocks.decoding import Planes, Rows, code_as_float
from samediff.backends.cpu.kernels.gemm.blocks.formats import Code as CodeField, Run
from samediff.backends.cpu.kernels.gemm.integers.instructions import (
    PORTABLE,
    add_pairs,
    dot_product_for,
)
from samediff.backends.llvm.builder import Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import FLOAT32, INT8, INT16, INT32, UINT16
from samediff.primitives.blocks.interleaving import PANEL_ROWS

# The reciprocal of a smaller step might overflow.
_LEAST_STEP = 1e-37
# With it, 256 products with codes of 8 bits fit an int32.
_LARGEST_SHORT = 0x7F00
_PREPARER_PARAMETERS = "ptr %a, i64 %depth, i64 %end, ptr %factors, ptr %sums"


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


def _as_multiples(
    vec: Vectors, x: str, order: Sequence[int], largest: int, step_address: str
) -> tuple[Expr, str]:
    """Round a run to whole multiples of one step, and store that. Gives them, and their sum.

    If a number is not finite, the step and the sum are NaN, and the multiples may be anything.
    """
    code, one = vec.code, Vectors(vec.code, 1)
    ordered, inverse, greatest, count = (Expr("argument", FLOAT32) for _ in range(4))
    vec.known[ordered] = vec.shuffle(vec.type(FLOAT32), x, "poison", order)
    # As bits, NaN is larger than all.
    sizes = vec.type(INT32), vec.value(abs(ordered).bits_as(INT32))
    bits = code.call("i32", f"llvm.vector.reduce.smax.{vec.suffix(INT32)}", sizes)
    one.known[greatest] = code.let(f"bitcast i32 {bits} to float")
    step = greatest * (1 / largest)
    step = ir.select(step > _LEAST_STEP, step, _LEAST_STEP)
    one.store(one.value(ir.mad(greatest, 0, step)), step_address, FLOAT32)
    vec.known[inverse] = vec.splat(one.value(1 / step), "float")
    multiples, whole = ir.rint(ordered * inverse), Expr("argument", INT32)
    vec.known[whole] = code.let(f"freeze {vec.type(INT32)} {vec.value(multiples.to(INT32))}")
    one.known[count] = _across_lanes(vec, vec.value(multiples), Expr.__add__)
    return whole, one.value(count * step)


def _grouped(run: Run, bits: int) -> list[list[CodeField]]:
    """The codes that lie at one place in each part of a word, for parts of these bits."""
    found = defaultdict(list)
    for field in run.codes:
        found[field.word, field.shift % bits].append(field)
    return list(found.values())


def _order_of(groups: Sequence[Sequence[CodeField]], length: int) -> list[int]:
    return [field.position % length for group in groups for field in group]


@dataclass(frozen=True)
class _Floats:
    """A code costs a mask, a conversion and a multiply-add."""

    target: Target
    name, lanes = "floats", PANEL_ROWS

    @property
    def _chains(self) -> int:
        """Four chains of multiply-adds hide their latency."""
        return max(4 * self.target.lanes // PANEL_ROWS, 1)

    @staticmethod
    def _place(field: CodeField) -> int:
        """Where in its half of a word a code is left, to save a shift. Its factor makes up."""
        return 0 if field.is_signed else field.shift % 16

    def write(self, vec: Vectors, run: Run, x: str, factors: str) -> str:
        one, fields = Vectors(vec.code, 1), sorted(run.codes, key=lambda each: each.position)
        powers = (f"float {one.literal(2.0 ** -self._place(each), FLOAT32)}" for each in fields)
        vec.store(vec.operation("mul", FLOAT32, x, f"<{', '.join(powers)}>"), factors, FLOAT32)
        return _across_lanes(vec, x, Expr.__add__)

    def sum(self, rows: Rows, run: Run, factors: str) -> Expr:
        chains: list[Expr] = []
        for field in run.codes:
            a = rows.number_at(factors, field.position % len(run.codes))
            x = code_as_float(field, self._place(field))
            chains.append(a * x if len(chains) < self._chains else ir.mad(a, x, chains.pop(0)))
            rows.value(chains[-1])
        return functools.reduce(Expr.__add__, chains)


@dataclass(frozen=True)
class _Digits:
    """Four codes cost a dot product of bytes for each place.

    A run of the row is written as multiples of one step, in signed digits of base 256. With three
    places, they are as close as float32 holds the run's largest number. The factors are the digits,
    one place after the other, and then the step.
    """

    target: Target
    places: int

    @property
    def name(self) -> str:
        return f"digits_{self.places}"

    @property
    def lanes(self) -> int:
        return self.target.lanes

    def write(self, vec: Vectors, run: Run, x: str, factors: str) -> str:
        *digits, step = (vec.code.at("i8", factors, i * vec.lanes) for i in range(self.places + 1))
        order, largest = _order_of(_grouped(run, 8), vec.lanes), 0x7F << 8 * (self.places - 1)
        whole, total = _as_multiples(vec, x, order, largest, step)
        signed = (whole + 0x808080) ^ 0x808080
        for place, address in enumerate(digits):
            vec.store(vec.value((signed >> 8 * place).to(INT8)), address, INT8)
        return total

    def sum(self, rows: Rows, run: Run, factors: str) -> Expr:
        quads, dot = _grouped(run, 8), dot_product_for(self.target)
        largest = (1 << run.codes[0].bits) - 1
        # A quad adds up to 2 * largest * 128 to an int16.
        chain = 128 // largest if dot.saturates else len(quads)
        low = high = "zeroinitializer"
        for first in range(0, len(quads), chain):
            totals = ["zeroinitializer"] * self.places
            for number, (field, *_) in list(enumerate(quads))[first : first + chain]:
                codes = rows.value((field.word >> field.shift) & largest * 0x01010101)
                for place in range(self.places):
                    digits = rows.number_at(factors, place * len(quads) + number, INT32)
                    totals[place] = dot.emit(rows, totals[place], codes, rows.value(digits))
            low = self._added(rows, self._added(rows, low, totals[0], 1), totals[1], 256)
            for top in totals[2:]:
                high = self._added(rows, high, top, 1)
        total = rows.given(low, INT32).to(FLOAT32)
        if self.places > 2:
            total = ir.mad(rows.given(high, INT32).to(FLOAT32), 65536, total)
        return total * rows.number_at(factors, self.places * len(quads))

    def _added(self, vec: Vectors, total: str, x: str, factor: int) -> str:
        if widen := dot_product_for(self.target).widen:
            return widen(vec, total, x, factor)
        return vec.multiply_add(INT32, x, vec.literal(factor, INT32), total)


@dataclass(frozen=True)
class Pairs:
    """Two codes cost a dot product of int16. The factors are the multiples, and then their step."""

    target: Target
    name = "pairs"

    @property
    def lanes(self) -> int:
        return self.target.lanes

    @staticmethod
    def codes(rows: Rows, run: Run) -> Iterator[str]:
        """Each pair of the run's codes, as int16."""
        shorts = Vectors(rows.code, 2 * rows.lanes)
        for field, _ in _grouped(run, 16):
            halves = Expr("argument", INT16 if field.is_signed else UINT16)
            word = f"{rows.type(INT32)} {rows.value(field.word)}"
            shorts.known[halves] = rows.code.let(f"bitcast {word} to {shorts.type(INT16)}")
            yield shorts.value((halves << 16 - field.shift - field.bits) >> 16 - field.bits)

    def write(self, vec: Vectors, run: Run, x: str, factors: str) -> str:
        order, step = (
            _order_of(_grouped(run, 16), vec.lanes),
            vec.code.at("i16", factors, vec.lanes),
        )
        whole, total = _as_multiples(vec, x, order, _LARGEST_SHORT, step)
        vec.store(vec.value(whole.to(INT16)), factors, INT16)
        return total

    def sum(self, rows: Rows, run: Run, factors: str) -> Expr:
        total = "zeroinitializer"
        for number, codes in enumerate(self.codes(rows, run)):
            total = add_pairs(
                rows, total, rows.value(rows.number_at(factors, number, INT32)), codes
            )
        return rows.given(total, INT32).to(FLOAT32) * rows.number_at(factors, len(run.codes) // 2)


Form: TypeAlias = _Floats | _Digits | Pairs


def form_for_rows(planes: Planes, rounds: bool) -> Form:
    """The fastest form for one row, which `rounds` allows to have only 16 bits."""
    target = planes.target
    if dot_product_for(target) is PORTABLE:
        return _Floats(target)
    if planes.runs[0].codes[0].bits <= 6:
        return _Digits(target, 2 if rounds else 3)
    return Pairs(target) if rounds and target.is_x86 else _Floats(target)


@dataclass(frozen=True)
class RowPreparer:
    """Writes a row's factors, a float's room for each number, and the sum of each run.

    The row has `depth` numbers, and is padded with zeros up to `end`.
    """

    planes: Planes
    form: Form
    has_sums: bool = True

    @property
    def name(self) -> str:
        return f"samediff_prepare_{self.planes.name}_{self.form.name}{'_sums' * self.has_sums}"

    def module(self) -> Module:
        module, runs = Module(), self.planes.runs
        code = module.function(self.name, _PREPARER_PARAMETERS)
        vec, depth = Vectors(code, len(runs[0].codes)), code.int("%depth")

        def prepare(k: Int, mask: str | None) -> None:
            x = vec.load(code.at("float", "%a", k), FLOAT32, mask)
            # All of a block's runs have their codes in the same order.
            total = self.form.write(vec, runs[0], x, code.at("float", "%factors", k))
            if self.has_sums:
                Vectors(code, 1).store(total, code.at("float", "%sums", k // vec.lanes), FLOAT32)

        whole = depth // vec.lanes * vec.lanes
        with code.range(0, whole, vec.lanes) as k:
            prepare(k, None)
        with code.range(whole, code.int("%end"), vec.lanes) as k:
            prepare(k, vec.first_lanes((depth - k).maximum(0)))
        return module


@dataclass(frozen=True)
class SliceRounder:
    """Writes up to `length` numbers as one run of `Pairs`, for a product with another such run.

    Its parameters are those of `RowPreparer`.
    """

    length: int

    @property
    def name(self) -> str:
        return f"samediff_round_{self.length}"

    def module(self) -> Module:
        module = Module()
        code = module.function(self.name, _PREPARER_PARAMETERS)
        vec, depth = Vectors(code, self.length), code.int("%depth")
        largest, step = (
            math.isqrt(2**31 // self.length) - 1,
            code.at("i16", "%factors", self.length),
        )
        for is_whole in True, False:
            with code.when(depth.equals(self.length) if is_whole else depth < self.length):
                x = vec.load("%a", FLOAT32, None if is_whole else vec.first_lanes(depth))
                whole, _ = _as_multiples(vec, x, range(self.length), largest, step)
                vec.store(vec.value(whole.to(INT16)), "%factors", INT16)
        return module
