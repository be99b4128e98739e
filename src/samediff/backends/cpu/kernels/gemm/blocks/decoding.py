"""Walks a panel of interleaved blocks, and decodes it.

A routine that reads a panel starts with `PARAMETERS`: its first block in each of three planes, the
number of blocks, and how many blocks ahead to prefetch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocks.formats import Code as CodeField, Run, runs_of
from samediff.backends.cpu.kernels.gemm.widening import load_as_float
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.cpus import CACHE_LINE
from samediff.core.dtypes import FLOAT32, INT32, UINT8, UINT32, DType
from samediff.primitives.blocks import BlockFormat
from samediff.primitives.blocks.ggml import IQ4_LEVELS
from samediff.primitives.blocks.interleaving import PANEL_ROWS

PLANES = "%codes", "%scales", "%zeros"
PARAMETERS = ", ".join([*(f"ptr {x}" for x in PLANES), "i64 %blocks", "i64 %ahead"])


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

    def walk(self, code: Code, lanes: int) -> Iterator[tuple[Int, int, Rows]]:
        """Emit the loop over the blocks. Yields each run's block, its number and its evaluator."""
        with code.range(0, code.int("%blocks")) as block:
            planes = zip(PLANES, self.block_bytes, strict=False)
            addresses = [code.at("i8", plane, block * size) for plane, size in planes]
            later = [
                code.at("i8", address, code.int("%ahead") * size + line)
                for address, size in zip(addresses, self.block_bytes, strict=True)
                for line in range(0, size, CACHE_LINE)
            ]
            share = -(-len(later) // len(self.runs))
            for number in range(len(self.runs)):
                for address in later[number * share : (number + 1) * share]:
                    code.prefetch(address)
                with code.range(0, PANEL_ROWS, lanes) as first:
                    yield block, number, Rows(code, addresses, self.target, first, lanes)
                # Or LLVM would keep one run's loads for the next, and spill.
                code.do('fence syncscope("singlethread") seq_cst')


class Rows(Vectors):
    """Evaluates a format's expressions for some rows of a panel, from `first` on."""

    def __init__(
        self, code: Code, addresses: list[str], target: Target, first: Int, lanes: int
    ) -> None:
        super().__init__(code, lanes)
        self._addresses, self._target, self.first = addresses, target, first

    def number_at(self, numbers: str, position: IntLike, dtype: DType = FLOAT32) -> Expr:
        """A number in memory, for all the rows."""
        kind = scalar_type(dtype)
        loaded = Vectors(self.code, 1).load(self.code.at(kind, numbers, position), dtype)
        return self.given(self.splat(loaded, kind), dtype)

    def given(self, value: str, dtype: DType) -> Expr:
        self.known[expr := Expr("argument", dtype)] = value
        return expr

    def _emit(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "levels":
            return self._levels(args[0])
        if expr.op != "unit":
            return super()._emit(expr, args)
        plane, offset, dtype = expr.detail
        address = self.code.at(
            "i8", self._addresses[plane], self.first * dtype.itemsize + offset * PANEL_ROWS
        )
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


def code_as_float(field: CodeField, place: int) -> Expr:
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
        code = module.function(self.name, f"{PARAMETERS}, ptr noalias %out")
        for block, number, rows in self.planes.walk(code, PANEL_ROWS):
            run, out = (
                self.planes.runs[number],
                code.at("float", "%out", block * length * self.stride),
            )
            for field in run.codes:
                x = (
                    code_as_float(field, 0)
                    if run.zero is None
                    else code_as_float(field, 0) - run.zero
                )
                x = x * run.scale if run.minimum is None else ir.mad(x, run.scale, run.minimum)
                rows.store(
                    rows.value(x), code.at("float", out, field.position * self.stride), FLOAT32
                )
        return module
