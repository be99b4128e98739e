"""The Hurwitz zeta function and its derivatives in x, by the Euler-Maclaurin formula.

With a = q + N (DLMF 25.11.5):

    zeta(x, q) = sum of (q + k)**-x for k < N  +  a**(1 - x) * (1 / (x - 1) + corrections)
    corrections = 1 / 2a + sum of B(2j) / (2j)! * x (x + 1) ... (x + 2j - 2) / a**2j for j <= M

The corrections grow with x / a, but a**-x shrinks faster. Against the first term, the error
peaks near 2 (M / (e pi N))**2M whatever x and q are, so N and M can be fixed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from samediff.compiler.loop_ir.expr import Expr, floor, iterate, literal, mad, select, when
from samediff.compiler.lowering.maths import pairs
from samediff.compiler.lowering.maths.floats import at_least, at_most
from samediff.compiler.lowering.maths.pairs import Pair
from samediff.compiler.lowering.maths.power import (
    precise_exp,
    precise_log,
    ratio_power,
    short_power,
)
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.primitives.special import euler_maclaurin_weights

_SHORT_TERMS, _SHORT_CORRECTIONS = 4, 6
_RELATIVE_TERMS, _RELATIVE_CORRECTIONS = 7, 14
_PRECISE_TERMS, _PRECISE_CORRECTIONS = 8, 12


def zeta(x: Expr, q: Expr, order: int) -> Expr:
    dtype = x.dtype
    x, q = x.to(FLOAT64), q.to(FLOAT64)
    if order == 0 and dtype == FLOAT32:
        result = _short_series(x, q)
    elif order == 0:
        result = _relative_series(x, q)
    else:
        result = _rounded(_precise_series(x, pairs.pair(q), order))
    return _whole_domain(result, x, q, order).to(dtype)


def scaled_zeta(x: Expr, q: Expr, log_scale: Pair) -> Expr:
    """exp(log_scale) zeta(x, q), in float64."""
    result = _rounded(_precise_series(x, pairs.pair(q), 0, log_scale))
    return _whole_domain(result, x, q, 0, log_scale)


def _whole_domain(
    result: Expr, x: Expr, q: Expr, order: int, log_scale: Pair | None = None
) -> Expr:
    """Extends a result that holds for x > 1 and a finite q > 0."""
    whole_q = floor(q).equals(q)
    if order == 0:
        real = (q < 0) & ~whole_q & floor(x).equals(x)
        result = when(real, _negative_q(x, q, log_scale), select(q < 0, math.nan, result))
        result = select((q <= 0) & whole_q, math.inf, result)
    else:
        result = select(q <= 0, math.nan, result)
    result = select(q.equals(math.inf), 0, result)
    result = select(x.equals(1), (-1) ** order * math.inf, result)
    return select((x >= 1) & ~q.is_nan(), result, math.nan)


def _corrections(x: Expr, inverse: Expr, count: int, order: int) -> list[Expr]:
    """The Taylor coefficients in x, up to `order`, of the corrections; `inverse` is 1 / a."""

    ratio = x * inverse

    def times_linear(series: list[Expr], shift: int) -> list[Expr]:
        factor = mad(inverse, shift, ratio)
        result = [series[0] * factor]
        result += [mad(c, factor, d * inverse) for d, c in itertools.pairwise(series)]
        return [*result, series[-1] * inverse][: order + 1]

    *weights, last = map(float, euler_maclaurin_weights(count))
    series = [literal(last, FLOAT64)]
    for j, weight in reversed(list(enumerate(weights, 1))):
        series = times_linear(times_linear(series, 2 * j), 2 * j - 1)
        series[0] = series[0] + weight
    series = times_linear(series, 0)
    series[0] = series[0] + 0.5
    return [c * inverse for c in series]


def _short_series(x: Expr, q: Expr) -> Expr:
    """For float32 arguments, in plain float64."""
    x = select(x > 1e30, 1e30, x)
    total = short_power(q, -x)
    for k in range(1, _SHORT_TERMS):
        total = total + short_power(q + k, -x)
    a = q + _SHORT_TERMS
    magnitude = short_power(a, 1 - x)
    (corrections,) = _corrections(x, 1 / a, _SHORT_CORRECTIONS, 0)
    # Where a**(1 - x) is nothing in float32, the corrections may have overflowed.
    return total + select(magnitude < 1e-100, 0, magnitude * (1 / (x - 1) + corrections))


def _relative_series(x: Expr, q: Expr) -> Expr:
    """For float64 arguments. Only the first term and the tail need a precise logarithm.

    The other terms are fractions of the first. The less accurate one is, the smaller it is.
    """
    x = at_most(x, 1e300)
    first = precise_exp(pairs.times(precise_log(pairs.pair(q)), -x))
    moderate = at_least(at_most(q, 1e300), 1e-300)
    fractions = pairs.pair(1)
    for k in range(1, _RELATIVE_TERMS):
        fraction = ratio_power(moderate, literal(k, FLOAT64), x)
        high, low = pairs.exact_ordered_sum(fractions.high, fraction)
        fractions = Pair(high, fractions.low + low)
    total = pairs.multiply(first, fractions)
    a = pairs.exact_sum(q, literal(_RELATIVE_TERMS, FLOAT64))
    magnitude = precise_exp(pairs.times(precise_log(a), 1 - x))
    (corrections,) = _corrections(x, 1 / a.high, _RELATIVE_CORRECTIONS, 0)
    pole = pairs.divide(literal(1, FLOAT64), pairs.pair(x - 1))
    return _rounded(_with_tail(total, magnitude, pairs.add(pole, pairs.pair(corrections))))


def _precise_series(x: Expr, q: Pair, order: int, log_scale: Pair | None = None) -> Pair:
    # With q = 1 the first term of a derivative vanishes, and logarithms slow the decay of the rest.
    terms = _PRECISE_TERMS + (2 + 2 * order if order else 0)
    x = select(x > 1e300, 1e300, x)

    def signed_power(logarithm: Pair, exponent: Expr) -> tuple[Pair, Pair]:
        product = pairs.times(logarithm, exponent)
        if log_scale is not None:
            product = pairs.exact_sum(*pairs.add(product, log_scale))
        return precise_exp(product), Pair(-logarithm.high, -logarithm.low)

    def term(k: Expr) -> Pair:
        value, factor = signed_power(precise_log(_shifted(q, k)), -x)
        for _ in range(order):
            value = pairs.multiply(value, factor)
        return value

    total = _sum(terms, term)
    a = _shifted(q, literal(terms, FLOAT64))
    magnitude, minus_log = signed_power(precise_log(a), 1 - x)
    corrections = _corrections(x, 1 / a.high, _PRECISE_CORRECTIONS, order)
    # Leibniz's rule for a**(1 - x) times the bracket, by Horner's rule in -log a.
    pole = inverse = pairs.divide(literal(1, FLOAT64), pairs.pair(x - 1))
    bracket = pairs.add(pole, pairs.pair(corrections[0]))
    for m in range(1, order + 1):
        pole = pairs.multiply(pole, Pair(-inverse.high, -inverse.low))
        coefficient = pairs.add(pole, pairs.pair(corrections[m])) if m < len(corrections) else pole
        weighted = pairs.times(coefficient, literal(float(math.perm(order, m)), FLOAT64))
        bracket = pairs.add(pairs.multiply(bracket, minus_log), weighted)
    return _with_tail(total, magnitude, bracket)


def _with_tail(total: Pair, magnitude: Pair, bracket: Pair) -> Pair:
    tail = pairs.multiply(magnitude, bracket)
    negligible = magnitude.high.equals(0) | abs(total.high).equals(math.inf)
    return pairs.add(total, Pair(*(select(negligible, 0, part) for part in tail)))


def _negative_q(x: Expr, q: Expr, log_scale: Pair | None) -> Expr:
    """zeta(x, q - floor q) + (-1)**x (zeta(x, ceil q - q) - zeta(x, 1 - q)), for a whole x."""
    sign = select(floor(x * 0.5).equals(x * 0.5), 1, literal(-1, FLOAT64))

    def term(k: Expr) -> Pair:
        whole = select(k.equals(0), -floor(q), select(k.equals(1), floor(q) + 1, 1))
        start = pairs.exact_sum(whole, select(k.equals(0), q, -q))
        weight = select(k.equals(0), 1, select(k.equals(1), sign, -sign))
        return Pair(*(part * weight for part in _precise_series(x, start, 0, log_scale)))

    # Where series of opposite signs overflow, the nearer pole decides.
    result = _rounded(_sum(3, term))
    return select(result.is_nan(), select(q - floor(q) > 0.5, sign, 1) * math.inf, result)


def _shifted(q: Pair, k: Expr) -> Pair:
    high, low = pairs.exact_sum(q.high, k)
    return Pair(high, low + q.low)


def _sum(count: int, term: Callable[[Expr], Pair]) -> Pair:
    zero = literal(0, FLOAT64)
    _, high, low = iterate(
        [zero, zero, zero],
        lambda k, high, low: k < count,
        lambda k, high, low: [k + 1, *pairs.add(Pair(high, low), term(k))],
    )
    return Pair(high, low)


def _rounded(value: Pair) -> Expr:
    return select(abs(value.high) < math.inf, value.high + value.low, value.high)
