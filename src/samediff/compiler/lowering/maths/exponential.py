"""exp, log and their relatives, by range reduction and polynomials."""

from __future__ import annotations

import math

import numpy as np

from samediff.compiler.loop_ir.expr import Expr, mad, select
from samediff.compiler.lowering.maths import coefficients
from samediff.compiler.lowering.maths.floats import (
    FORMATS,
    at_least,
    at_most,
    polynomial,
    power_of_two,
    scale,
    with_sign_of,
)
from samediff.core.dtypes import FLOAT32, FLOAT64, INT32

# log 2 in two parts. The first ends in zero bits, so its product with an exponent is exact.
LOG2_PARTS = {
    FLOAT32: (0.693145751953125, 1.4286068203094173e-06),
    FLOAT64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_REST = {FLOAT32: coefficients.EXP_32, FLOAT64: coefficients.EXP_64}
# A subnormal number times 2 to this power is normal.
_HEADROOM = 64
_LOG_TERMS = {FLOAT32: 4, FLOAT64: 10}
# Beyond these, exp is 0 or infinite.
EXP_RANGE = {FLOAT32: (-104.0, 89.0), FLOAT64: (-746.0, 710.0)}


def multiple_of_log2(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """k = round(x / log 2) as a float, and an integer whose low bits are k + offset."""
    layout = FORMATS[x.dtype]
    # Adding this constant rounds to an integer, which ends up in the low bits of the sum.
    shift = 1.5 * 2.0**layout.fraction_bits + offset
    shifted = mad(x, 1 / math.log(2), shift)
    return shifted - shift, shifted.bits_as(layout.bits)


def _reduce_exp(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """r and k + offset, with x = r + k log 2 and |r| at most log(2) / 2."""
    high, low = LOG2_PARTS[x.dtype]
    multiple, exponent = multiple_of_log2(x, offset)
    return mad(multiple, -low, mad(multiple, -high, x)), exponent


def exp_rest(r: Expr) -> Expr:
    """(exp(r) - 1 - r) / r**2 for a reduced argument."""
    return polynomial(r, _EXP_REST[r.dtype])


def _exp_of_reduced(r: Expr, factor: float = 1) -> Expr:
    return polynomial(r, [factor * c for c in (1, 1, *_EXP_REST[r.dtype])])


def exp(x: Expr) -> Expr:
    # Masked logits are common, and some CPUs are very slow to underflow. At this lower limit the
    # scale is exactly 0.
    offset = 2 * FORMATS[x.dtype].bias
    clamped = at_least(at_most(x, EXP_RANGE[x.dtype][1]), -offset * math.log(2))
    r, exponent = _reduce_exp(clamped, offset)
    return scale(_exp_of_reduced(r), exponent)


def exp_of_nonpositive(x: Expr) -> Expr:
    """exp's result for x <= 0 or NaN. It cannot overflow, so one factor can scale it."""
    offset = FORMATS[x.dtype].bias + _HEADROOM
    r, exponent = _reduce_exp(at_least(x, -offset * math.log(2)), offset)
    return _exp_of_reduced(r, 2.0**-_HEADROOM) * power_of_two(exponent, x.dtype)


def flushed_exp(x: Expr) -> Expr:
    """`exp_of_nonpositive`, but 0 for nearly all subnormal results, which are slow to multiply."""
    offset = FORMATS[x.dtype].bias
    r, exponent = _reduce_exp(at_least(x, -offset * math.log(2)), offset)
    return _exp_of_reduced(r) * power_of_two(exponent, x.dtype)


def half_exp(x: Expr) -> Expr:
    """exp(x) / 2 for x >= 0, which overflows later than exp does."""
    clamped = at_most(x, EXP_RANGE[x.dtype][1] + 1)
    r, exponent = _reduce_exp(clamped, 2 * FORMATS[x.dtype].bias - 1)
    return scale(_exp_of_reduced(r), exponent)


def short_exp(x: Expr, degree: int) -> Expr:
    """exp by a Taylor series, for an argument whose result is known to be a normal number."""
    r, exponent = _reduce_exp(x, FORMATS[x.dtype].bias)
    terms = [1 / math.factorial(n) for n in range(degree + 1)]
    return polynomial(r, terms) * power_of_two(exponent, x.dtype)


def expm1(x: Expr) -> Expr:
    clamped = at_least(at_most(x, EXP_RANGE[x.dtype][1]), -40)
    r, exponent = _reduce_exp(clamped, FORMATS[x.dtype].bias - 1)
    small = mad(r * r, exp_rest(r), r)
    # 2**k (1 + small) - 1, at half scale so that 2**k itself cannot overflow.
    half = power_of_two(exponent, x.dtype)
    result = select(half.equals(0.5), small, mad(half, small, half - 0.5) * 2)
    return select(x.equals(0), x, result)


def tanh(x: Expr) -> Expr:
    r, exponent = _reduce_exp(at_most(abs(x), 20) * 2, FORMATS[x.dtype].bias)
    power = power_of_two(exponent, x.dtype)
    grown = mad(power, mad(r * r, exp_rest(r), r), power - 1)
    return with_sign_of(x, grown / (grown + 2))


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
