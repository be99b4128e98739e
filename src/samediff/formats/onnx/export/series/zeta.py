"""The Hurwitz zeta function and its derivatives in x, in float64.

The formula is Euler and Maclaurin's, as `compiler/lowering/maths/zeta.py` sets it out.
"""

from __future__ import annotations

import itertools
import math

from samediff import primitives as p
from samediff.formats.export.decompositions import is_nan
from samediff.formats.onnx.export.series.floats import (
    at_most,
    is_whole,
    on_new_axis,
    reduce_first_axis,
)
from samediff.primitives import Value
from samediff.primitives.special import euler_maclaurin_weights

# More terms and fewer corrections than the kernels take, since terms add no nodes.
_TERMS, _CORRECTIONS = 12, 8


def zeta(x: Value, q: Value, order: int, unit: Value | None = None) -> Value:
    """With a unit, the result is multiplied by unit**x, without leaving the range on the way."""
    if order:
        result = p.select(q > 0, of_positive(x, q, order, unit), math.nan)
    else:
        result = p.select((q <= 0) & is_whole(q), math.inf, _off_the_poles(x, q, unit))
    result = p.select(p.equal(q, math.inf), 0, result)
    result = p.select(p.equal(x, 1), (-1) ** order * math.inf, result)
    return p.select((x >= 1) & ~is_nan(q), result, math.nan)


def _off_the_poles(x: Value, q: Value, unit: Value | None) -> Value:
    """Below 0 and for a whole x, the terms with a negative base are two series in -q."""
    negative, fraction = q < 0, q - p.floor(q)
    starts = (p.select(negative, fraction, q), p.ceil(q) - q, 1 - q)
    stacked = p.concat([p.reshape(start, (1, *q.shape)) for start in starts], 0)
    sums = of_positive(x, stacked, 0, unit)
    above, below, beyond = (p.reshape(p.narrow(sums, 0, k, 1), q.shape) for k in range(3))
    sign = p.select(is_whole(x * 0.5), p.constant(1, x.dtype), -1)
    mirrored = above + sign * below - sign * beyond
    # Where series of opposite signs overflow, the nearer pole decides.
    mirrored = p.select(is_nan(mirrored), p.select(fraction > 0.5, sign, 1) * math.inf, mirrored)
    return p.select(negative, p.select(is_whole(x) & (x < math.inf), mirrored, math.nan), above)


def of_positive(x: Value, q: Value, order: int, unit: Value | None = None) -> Value:
    """zeta, or its derivative of this order, for x > 1 and a finite q > 0."""
    x, count = at_most(x, 1e300), _TERMS + 3 * order

    def power(shift: Value, exponent: Value) -> tuple[Value, Value, Value]:
        """q + shift, its power and minus its logarithm, corrected for the sum's rounding."""
        base = q + shift
        taken = base - q
        lost = ((q - (base - taken)) + (shift - taken)) / base
        value = p.power(base if unit is None else base / unit, exponent)
        return base, value * at_most(p.absolute(exponent * lost + 1), 2), -(p.log(base) + lost)

    _, terms, slope = power(on_new_axis(q, range(count)), -x)
    for _ in range(order):
        terms = terms * slope
    total = reduce_first_axis("sum", terms)

    a, size, slope = power(p.constant(count, q.dtype), 1 - x)
    corrections = _corrections(x, 1 / a, order)
    # Leibniz's rule for a**(1 - x) times the bracket, by Horner's rule in -log a.
    pole = 1 / (x - 1)
    bracket = pole + corrections[0]
    for m in range(1, order + 1):
        pole = pole / (1 - x)
        coefficient = pole + corrections[m] if m < len(corrections) else pole
        bracket = bracket * slope + coefficient * float(math.perm(order, m))
    tail = size * bracket if unit is None else size * bracket * unit
    negligible = p.equal(size, 0) | p.equal(p.absolute(total), math.inf)
    return total + p.select(negligible, 0, tail)


def _corrections(x: Value, inverse: Value, order: int) -> list[Value]:
    """The Taylor coefficients in x of the correction terms, up to `order`. `inverse` is 1 / a."""
    *weights, last = 0.5, *map(float, euler_maclaurin_weights(_CORRECTIONS))
    series = [p.constant(last, x.dtype)]
    for shift in reversed(range(2 * _CORRECTIONS - 1)):
        factor = x + shift
        inner = [c * factor + lower for lower, c in itertools.pairwise(series)]
        series = [c * inverse for c in (series[0] * factor, *inner, series[-1])[: order + 1]]
        if shift % 2 or not shift:
            series[0] = series[0] + weights[(shift + 1) // 2]
    return [c * inverse for c in series]
