"""Each processor's dot product: it adds four products of bytes to each int32 lane."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import INT8, INT16, INT32, UINT32


@dataclass(frozen=True)
class DotProduct:
    name: str
    # emit(vec, totals, a, b). All are vectors of int32, and each lane of a and b holds four bytes.
    emit: Callable[[Vectors, str, str, str], str]
    # Whether two neighbouring products are first added in int16, with saturation.
    saturates: bool = False
    # Whether the bytes of a are taken as signed. Those of b always are.
    is_signed: bool = False

    def panel_width(self, target: Target) -> int:
        return max(2 * target.lanes, 16)

    def tile_rows(self, target: Target) -> int:
        """The most whose totals fit in registers, beside a row of the panel and temporaries."""
        vectors = self.panel_width(target) // target.lanes
        free = target.vector_registers - vectors - 1 - 2 * self.saturates
        return min(free // vectors - self.is_signed, 8)


def _bytes(vec: Vectors, x: str) -> tuple[str, str]:
    kind = Vectors(vec.code, 4 * vec.lanes).type(INT8)
    return kind, vec.code.let(f"bitcast {vec.type(INT32)} {x} to {kind}")


def _vnni(vec: Vectors, totals: str, a: str, b: str) -> str:
    name, kind = f"llvm.x86.avx512.vpdpbusd.{32 * vec.lanes}", vec.type(INT32)
    return vec.code.call(kind, name, (kind, totals), _bytes(vec, a), _bytes(vec, b))


def _pairs(vec: Vectors, totals: str, a: str, b: str) -> str:
    names = {
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }
    of_bytes, of_pairs = (f"llvm.x86.{name}" for name in names[vec.lanes])
    shorts = Vectors(vec.code, 2 * vec.lanes)
    kind = shorts.type(INT16)
    pairs = vec.code.call(kind, of_bytes, _bytes(vec, a), _bytes(vec, b))
    sums = vec.code.call(vec.type(INT32), of_pairs, (kind, pairs), (kind, shorts.literal(1, INT16)))
    return vec.operation("add", INT32, totals, sums)


def _sdot(vec: Vectors, totals: str, a: str, b: str) -> str:
    name, kind = "llvm.aarch64.neon.sdot.v4i32.v16i8", vec.type(INT32)
    return vec.code.call(kind, name, (kind, totals), _bytes(vec, a), _bytes(vec, b))


def _portable(vec: Vectors, totals: str, a: str, b: str) -> str:
    for shift in range(0, 32, 8):
        tops = (vec.operation("shl", INT32, x, vec.literal(shift, INT32)) for x in (a, b))
        pairs = zip(tops, (UINT32, INT32), strict=True)
        left, right = (vec.operation("shr", dtype, x, vec.literal(24, dtype)) for x, dtype in pairs)
        totals = vec.multiply_add(INT32, left, right, totals)
    return totals


def dot_product_for(target: Target) -> DotProduct:
    has_vnni = target.has("avx512vnni" if target.has_mask_registers else "avxvnni")
    if target.is_x86 and target.lanes >= 8:
        return (
            DotProduct("vnni", _vnni) if has_vnni else DotProduct("pairs", _pairs, saturates=True)
        )
    if target.is_arm and target.has("dotprod"):
        return DotProduct("sdot", _sdot, is_signed=True)
    return DotProduct("portable", _portable)
