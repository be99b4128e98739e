"""The normal and logistic distribution functions, and their inverses.

Returns:
    The elementwise result. Integers give float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.graph_api.promotion import to_float, widen
from samediff.graph_api.registry import op
from samediff.primitives import Value, error_functions

# sqrt(1 / 2) as the sum of a float32 and the rest.
_ROOT_HIGH, _ROOT_LOW = 0.7071067690849304, 1.210161710447897e-08
# Below this, `ndtr` is 0 in float64.
_UNDERFLOW = -40
# Below this, so many terms of the asymptotic series of `ndtr` are enough for float64.
_TAIL, _TERMS = -12, 14


def _in_float64(function: Callable[[Value], Value], x: Value) -> Value:
    x = to_float(x)
    return p.cast(function(p.cast(x, FLOAT64)), x.dtype)


def _ndtr(x: Value) -> Value:
    # erfc(z) magnifies an error in z = -x / sqrt(2) by 2 z**2. Splitting both factors gives that
    # error (Dekker, 1971), and the first-order term then removes it.
    depth = p.stop_gradient(p.select((x < 0) & (x > _UNDERFLOW), -x, 0))
    high, z = p.cast(p.cast(depth, FLOAT32), FLOAT64), depth * math.sqrt(0.5)
    error = (high * _ROOT_HIGH - z) + (depth - high) * _ROOT_HIGH + depth * _ROOT_LOW
    half = p.erfc(x * -math.sqrt(0.5)) * 0.5
    return half - half * (2 * z * error)


@op("ndtr")
def ndtr(x: Value) -> Value:
    """The standard normal distribution function, accurate far into the lower tail.

    Examples:
        >>> samediff.math.ndtr(np.array([0.0, 1.96])).round(3)
        array([0.5  , 0.975])
    """
    return _in_float64(_ndtr, x)


def _log_ndtr(x: Value) -> Value:
    in_tail, is_upper = x < _TAIL, x > 0
    # The lesser of ndtr(x) and 1 - ndtr(x).
    lesser = _ndtr(p.select(in_tail, 0, p.select(is_upper, -x, x)))
    near = p.select(is_upper, p.log1p(-lesser), p.log(p.select(is_upper, 1, lesser)))
    # Abramowitz and Stegun 26.2.12.
    far = p.select(in_tail, x, _TAIL)
    step, series = -1 / far / far, p.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        series = (series + 1) * step * (2 * k - 1)
    tail = far * -0.5 * far - p.log(-far) - math.log(2 * math.pi) / 2 + p.log1p(series)
    return p.select(in_tail, tail, near)


@op("log_ndtr")
def log_ndtr(x: Value) -> Value:
    """log(ndtr(x)), accurate in both tails, where `ndtr` is 0 or 1."""
    return _in_float64(_log_ndtr, x)


@op("ndtri")
def ndtri(x: Value) -> Value:
    """The inverse of `ndtr`, which is NaN outside [0, 1]. It runs as a host step."""
    return _in_float64(error_functions.ndtri, x)


@op("erfinv")
def erfinv(x: Value) -> Value:
    """The inverse of `erf`, which is NaN outside [-1, 1]. It runs as a host step."""
    return _in_float64(error_functions.erfinv, x)


@op("erfcx")
def erfcx(x: Value) -> Value:
    """exp(x ** 2) * erfc(x), without overflow for a large x. It runs as a host step."""
    return _in_float64(error_functions.erfcx, x)


@op("logit")
def logit(x: Value) -> Value:
    """log(x / (1 - x)): the inverse of the sigmoid, which is NaN outside [0, 1]."""
    x = to_float(x)
    wide = widen(x)
    # Near 1 / 2 the quotient is near 1, and its rounding would be most of the logarithm.
    is_central = p.absolute(wide - 0.5) < 0.25
    central, outer = p.select(is_central, wide, 0.5), p.select(is_central, 0.5, wide)
    near = p.log1p(central * 2 - 1) - p.log1p(1 - central * 2)
    return p.cast(p.select(is_central, near, p.log(outer / (1 - outer))), x.dtype)
