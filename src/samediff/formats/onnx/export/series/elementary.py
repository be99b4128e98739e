"""Exponential, circular, hyperbolic and error functions, in float32 or float64."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.compiler.lowering.maths import coefficients
from samediff.core.dtypes import FLOAT32
from samediff.formats.onnx.export.series.floats import at_most, has_sign, polynomial, with_sign_of
from samediff.primitives import Value
from samediff.primitives.trigonometry import cos, sin

# From here on, x**2 + 1 and x**2 - 1 round to x**2.
_LARGE = 2.0**28


def expm1(x: Value) -> Value:
    # Kahan's method: (u - 1) / log u varies slowly, so the rounding of u cancels.
    u = p.exp(x)
    less_one = u - 1
    result = p.select(p.absolute(x) < 1, less_one * (x / p.log(u)), less_one)
    return p.select(p.absolute(less_one) > 0, result, x)


def log1p(x: Value) -> Value:
    # As in expm1, with the same quotient the other way up.
    u = x + 1
    less_one = u - 1
    return p.select((p.absolute(less_one) > 0) & (u < math.inf), p.log(u) * (x / less_one), x)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def atan2(y: Value, x: Value) -> Value:
    """From the angle in the first octant, whose tangent is brought below 1 / 2."""
    height, width = p.absolute(y), p.absolute(x)
    steep = height > width
    less, more = p.select(steep, width, height), p.select(steep, height, width)
    # Equal sides may both be 0 or infinite.
    t = p.select(p.equal(less, more), p.cast(less > 0, x.dtype), less / more)
    diagonal = t > 0.5
    t = p.select(diagonal, (t - 1) / (t + 1), t)
    square = t * t
    table = coefficients.ATAN_32 if x.dtype == FLOAT32 else coefficients.ATAN_64
    angle = t * square * polynomial(square, table) + t
    angle = p.select(diagonal, angle + math.pi / 4, angle)
    angle = p.select(steep, math.pi / 2 - angle, angle)
    return with_sign_of(p.select(has_sign(x), math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    return atan2(x, p.constant(1, x.dtype))


def _complement(x: Value) -> Value:
    return p.sqrt((1 - x) * (1 + x))


def asin(x: Value) -> Value:
    return atan2(x, _complement(x))


def acos(x: Value) -> Value:
    return atan2(_complement(x), x)


def _half_exp(x: Value) -> Value:
    """exp(x) / 2, which is finite a little further than exp(x)."""
    root = p.exp(x * 0.5)
    return p.select(x < 80, p.exp(x) * 0.5, root * 0.5 * root)


def sinh(x: Value) -> Value:
    size = p.absolute(x)
    grown, half = expm1(size), _half_exp(size)
    near = (grown + grown / (grown + 1)) * 0.5
    return with_sign_of(p.select(size < 1, near, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = _half_exp(p.absolute(x))
    return half + 0.25 / half


def _log_of_sum(x: Value, excess: Value) -> Value:
    """log(1 + excess), or log(2 x) for a large x, whose excess may have overflowed."""
    return p.select(x > _LARGE, p.log(x) + math.log(2), log1p(excess))


def asinh(x: Value) -> Value:
    size, square = p.absolute(x), x * x
    return with_sign_of(_log_of_sum(size, size + square / (1 + p.sqrt(square + 1))), x)


def acosh(x: Value) -> Value:
    above = x - 1
    return p.select(x < 1, math.nan, _log_of_sum(x, above + p.sqrt(above * (x + 1))))


def atanh(x: Value) -> Value:
    size = p.absolute(x)
    return with_sign_of(log1p(size * 2 / (1 - size)) * 0.5, x)


def _erf_below_one(x: Value) -> Value:
    table = coefficients.ERF_32 if x.dtype == FLOAT32 else coefficients.ERF_64
    return x * polynomial(x * x, table) + x


def _erfc_of_positive(x: Value) -> Value:
    x = at_most(x, 28)
    table = coefficients.ERFC_32 if x.dtype == FLOAT32 else coefficients.ERFC_64
    scaled = polynomial((x - 3) / (x + 3), table) / (x * 2 + 1)
    # exp would magnify the rounding of x**2, so x is split into a part with an exact square.
    high = p.floor(x * 128) / 128
    return scaled * p.exp((high - x) * (high + x)) * p.exp(-(high * high))


def erf(x: Value) -> Value:
    size = p.absolute(x)
    return with_sign_of(p.select(size < 1, _erf_below_one(size), 1 - _erfc_of_positive(size)), x)


def erfc(x: Value) -> Value:
    size = p.absolute(x)
    tail = _erfc_of_positive(size)
    return p.select(size < 0.5, 1 - _erf_below_one(x), p.select(x < 0, 2 - tail, tail))
