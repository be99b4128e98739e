"""Each processor's dot product: it adds four products of bytes to each int32 lane."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import INT8, INT16, INT32, UINT32, DType


@dataclass(frozen=True)
class DotProduct:
    name: str
    # emit(vec, totals, a, b). Totals are int32, and each 32-bit lane of a and b holds four bytes.
    emit: Callable[[Vectors, str, str, str], str]
    # If set, `emit` instead adds two products to each int16 lane, with saturation. This then adds
    # such totals, times a factor, to those in int32.
    widen: Callable[[Vectors, str, str, int], str] | None = None
    # Whether the bytes of a are taken as signed. Those of b always are.
    is_signed: bool = False

    @property
    def saturates(self) -> bool:
        return self.widen is not None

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
    name = "avx2.pmadd.ub.sw" if vec.lanes == 8 else "avx512.pmaddubs.w.512"
    shorts = Vectors(vec.code, 2 * vec.lanes)
    pairs = vec.code.call(shorts.type(INT16), f"llvm.x86.{name}", _bytes(vec, a), _bytes(vec, b))
    return shorts.operation("add", INT16, totals, pairs)


def _widen_pairs(vec: Vectors, totals: str, pairs: str, factor: int) -> str:
    return add_shorts(vec, totals, pairs, Vectors(vec.code, 2 * vec.lanes).literal(factor, INT16))


def add_pairs(vec: Vectors, totals: str, words: str, shorts: str) -> str:
    """On x86: adds two products of int16 to each total. With VNNI, it is one instruction."""
    kind = Vectors(vec.code, 2 * vec.lanes).type(INT16)
    return add_shorts(
        vec, totals, vec.code.let(f"bitcast {vec.type(INT32)} {words} to {kind}"), shorts
    )


def add_shorts(vec: Vectors, totals: str, a: str, b: str) -> str:
    name = "avx2.pmadd.wd" if vec.lanes == 8 else "avx512.pmaddw.d.512"
    kind = Vectors(vec.code, 2 * vec.lanes).type(INT16)
    sums = vec.code.call(vec.type(INT32), f"llvm.x86.{name}", (kind, a), (kind, b))
    return vec.operation("add", INT32, totals, sums)


def alternate_bytes(vec: Vectors, x: str, dtype: DType, *, is_odd: bool) -> str:
    """The even or the odd bytes of x, widened to int16 or uint16."""
    shorts = Vectors(vec.code, 2 * vec.lanes)
    x, eight = (
        vec.code.let(f"bitcast {vec.type(INT32)} {x} to {shorts.type(dtype)}"),
        shorts.literal(8, dtype),
    )
    return shorts.operation(
        "shr", dtype, x if is_odd else shorts.operation("shl", dtype, x, eight), eight
    )


def shuffle_bytes(vec: Vectors, x: str, order: str) -> str:
    """Where the instruction saturates: picks bytes of x."""
    name = "avx2.pshuf.b" if vec.lanes == 8 else "avx512.pshuf.b.512"
    kind, _ = operand = _bytes(vec, x)
    picked = vec.code.call(kind, f"llvm.x86.{name}", operand, _bytes(vec, order))
    return vec.code.let(f"bitcast {kind} {picked} to {vec.type(INT32)}")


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


PORTABLE = DotProduct("portable", _portable)


def dot_product_for(target: Target) -> DotProduct:
    has_vnni = target.has("avx512vnni" if target.has_mask_registers else "avxvnni")
    if target.is_x86 and target.lanes >= 8:
        return DotProduct("vnni", _vnni) if has_vnni else DotProduct("pairs", _pairs, _widen_pairs)
    if target.is_arm and target.has("dotprod"):
        return DotProduct("sdot", _sdot, is_signed=True)
    return PORTABLE
