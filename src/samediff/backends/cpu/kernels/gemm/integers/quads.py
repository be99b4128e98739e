"""The packed layout of an int8 matrix.

A *quad* is four steps of K: four bytes for each column of a panel. A panel is cut into slices of
K. A slice has a header and then its quads, the safe ones first. A quad is *safe* if no two
neighbouring weights add up to more than 128 in size: then their products with any two uint8 add up
to at most 255 * 128, which int16 holds. The header is an int32 count of the safe quads, and a byte
for each quad with its original position.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from samediff.backends.llvm.builder import Int
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import INT8, INT16, UINT8, UINT16, Array, DType
from samediff.primitives.compiler_only import BYTE_OFFSET
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

QUAD, SLICE_QUADS = 4, 256
SLICE_K = QUAD * SLICE_QUADS
COUNT_BYTES = 4
_CACHE_LINE = 64


def _header_bytes(quads: Size) -> Size:
    return (
        sizes.ceil_div(sizes.minimum(quads, SLICE_QUADS) + COUNT_BYTES, _CACHE_LINE) * _CACHE_LINE
    )


def panel_bytes(depth: Size, width: int) -> Size:
    quads = sizes.ceil_div(depth, QUAD)
    return quads * QUAD * width + sizes.ceil_div(quads, SLICE_QUADS) * _header_bytes(quads)


class Layout:
    """The same sizes, in a kernel."""

    def __init__(self, depth: Int, width: int) -> None:
        self.code, self.width, self.quads = depth.code, width, depth.ceil_div(QUAD)
        longest = self.quads.minimum(SLICE_QUADS)
        self.header = (longest + COUNT_BYTES).ceil_div(_CACHE_LINE) * _CACHE_LINE
        self.panel = self.quads * QUAD * width + self.quads.ceil_div(SLICE_QUADS) * self.header

    def offset(self, panel: Int, part: Int) -> Int:
        return panel * self.panel + part * (self.header + SLICE_K * self.width)

    def pack(self, fill: Callable[[str], None], depth: Int, dtype: DType, address: str) -> None:
        """Write one slice. `fill(address)` writes it as an ordinary panel."""
        code, width, count = self.code, self.width, depth.ceil_div(QUAD)
        vec, rows = Vectors(code, QUAD * width), code.stack("i8", SLICE_K * width)
        offset = vec.literal(BYTE_OFFSET * (dtype == UINT8), INT8)
        with code.range(0, count) as number:
            vec.store(offset, code.at("i8", rows, number * vec.lanes), INT8)
        fill(rows)
        order = [k * width + column for column in range(width) for k in range(QUAD)]
        safe = code.variable("i64", 0)
        with code.range(0, count) as number:
            loaded = vec.load(code.at("i8", rows, number * vec.lanes), INT8)
            quad = vec.shuffle(
                vec.type(INT8), vec.operation("xor", INT8, loaded, offset), "poison", order
            )
            before, is_unsafe = code.int(safe.get()), _is_unsafe(vec, quad)
            place = code.choose(is_unsafe, count - 1 - (number - before), before)
            safe.set(code.choose(is_unsafe, before, before + 1))
            vec.store(quad, code.at("i8", address, self.header + place * vec.lanes), INT8)
            position = code.let(f"trunc i64 {number} to i8")
            code.do(f"store i8 {position}, ptr {code.at('i8', address, place + COUNT_BYTES)}")
        code.do(f"store i32 {code.let(f'trunc i64 {safe.get()} to i32')}, ptr {address}")


def _is_unsafe(vec: Vectors, quad: str) -> str:
    pairs = Vectors(vec.code, vec.lanes // 2)
    total = pairs.literal(128, INT16)
    for first in range(2):
        each = vec.shuffle(vec.type(INT8), quad, "poison", range(first, vec.lanes, 2))
        wide = vec.code.let(f"sext {pairs.type(INT8)} {each} to {pairs.type(INT16)}")
        total = pairs.operation("add", INT16, total, wide)
    return pairs.any(pairs.operation("lt", UINT16, pairs.literal(256, UINT16), total))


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
        positions = first + part[:, COUNT_BYTES : COUNT_BYTES + count].astype(int)
        stored = part[:, header : header + count * QUAD * width].reshape(-1, count, width, QUAD)
        ordered[np.arange(len(panels))[:, None], positions] = stored
    rows: Array = ordered.swapaxes(2, 3).reshape(len(panels), -1, width)[:, :depth]
    return rows ^ np.uint8(BYTE_OFFSET * (dtype == UINT8))
