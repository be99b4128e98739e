"""sinh, cosh and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from samediff.compiler.loop_ir.expr import Expr, copysign, mad, select, sqrt
from samediff.compiler.lowering.maths.exponential import half_exp, log1p
from samediff.compiler.lowering.maths.floats import polynomial
from samediff.core.dtypes import FLOAT32, FLOAT64

_SINH_TERMS = {FLOAT32: 5, FLOAT64: 9}
# From here on, x**2 + 1 and x**2 - 1 round to x**2.
_LARGE = 2.0**28


def sinh(x: Expr) -> Expr:
    terms = [1 / math.factorial(2 * n + 3) for n in range(_SINH_TERMS[x.dtype])]
    near = mad(x * (x * x), polynomial(x * x, terms), x)
    half = half_exp(abs(x))
    return select(abs(x) < 1, near, copysign(half - 0.25 / half, x))


def cosh(x: Expr) -> Expr:
    half = half_exp(abs(x))
    return half + 0.25 / half


def _log_of_sum(x: Expr, excess: Expr) -> Expr:
    """log(1 + excess), or log(2 x) for a large x, whose excess may have overflowed."""
    large = x > _LARGE
    result = log1p(select(large, x - 1, excess))
    return select(large, result + math.log(2), result)


def asinh(x: Expr) -> Expr:
    abs_x = abs(x)
    return copysign(_log_of_sum(abs_x, mad(abs_x, abs_x / (1 + sqrt(mad(x, x, 1))), abs_x)), x)


def acosh(x: Expr) -> Expr:
    above = x - 1
    return select(x < 1, math.nan, _log_of_sum(x, above + sqrt(mad(above, above, above * 2))))


def atanh(x: Expr) -> Expr:
    abs_x = abs(x)
    twice = abs_x * 2
    excess = select(abs_x < 0.5, mad(twice, abs_x / (1 - abs_x), twice), twice / (1 - abs_x))
    return copysign(log1p(excess) * 0.5, x)
