"""exp, log and their relatives, by range reduction and Taylor series."""

from __future__ import annotations

import math

import numpy as np

from samediff.compiler.loop_ir.expr import Expr, copysign, mad, select
from samediff.compiler.lowering.maths.floats import (
    FORMATS,
    at_least,
    at_most,
    polynomial,
    power_of_two,
    scale,
)
from samediff.core.dtypes import FLOAT32, FLOAT64, INT32

# log 2 in two parts. The first ends in zero bits, so its product with an exponent is exact.
LOG2_PARTS = {
    FLOAT32: (0.693145751953125, 1.4286068203094173e-06),
    FLOAT64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_DEGREE = {FLOAT32: 7, FLOAT64: 13}
_LOG_TERMS = {FLOAT32: 4, FLOAT64: 10}
# Beyond these, exp is 0 or infinite.
EXP_RANGE = {FLOAT32: (-104.0, 89.0), FLOAT64: (-746.0, 710.0)}


def multiple_of_log2(x: Expr) -> tuple[Expr, Expr]:
    """round(x / log 2), as a float and as an integer."""
    layout = FORMATS[x.dtype]
    # Adding this constant rounds to an integer, which ends up in the low bits of the sum.
    shift = np.array(1.5 * 2.0**layout.fraction_bits, x.dtype)
    shifted = mad(x, 1 / math.log(2), float(shift))
    return shifted - float(shift), shifted.bits_as(layout.bits) - int(shift.view(layout.bits))


def exp_series(r: Expr, first: int, degree: int) -> Expr:
    """The terms of exp(r) from r**first on, divided by r**first."""
    return polynomial(r, [1 / math.factorial(n) for n in range(first, degree + 1)])


def _reduce_exp(x: Expr) -> tuple[Expr, Expr]:
    """r and k with x = r + k log 2 and |r| at most log(2) / 2."""
    high, low = LOG2_PARTS[x.dtype]
    multiple, exponent = multiple_of_log2(x)
    return mad(multiple, -low, mad(multiple, -high, x)), exponent


def exp(x: Expr) -> Expr:
    lowest, highest = EXP_RANGE[x.dtype]
    # Masked logits are common, and some CPUs are very slow to underflow, so that is bypassed.
    vanishes = x < lowest
    r, exponent = _reduce_exp(select(vanishes, 0, at_most(x, highest)))
    return select(vanishes, 0, scale(exp_series(r, 0, _EXP_DEGREE[x.dtype]), exponent))


def half_exp(x: Expr) -> Expr:
    """exp(x) / 2 for x >= 0, which overflows later than exp does."""
    r, exponent = _reduce_exp(at_most(x, EXP_RANGE[x.dtype][1] + 1))
    return scale(exp_series(r, 0, _EXP_DEGREE[x.dtype]), exponent - 1)


def exp_in_range(x: Expr, degree: int | None = None) -> Expr:
    """exp for an argument whose result is known to be a normal number."""
    r, exponent = _reduce_exp(x)
    return exp_series(r, 0, degree or _EXP_DEGREE[x.dtype]) * power_of_two(exponent, x.dtype)


def expm1(x: Expr) -> Expr:
    r, exponent = _reduce_exp(at_least(at_most(x, EXP_RANGE[x.dtype][1]), -40))
    small = mad(r * r, exp_series(r, 2, _EXP_DEGREE[x.dtype] + 1), r)
    # 2**k (1 + small) - 1, at half scale so that 2**k itself cannot overflow.
    half = power_of_two(exponent - 1, x.dtype)
    result = select(exponent.equals(0), small, mad(half, small, half - 0.5) * 2)
    return select(x.equals(0), x, result)


def tanh(x: Expr) -> Expr:
    grown = expm1(at_most(abs(x), 20) * 2)
    return copysign(grown / (grown + 2), x)


def split_normal(x: Expr) -> tuple[Expr, Expr]:
    """f and e with x = (1 + f) 2**e and 1 + f between sqrt(1/2) and sqrt(2), for a normal x > 0."""
    layout = FORMATS[x.dtype]
    lowest = int(np.array(math.sqrt(0.5), x.dtype).view(layout.bits))
    offset = x.bits_as(layout.bits) - lowest
    significand = ((offset & layout.fraction_mask) + lowest).bits_as(x.dtype)
    return significand - 1, (offset >> layout.fraction_bits).to(INT32).to(x.dtype)


def split_positive(x: Expr) -> tuple[Expr, Expr]:
    """`split_normal` for subnormal numbers too."""
    layout = FORMATS[x.dtype]
    subnormal = x < layout.smallest_normal
    fraction, exponent = split_normal(select(subnormal, x * 2.0**layout.fraction_bits, x))
    return fraction, select(subnormal, exponent - layout.fraction_bits, exponent)


def atanh_series(square: Expr, first: int, last: int) -> Expr:
    """The terms 2 s**(2n + 1) / (2n + 1) of 2 atanh(s), divided by s**(2 first + 1)."""
    return polynomial(square, [2 / (2 * n + 1) for n in range(first, last + 1)])


def log(x: Expr) -> Expr:
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2 s = f - s f keeps the first term exact.
    f, exponent = split_positive(x)
    high, low = LOG2_PARTS[x.dtype]
    s = f / (f + 2)
    square = s * s
    correction = s * mad(square, atanh_series(square, 1, _LOG_TERMS[x.dtype]), -f)
    result = mad(exponent, high, f + mad(exponent, low, correction))
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    rounding_error = select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return select(rounded.equals(1), x, log(rounded) + rounding_error)
