"""Powers. exp(y log x) magnifies the logarithm's error, so the logarithm needs extra precision."""

from __future__ import annotations

import math

from samediff.compiler.loop_ir.expr import Expr, copysign, floor, fma, iterate, literal, mad, select
from samediff.compiler.lowering.maths import coefficients, pairs
from samediff.compiler.lowering.maths.exponential import (
    EXP_RANGE,
    LOG2_PARTS,
    atanh_series,
    exp_rest,
    multiple_of_log2,
    short_exp,
    split_normal,
    split_positive,
)
from samediff.compiler.lowering.maths.floats import (
    FORMATS,
    at_least,
    at_most,
    polynomial,
    power_of_two,
    scale,
)
from samediff.compiler.lowering.maths.pairs import Pair
from samediff.core.dtypes import FLOAT32, FLOAT64, INTEGERS

_TWO_THIRDS = (2 / 3, 2.0**-53 / 3)
_NEGLIGIBLE_LOG = -100


def short_power(base: Expr, exponent: Expr) -> Expr:
    """In float64, a power of a positive normal base that is good enough to round to float32."""
    f, binary_exponent = split_normal(base)
    s = f / (f + 2)
    logarithm = mad(binary_exponent, math.log(2), s * atanh_series(s * s, 0, 5))
    return short_exp(at_least(at_most(exponent * logarithm, 200), -400), degree=8)


def precise_log(x: Pair) -> Pair:
    """The logarithm of a positive finite number, to about 64 bits."""
    f, exponent = split_positive(x.high)
    s = pairs.divide(f, pairs.exact_ordered_sum(literal(2, FLOAT64), f))
    s = pairs.exact_ordered_sum(*s)
    square = pairs.multiply(s, s)
    two_thirds = pairs.pair(*_TWO_THIRDS)
    later = mad(square.high, atanh_series(square.high, 2, 12), two_thirds.low)
    cubic = pairs.multiply(
        pairs.multiply(square, s), pairs.exact_ordered_sum(two_thirds.high, later)
    )
    high, low = LOG2_PARTS[FLOAT64]
    total = pairs.add(Pair(s.high * 2, s.low * 2), cubic)
    total = pairs.add(total, Pair(exponent * high, mad(exponent, low, x.low / x.high)))
    return pairs.exact_ordered_sum(*total)


def precise_exp(x: Pair) -> Pair:
    """The exponential to about 56 bits. If the high part is infinite, the low part is 0."""
    lowest, highest = EXP_RANGE[FLOAT64]
    inside = (x.high > lowest) & (x.high < highest)
    clamped = at_least(at_most(x.high, highest), lowest)
    multiple, exponent = multiple_of_log2(clamped, 2 * FORMATS[FLOAT64].bias)
    high, low = LOG2_PARTS[FLOAT64]
    r = pairs.exact_sum(
        mad(multiple, -high, clamped), mad(multiple, -low, select(inside, x.low, 0))
    )
    head = pairs.exact_ordered_sum(literal(1, FLOAT64), r.high)
    rest = mad(r.high * r.high, exp_rest(r.high), mad(r.low, head.high, head.low))
    result = pairs.exact_ordered_sum(head.high, rest)
    scaled = scale(result.high, exponent)
    return Pair(scaled, select(scaled < math.inf, scale(result.low, exponent), 0))


def ratio_power(q: Expr, k: Expr, x: Expr) -> Expr:
    """(q / (q + k))**x in float64, for x, k >= 0 and q from 1e-300 to 1e300.

    The relative error grows with the result's logarithm, so only the absolute error is small.
    """
    layout = FORMATS[FLOAT64]
    # The bits of a float are nearly its logarithm, so q + k is within 1.51 times of q 2**exponent.
    gap = (q + k).bits_as(layout.bits) - q.bits_as(layout.bits)
    steps = (gap + (1 << (layout.fraction_bits - 1))) & ~layout.fraction_mask
    near = (q.bits_as(layout.bits) + steps).bits_as(FLOAT64)
    whole = literal(2.0**layout.fraction_bits, FLOAT64)
    exponent = ((steps >> layout.fraction_bits) & 0x7FF | whole.bits_as(layout.bits)).bits_as(
        FLOAT64
    ) - whole
    s = ((q - near) + k) / ((q + near) + k)
    high, low = LOG2_PARTS[FLOAT64]
    head = pairs.exact_ordered_sum(exponent * high, s + s)
    square = s * s
    rest = mad(s * square, polynomial(square, coefficients.ATANH_64), mad(exponent, low, head.low))
    estimate = -x * (head.high + rest)
    multiple, biased = multiple_of_log2(estimate, layout.bias)
    r = fma(-x, head.high, multiple * -high) + mad(-x, rest, multiple * -low)
    scaled = power_of_two(biased, FLOAT64)
    return select(estimate < _NEGLIGIBLE_LOG, 0, mad(scaled, mad(r * r, exp_rest(r), r), scaled))


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype in INTEGERS:
        return _integer_power(x, y)
    magnitude = abs(x)
    if x.dtype == FLOAT32:
        result = short_power(magnitude.to(FLOAT64), y.to(FLOAT64)).to(FLOAT32)
    else:
        result = precise_exp(pairs.times(precise_log(pairs.pair(magnitude)), y)).high
    # The special cases are those of C99's pow, Annex F.
    extreme = magnitude.equals(0) | magnitude.equals(math.inf) | abs(y).equals(math.inf)
    limit = select((magnitude > 1) ^ (y < 0), math.inf, literal(0, x.dtype))
    result = select(magnitude.equals(1), 1, select(extreme, limit, result))
    whole = floor(y).equals(y)
    odd = whole & ~floor(y * 0.5).equals(y * 0.5)
    result = select(odd, copysign(result, x), result)
    undefined = ((x < 0) & (magnitude < math.inf) & ~whole) | x.is_nan() | y.is_nan()
    return select(y.equals(0) | x.equals(1), 1, select(undefined, math.nan, result))


def _integer_power(x: Expr, y: Expr) -> Expr:
    def step(result: Expr, base: Expr, rest: Expr) -> list[Expr]:
        return [select((rest & 1).equals(0), result, result * base), base * base, rest >> 1]

    return iterate([literal(1, x.dtype), x, y], lambda result, base, rest: rest > 0, step)[0]
