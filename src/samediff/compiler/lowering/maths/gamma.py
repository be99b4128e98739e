"""log |gamma| and its derivatives, in float64 whatever the type.

Below 10, gamma(x + 1) = x gamma(x) leads to a polynomial on [1.25, 2.25]. From 10 on, Stirling's
series serves (DLMF 5.11.1 and 5.11.2), and for negative x the reflection formula (DLMF 5.5.3).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff.compiler.loop_ir.expr import Expr, floor, iterate, literal, mad, rint, select, when
from samediff.compiler.lowering.maths import coefficients, pairs
from samediff.compiler.lowering.maths.exponential import log, log1p
from samediff.compiler.lowering.maths.floats import polynomial
from samediff.compiler.lowering.maths.pairs import Pair
from samediff.compiler.lowering.maths.power import precise_log
from samediff.compiler.lowering.maths.trigonometry import sine_and_cosine
from samediff.compiler.lowering.maths.zeta import scaled_zeta
from samediff.core.dtypes import FLOAT64
from samediff.primitives.gamma import STIRLING, STIRLING_FROM

_REFLECTED = -0.75
# The last factorial that a float64 holds exactly.
_EXACT_FACTORIAL = 22


def _stirling_correction(x: Expr) -> Expr:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, STIRLING)


def _recur_down(x: Expr, start: float, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Fold `combine(total, z)` over z = x - 1, x - 2 and so on down to 1.25, for an x below 10."""
    return iterate(
        [select(x < STIRLING_FROM, x, 0), literal(start, FLOAT64)],
        lambda z, total: z >= 2.25,
        lambda z, total: [z - 1, combine(total, z - 1)],
    )[1]


def _offset(x: Expr) -> Expr:
    """The t from -0.75 to 0.25 that differs from x by a whole number."""
    t = x - floor(x)
    return select(x < 0.25, x, select(t < 0.25, t, t - 1))


def _sine_and_cosine_of_pi(x: Expr) -> tuple[Expr, Expr]:
    """sin(pi x) and cos(pi x), up to a common sign."""
    halves = rint((x - rint(x)) * 2)
    pi = pairs.pair(*(2 * part for part in coefficients.HALF_PI_PARTS[:2]))
    sine, cosine = sine_and_cosine(pairs.times(pi, x - rint(x) - halves * 0.5), FLOAT64)
    return select(halves.equals(0), sine, cosine), select(halves.equals(0), cosine, -sine)


def lgamma(x: Expr) -> Expr:
    dtype, x = x.dtype, x.to(FLOAT64)
    reflected = x < _REFLECTED
    z = select(reflected, -x, x)
    t = _offset(z)
    raised, large = z < 1.25, z >= STIRLING_FROM
    product = select(z < 0.25, abs(mad(z, z, z)), z)
    logarithm = log(select(raised | large, product, _recur_down(z, 1, lambda total, z: total * z)))
    near = mad(t, polynomial(t + 0.25, coefficients.LGAMMA), select(raised, -logarithm, logarithm))
    far = mad(z - 0.5, logarithm - 1, _stirling_correction(z) + (math.log(2 * math.pi) - 1) / 2)
    result = select(large, far, near)
    sine, _ = _sine_and_cosine_of_pi(x)
    mirrored = select(sine.equals(0), math.inf, -log(abs(sine * x) / math.pi) - result)
    return select(abs(x).equals(math.inf), math.inf, when(reflected, mirrored, result)).to(dtype)


def digamma(x: Expr) -> Expr:
    dtype, x = x.dtype, x.to(FLOAT64)
    reflected = x < _REFLECTED
    z = select(reflected, 1 - x, x)
    t = _offset(z)
    root, root_rest = coefficients.DIGAMMA_ROOT_PARTS
    steps = select(
        z < 1.25,
        -1 / z - select(z < 0.25, 1 / (z + 1), 0),
        _recur_down(z, 0, lambda total, z: total + 1 / z),
    )
    near = mad(t - (root - 2) - root_rest, polynomial(t + 0.25, coefficients.DIGAMMA), steps)
    inverse = 1 / z
    series = polynomial(inverse * inverse, [c * (2 * j + 1) for j, c in enumerate(STIRLING)])
    result = select(z >= STIRLING_FROM, log(z) - inverse * mad(inverse, series, 0.5), near)
    sine, cosine = _sine_and_cosine_of_pi(x)
    mirrored = select(sine.equals(0), math.nan, mad(cosine / sine, -math.pi, result))
    return when(reflected, mirrored, result).to(dtype)


def _log_factorial(n: Expr) -> Pair:
    small = n <= _EXACT_FACTORIAL
    _, factorial = iterate(
        [select(small, n, 0), literal(1, FLOAT64)],
        lambda k, product: k > 1,
        lambda k, product: [k - 1, product * k],
    )
    logarithm = precise_log(pairs.pair(select(small, factorial, n)))
    rest = pairs.exact_sum(-n, _stirling_correction(n) + math.log(2 * math.pi) / 2)
    stirling = pairs.add(pairs.times(logarithm, n + 0.5), rest)
    return Pair(*(select(small, a, b) for a, b in zip(logarithm, stirling, strict=True)))


def polygamma(n: Expr, x: Expr) -> Expr:
    """(-1)**(n + 1) n! zeta(n + 1, x), where either factor alone may be out of range."""
    dtype, n, x = x.dtype, n.to(FLOAT64), x.to(FLOAT64)
    value = scaled_zeta(n + 1, x, _log_factorial(n))
    result = when(n.equals(0), digamma(x), select(floor(n * 0.5).equals(n * 0.5), -value, value))
    return select((n >= 0) & (n < math.inf) & floor(n).equals(n), result, math.nan).to(dtype)


def log_gamma_weight(a: Expr, x: Expr) -> Expr:
    """log(x**a exp(-x) / gamma(a)), computed like its reference in `primitives/gamma.py`."""
    dtype, a, x = a.dtype, a.to(FLOAT64), x.to(FLOAT64)
    log_ratio = select(x > a * 0.5, log1p((x - a) / a), log(x / a))
    far = mad(a, log_ratio, a - x) + mad(log(a / (2 * math.pi)), 0.5, -_stirling_correction(a))
    near = mad(a, log(x), -x) - lgamma(a)
    return select(a < 0, math.nan, select(a < STIRLING_FROM, near, far)).to(dtype)
