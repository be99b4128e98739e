"""The two routines that read interleaved blocks: one decodes them, and one multiplies a row.

Both start with the same arguments: a panel's first block in each of three planes, the number of
blocks, and how many blocks ahead to prefetch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocks.formats import Code as CodeField, Run, runs_of
from samediff.backends.cpu.kernels.gemm.widening import load_as_float
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import FLOAT32, INT32, UINT8, UINT32, DType
from samediff.primitives.blocks import BlockFormat
from samediff.primitives.blocks.ggml import IQ4_LEVELS
from samediff.primitives.blocks.interleaving import PANEL_ROWS

PLANES = "%codes", "%scales", "%zeros"
_SHARED_PARAMETERS = ", ".join([*(f"ptr {x}" for x in PLANES), "i64 %blocks", "i64 %ahead"])
_CACHE_LINE = 64


@dataclass(frozen=True)
class Planes:
    format: BlockFormat
    # The dtypes of the planes after the first.
    others: tuple[DType, ...]
    target: Target

    @property
    def name(self) -> str:
        parts = self.format.name, self.format.length, self.format.size, *self.others
        return "_".join(map(str, parts))

    @property
    def block_bytes(self) -> list[int]:
        """What a block of one panel takes in each plane."""
        return [
            PANEL_ROWS * size for size in (self.format.size, *(x.itemsize for x in self.others))
        ]

    @functools.cached_property
    def runs(self) -> list[Run]:
        return runs_of(self.format, self.others)

    def walk(self, code: Code) -> Iterator[tuple[Int, int, _Rows]]:
        """Emit the loop over the blocks. Yields each run's block, its number and its evaluator."""
        with code.range(0, code.int("%blocks")) as block:
            planes = zip(PLANES, self.block_bytes, strict=False)
            addresses = [code.at("i8", plane, block * size) for plane, size in planes]
            later = [
                code.at("i8", address, code.int("%ahead") * size + line)
                for address, size in zip(addresses, self.block_bytes, strict=True)
                for line in range(0, size, _CACHE_LINE)
            ]
            share = -(-len(later) // len(self.runs))
            for number in range(len(self.runs)):
                for address in later[number * share : (number + 1) * share]:
                    code.prefetch(address)
                yield block, number, _Rows(code, addresses, self.target)
                # Or LLVM would keep one run's loads for the next, and spill.
                code.do('fence syncscope("singlethread") seq_cst')


class _Rows(Vectors):
    """Evaluates a format's expressions for the rows of a panel."""

    def __init__(self, code: Code, addresses: list[str], target: Target) -> None:
        super().__init__(code, PANEL_ROWS)
        self._addresses, self._target = addresses, target

    def number_at(self, numbers: str, position: IntLike) -> Expr:
        """A float in memory, for all the rows."""
        loaded = Vectors(self.code, 1).load(self.code.at("float", numbers, position), FLOAT32)
        self.known[number := Expr("argument", FLOAT32)] = self.splat(loaded, "float")
        return number

    def _emit(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "levels":
            return self._levels(args[0])
        if expr.op != "unit":
            return super()._emit(expr, args)
        plane, offset, dtype = expr.detail
        address = self.code.at("i8", self._addresses[plane], offset * PANEL_ROWS)
        if dtype == UINT32:
            return self.load(address, dtype)
        return load_as_float(self, address, dtype, self._target)

    def _levels(self, words: str) -> str:
        """IQ4_NL's level for each byte, plus 128."""
        code, whole = self.code, Vectors(self.code, 4 * self.lanes)
        indices = code.let(f"bitcast {self.type(UINT32)} {words} to {whole.type(UINT8)}")
        part = Vectors(code, 32 if self._target.has("avx2") else 16)
        kind, levels = part.type(UINT8), [int(x) for x in IQ4_LEVELS] * (part.lanes // 16)
        table = f"<{', '.join(f'i8 {x + 128 - 256 * (x >= 0)}' for x in levels)}>"
        found = code.stack("i8", whole.lanes)
        for start in range(0, whole.lanes, part.lanes):
            own = whole.shuffle(
                whole.type(UINT8), indices, "poison", range(start, start + part.lanes)
            )
            part.store(self._look_up(part, (kind, table), own), code.at("i8", found, start), UINT8)
        return self.load(found, UINT32)

    def _look_up(self, vec: Vectors, table: tuple[str, str], indices: str) -> str:
        code, kind = self.code, table[0]
        if vec.lanes == 32 or self._target.is_arm:
            name = "aarch64.neon.tbl1.v16i8" if self._target.is_arm else "x86.avx2.pshuf.b"
            return code.call(kind, f"llvm.{name}", table, (kind, indices))
        result = "poison"
        for lane in range(vec.lanes):
            index = code.let(f"extractelement {kind} {indices}, i32 {lane}")
            level = code.let(f"extractelement {' '.join(table)}, i8 {index}")
            result = code.let(f"insertelement {kind} {result}, i8 {level}, i32 {lane}")
        return result


def _bits_of(field: CodeField, place: int) -> Expr:
    """The code times 2**place, as a float."""
    if field.is_signed:
        top = (field.word << 32 - field.shift - field.bits).bits_as(INT32)
        return (top >> 32 - field.bits).to(FLOAT32)
    moved = field.word >> field.shift - place
    return (moved & ((1 << field.bits) - 1) << place).bits_as(INT32).to(FLOAT32)


@dataclass(frozen=True)
class Decoder:
    """out[k * stride + row] = the value at position k of each row of a panel."""

    planes: Planes
    stride: int

    @property
    def name(self) -> str:
        return f"samediff_decode_{self.planes.name}_{self.stride}"

    def module(self) -> Module:
        module, length = Module(), self.planes.format.length
        code = module.function(self.name, f"{_SHARED_PARAMETERS}, ptr noalias %out")
        for block, number, rows in self.planes.walk(code):
            run, out = (
                self.planes.runs[number],
                code.at("float", "%out", block * length * self.stride),
            )
            for field in run.codes:
                x = _bits_of(field, 0) if run.zero is None else _bits_of(field, 0) - run.zero
                x = x * run.scale if run.minimum is None else ir.mad(x, run.scale, run.minimum)
                rows.store(
                    rows.value(x), code.at("float", out, field.position * self.stride), FLOAT32
                )
        return module


def _place(field: CodeField) -> int:
    """Where in its half of a word a code is left, to save a shift. Its factor makes up for that."""
    return 0 if field.is_signed else field.shift % 16


@dataclass(frozen=True)
class RowPreparer:
    """Writes a row of A as `RowProduct` reads it: scaled by place, and with the sum of each run.

    Where the zero point is fixed, a sum comes multiplied by its negative.
    """

    planes: Planes

    @property
    def name(self) -> str:
        return f"samediff_prepare_{self.planes.name}"

    def module(self) -> Module:
        module, runs = Module(), self.planes.runs
        code = module.function(self.name, "ptr %a, i64 %depth, ptr %factors, ptr %sums")
        vec, depth = Vectors(code, len(runs[0].codes)), code.int("%depth")

        one = Vectors(code, 1)

        def prepare(block: Int, *, is_whole: bool) -> None:
            for number, run in enumerate(runs):
                k = block * self.planes.format.length + number * vec.lanes
                mask = None if is_whole else vec.first_lanes((depth - k).maximum(0))
                x = vec.load(code.at("float", "%a", k), FLOAT32, mask)
                powers = (
                    2.0 ** -_place(field) for field in sorted(run.codes, key=lambda f: f.position)
                )
                listed = (f"float {one.literal(each, FLOAT32)}" for each in powers)
                scaled = vec.operation("mul", FLOAT32, x, f"<{', '.join(listed)}>")
                vec.store(scaled, code.at("float", "%factors", k), FLOAT32)
                total = code.at("float", "%sums", block * len(runs) + number)
                factor = one.literal(-run.zero if isinstance(run.zero, int) else 1, FLOAT32)
                one.store(
                    one.operation("mul", FLOAT32, _sum_of_lanes(vec, x), factor), total, FLOAT32
                )

        whole = depth // self.planes.format.length
        with code.range(0, whole) as block:
            prepare(block, is_whole=True)
        with code.when((depth % self.planes.format.length) > 0):
            prepare(whole, is_whole=False)
        return module


def _sum_of_lanes(vec: Vectors, x: str) -> str:
    while vec.lanes > 2:
        kind, vec = vec.type(FLOAT32), Vectors(vec.code, vec.lanes // 2)
        halves = (
            vec.shuffle(kind, x, "poison", range(at, at + vec.lanes)) for at in (0, vec.lanes)
        )
        x = vec.operation("add", FLOAT32, *halves)
    last = (vec.code.let(f"extractelement <2 x float> {x}, i32 {lane}") for lane in range(2))
    return Vectors(vec.code, 1).operation("add", FLOAT32, *last)


@dataclass(frozen=True)
class RowProduct:
    """c = a @ panel.T, or c += that, for one row a.

    A run adds scale * (sum(a * code) - zero * sum(a)) + minimum * sum(a), so a code costs a mask, a
    conversion and a multiply-add. The row is not rounded.
    """

    planes: Planes

    @property
    def name(self) -> str:
        return f"samediff_row_{self.planes.name}"

    def module(self) -> Module:
        module, runs, target = Module(), self.planes.runs, self.planes.target
        parameters = f"{_SHARED_PARAMETERS}, ptr %factors, ptr %sums, ptr %c, i1 %adds"
        code = module.function(self.name, parameters)
        vec = Vectors(code, PANEL_ROWS)
        total = code.variable(vec.type(FLOAT32), "zeroinitializer")
        spare = code.stack("float", PANEL_ROWS)
        # Four chains of multiply-adds hide their latency.
        chains = max(4 * target.lanes // PANEL_ROWS, 1)
        for block, number, rows in self.planes.walk(code):
            run, factors = (
                runs[number],
                code.at("float", "%factors", block * self.planes.format.length),
            )
            a_sum = rows.number_at("%sums", block * len(runs) + number)
            parts = [a_sum] if isinstance(run.zero, int) else []
            for field in run.codes:
                a, x = rows.number_at(factors, field.position), _bits_of(field, _place(field))
                parts.append(a * x if len(parts) < chains else ir.mad(a, x, parts.pop(0)))
                rows.value(parts[-1])
            dot = functools.reduce(Expr.__add__, parts)
            dot = ir.mad(a_sum, -run.zero, dot) if isinstance(run.zero, Expr) else dot
            rows.known[so_far := Expr("argument", FLOAT32)] = total.get()
            if run.minimum is not None:
                so_far = ir.mad(a_sum, run.minimum, so_far)
            total.set(rows.value(ir.mad(dot, run.scale, so_far)))
            if len(runs) > 1:
                # This keeps a run's arithmetic on its own side of the fence.
                code.do(f"store volatile {vec.type(FLOAT32)} {total.get()}, ptr {spare}")
        with code.when("%adds"):
            total.set(vec.operation("add", FLOAT32, total.get(), vec.load("%c", FLOAT32)))
        vec.store(total.get(), "%c", FLOAT32)
        return module
