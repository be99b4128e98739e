"""What the float functions share: the formats' layout, polynomials and clamping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from samediff.compiler.loop_ir.expr import Expr, literal, mad, select
from samediff.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType


@dataclass(frozen=True)
class Format:
    bits: DType
    fraction_bits: int
    bias: int

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {FLOAT32: Format(INT32, 23, 127), FLOAT64: Format(INT64, 52, 1023)}


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The constant term comes first."""
    total = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = mad(total, x, coefficient)
    return total


def at_most(x: Expr, limit: float) -> Expr:
    """min(x, limit), keeping NaN."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    """max(x, limit), keeping NaN."""
    return select(x < limit, limit, x)


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    """`copysign` for a magnitude whose sign bit is clear, in one instruction less."""
    bits = FORMATS[x.dtype].bits
    sign = x.bits_as(bits) & (-1 << (8 * bits.itemsize - 1))
    return (magnitude.bits_as(bits) | sign).bits_as(x.dtype)


def power_of_two(biased: Expr, dtype: DType) -> Expr:
    """2**(biased - bias), or 0 if `biased` is 0. Only the low bits of `biased` count."""
    return (biased << FORMATS[dtype].fraction_bits).bits_as(dtype)


def scale(x: Expr, twice_biased: Expr) -> Expr:
    """x * 2**(twice_biased - 2 bias), in two steps so that it may overflow or underflow."""
    layout = FORMATS[x.dtype]
    first = (twice_biased >> 1) << layout.fraction_bits
    second = (twice_biased << layout.fraction_bits) - first
    return x * first.bits_as(x.dtype) * second.bits_as(x.dtype)
