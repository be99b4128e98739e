"""The circular functions and their inverses. An angle is reduced in float64, whatever its type."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from samediff.compiler.loop_ir.expr import Expr, copysign, fma, literal, mad, select, sqrt, when
from samediff.compiler.lowering.maths import coefficients
from samediff.compiler.lowering.maths.floats import FORMATS, polynomial
from samediff.compiler.lowering.maths.pairs import Pair
from samediff.compiler.lowering.maths.range_reduction import MODERATE, reduce_huge, reduce_moderate
from samediff.core.dtypes import FLOAT32, FLOAT64, DType

_TAYLOR_TERMS = {FLOAT32: 4, FLOAT64: 8}


def sine_and_cosine(angle: Pair, dtype: DType) -> tuple[Expr, Expr]:
    """The sine and cosine of an angle up to pi / 4. Only float64 uses the angle's low part."""
    r, low = angle
    square = r * r
    terms = range(1, _TAYLOR_TERMS[dtype] + 1)
    odd = polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    even = polynomial(square, [(-1) ** (n + 1) / math.factorial(2 * n + 2) for n in terms])
    even = mad(square, even, -0.5)
    if dtype == FLOAT32:
        return mad(r * square, odd, r), mad(square, even, 1)
    return r + mad(r * square, odd, low), 1 + mad(square, even, -(r * low))


def _with_reduced_angle(x: Expr, function: Callable[[Expr, Expr, Expr], Expr]) -> Expr:
    """`function(quadrant, sine, cosine)`, where the last two are of |x| after range reduction."""

    def finish(quadrant: Expr, remainder: Pair) -> Expr:
        if x.dtype == FLOAT32:
            remainder = Pair(remainder.high.to(FLOAT32), remainder.low)
        return function(quadrant, *sine_and_cosine(remainder, x.dtype))

    magnitude = abs(x).to(FLOAT64)
    moderate, finite = abs(x) < MODERATE, abs(x) < math.inf
    near = finish(*reduce_moderate(select(moderate, magnitude, 0), precise=x.dtype == FLOAT64))
    far = finish(*reduce_huge(magnitude, FORMATS[x.dtype].bias))
    return select(finite, when(finite & ~moderate, far, near), math.nan)


def _sine_in_quadrant(quadrant: Expr, sine: Expr, cosine: Expr) -> Expr:
    result = select((quadrant & 1).equals(0), sine, cosine)
    return select((quadrant & 2).equals(0), result, -result)


def _tangent_in_quadrant(quadrant: Expr, sine: Expr, cosine: Expr) -> Expr:
    even = (quadrant & 1).equals(0)
    return select(even, sine, -cosine) / select(even, cosine, sine)


def sin(x: Expr) -> Expr:
    return _with_reduced_angle(x, _sine_in_quadrant) * copysign(1, x)


def cos(x: Expr) -> Expr:
    return _with_reduced_angle(x, lambda q, sine, cosine: _sine_in_quadrant(q + 1, sine, cosine))


def tan(x: Expr) -> Expr:
    return _with_reduced_angle(x, _tangent_in_quadrant) * copysign(1, x)


def atan2(y: Expr, x: Expr) -> Expr:
    """A multiple of pi / 4, plus or minus the arctangent of a number below 1 / 2."""
    steep = abs(y) > abs(x)
    less, more = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    diagonal = less * 2 > more
    # Halved where the sum could overflow. The difference is exact.
    scale = select(more > 1, 0.5, literal(1, x.dtype))
    less_scaled, more_scaled = less * scale, more * scale
    t = select(diagonal, less_scaled - more_scaled, less) / select(
        diagonal, less_scaled + more_scaled, more
    )
    both_infinite = less.equals(math.inf)
    t = select(more.equals(0) & less.equals(0) | both_infinite & more.equals(less), 0, t)
    table = coefficients.ATAN_32 if x.dtype == FLOAT32 else coefficients.ATAN_64
    remainder = mad(t * (t * t), polynomial(t * t, table), t)

    eighths = (diagonal | both_infinite).to(x.dtype)
    backwards = copysign(1, x) < 0
    eighths = select(steep, 2 - eighths, eighths)
    eighths = select(backwards, 4 - eighths, eighths)
    remainder = select(steep ^ backwards, -remainder, remainder)
    high = float(np.array(math.pi / 4, x.dtype))
    low = math.pi / 4 - high + coefficients.HALF_PI_PARTS[1] / 2
    return copysign(mad(eighths, high, mad(eighths, low, remainder)), y)


def atan(x: Expr) -> Expr:
    return atan2(x, literal(1, x.dtype))


def asin(x: Expr) -> Expr:
    return atan2(x, sqrt(fma(-x, x, 1)))


def acos(x: Expr) -> Expr:
    return atan2(sqrt(fma(-x, x, 1)), x)
