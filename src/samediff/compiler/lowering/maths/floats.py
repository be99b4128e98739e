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


def power_of_two(exponent: Expr, dtype: DType) -> Expr:
    """2**exponent for an integer exponent in the normal range."""
    layout = FORMATS[dtype]
    return ((exponent + layout.bias) << layout.fraction_bits).bits_as(dtype)


def scale(x: Expr, exponent: Expr) -> Expr:
    """x * 2**exponent, in two steps so that it may overflow or underflow gradually."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)
