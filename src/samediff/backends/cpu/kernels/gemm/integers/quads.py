"""The packed layout of an int8 matrix.

A *quad* is four steps of K: four bytes for each column of a panel. A panel is cut into slices of
K. A slice has a header, and then its quads, sorted into the `SECTIONS`. The header has the end of
each section as a uint16, and then a byte for each quad with its original position.

The sections are for an instruction that adds neighbouring products in int16. Such a sum is exact
for any uint8 if its positive weights add up to at most 128, and so do its negative ones.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import Expr, select
from samediff.core.cpus import CACHE_LINE
from samediff.core.dtypes import INT8, INT16, UINT8, UINT16, Array, DType
from samediff.primitives.compiler_only import BYTE_OFFSET
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

QUAD, SLICE_QUADS = 4, 256
SLICE_K = QUAD * SLICE_QUADS
IN_ORDER = 0, 1, 2, 3


class Section(NamedTuple):
    # How many neighbouring quads can be added in int16. With 0, not even one pair can.
    chain: int
    # The order in which each column's four weights are stored. It is its own inverse.
    order: tuple[int, ...] = IN_ORDER


# From the fastest to the slowest.
SECTIONS = (
    Section(4),
    Section(2),
    Section(1),
    Section(1, (0, 2, 1, 3)),
    Section(1, (0, 3, 2, 1)),
    Section(0),
)
ENDS_BYTES = 2 * len(SECTIONS)


def _header_bytes(quads: Size) -> Size:
    return sizes.ceil_div(sizes.minimum(quads, SLICE_QUADS) + ENDS_BYTES, CACHE_LINE) * CACHE_LINE


def panel_bytes(depth: Size, width: int) -> Size:
    quads = sizes.ceil_div(depth, QUAD)
    return quads * QUAD * width + sizes.ceil_div(quads, SLICE_QUADS) * _header_bytes(quads)


class Layout:
    """The same sizes, in a kernel."""

    def __init__(self, depth: Int, width: int) -> None:
        self.code, self.width, self.quads = depth.code, width, depth.ceil_div(QUAD)
        longest = self.quads.minimum(SLICE_QUADS)
        self.header = (longest + ENDS_BYTES).ceil_div(CACHE_LINE) * CACHE_LINE
        self.panel = self.quads * QUAD * width + self.quads.ceil_div(SLICE_QUADS) * self.header

    def offset(self, panel: Int, part: Int) -> Int:
        return panel * self.panel + part * (self.header + SLICE_K * self.width)


@dataclass(frozen=True)
class QuadPacker:
    """Writes a slice, from an ordinary panel whose rows from `depth` on need not be set."""

    width: int
    # What is taken from each byte.
    offset: int
    # Without it, all quads are in the first section.
    is_sorted: bool

    @property
    def name(self) -> str:
        return f"samediff_quads_{self.width}_{self.offset}_{int(self.is_sorted)}"

    def module(self) -> Module:
        module = Module()
        code = module.function(self.name, "ptr %panel, i64 %depth, ptr %slice, i64 %header")
        vec, row = Vectors(code, QUAD * self.width), Vectors(code, self.width)
        count, numbers = code.int("%depth").ceil_div(QUAD), code.stack("i64", SLICE_QUADS)
        with code.range(code.int("%depth"), count * QUAD) as k:
            row.store(row.literal(self.offset, INT8), code.at("i8", "%panel", k * self.width), INT8)

        def quad(position: Int, order: Sequence[int] = IN_ORDER) -> str:
            rows = vec.load(code.at("i8", "%panel", position * vec.lanes), INT8)
            rows = vec.operation("xor", INT8, rows, vec.literal(self.offset, INT8))
            lanes = [k * self.width + column for column in range(self.width) for k in order]
            return vec.shuffle(vec.type(INT8), rows, "poison", lanes)

        with code.range(0, count) as position:
            code.set_word(numbers, position, (len(SECTIONS) - 1) * self.is_sorted)
        for number, (chain, order) in list(enumerate(SECTIONS[:-1]))[::-1] * self.is_sorted:
            with code.range(0, count - (chain - 1), chain) as first:
                positions = [first + step for step in range(chain)]
                with code.when(_fit(vec, [quad(x, order) for x in positions])):
                    for position in positions:
                        code.set_word(numbers, position, number)
        done = code.variable("i64", 0)
        for number, section in enumerate(SECTIONS):
            with (
                code.range(0, count) as position,
                code.when(code.word(numbers, position).equals(number)),
            ):
                place = code.int(done.get())
                address = code.at("i8", "%slice", code.int("%header") + place * vec.lanes)
                vec.store(quad(position, section.order), address, INT8)
                _store(code, "i8", position, code.at("i8", "%slice", place + ENDS_BYTES))
                done.set(place + 1)
            _store(code, "i16", done.get(), code.at("i16", "%slice", number))
        return module


def _store(code: Code, kind: str, number: object, address: str) -> None:
    code.do(f"store {kind} {code.let(f'trunc i64 {number} to {kind}')}, ptr {address}")


def _fit(vec: Vectors, quads: Sequence[str]) -> str:
    """Whether int16 holds the sum of these quads' pairs of products."""
    code, pairs = vec.code, Vectors(vec.code, vec.lanes // 2)
    weights = []
    for quad, first in itertools.product(quads, range(2)):
        weights.append(Expr("argument", INT8))
        pairs.known[weights[-1]] = vec.shuffle(
            vec.type(INT8), quad, "poison", range(first, vec.lanes, 2)
        )
    wide = [x.to(INT16) for x in weights]
    positive, negative = (
        functools.reduce(Expr.__add__, (select(x > 0, x, 0) for x in signed))
        for signed in (wide, map(Expr.__neg__, wide))
    )
    return code.let(f"xor i1 {pairs.any(pairs.value((positive > 128) | (negative > 128)))}, true")


def as_panels(packed: Array, depth: int, width: int, dtype: DType) -> Array:
    """The packed bytes as ordinary panels, of the shape (panels, depth, width)."""
    quads = -(-depth // QUAD)
    header, size = (
        sizes.evaluate(x, {}) for x in (_header_bytes(quads), panel_bytes(depth, width))
    )
    panels = packed.view(UINT8).reshape(-1, size)
    ordered = np.empty((len(panels), quads, width, QUAD), UINT8)
    for first in range(0, quads, SLICE_QUADS):
        count = min(quads - first, SLICE_QUADS)
        part = panels[:, first // SLICE_QUADS * (header + SLICE_K * width) :]
        positions = first + part[:, ENDS_BYTES : ENDS_BYTES + count].astype(int)
        stored = part[:, header : header + count * QUAD * width].reshape(-1, count, width, QUAD)
        ends = part[:, :ENDS_BYTES].view(UINT16)
        numbers = (np.arange(count)[:, None] >= ends[:, None]).sum(-1)
        for number, section in enumerate(SECTIONS):
            panel, place = np.nonzero(numbers == number)
            ordered[panel, positions[panel, place]] = stored[panel, place][..., section.order]
    rows: Array = ordered.swapaxes(2, 3).reshape(len(panels), -1, width)[:, :depth]
    return rows ^ np.uint8(BYTE_OFFSET * (dtype == UINT8))
