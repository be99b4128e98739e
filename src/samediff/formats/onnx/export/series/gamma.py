"""log |gamma| and its derivatives, in float64, on the same intervals as the compiler's."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.compiler.lowering.maths import coefficients
from samediff.formats.onnx.export.series.elementary import log1p
from samediff.formats.onnx.export.series.floats import (
    is_whole,
    on_new_axis,
    polynomial,
    reduce_first_axis,
)
from samediff.formats.onnx.export.series.zeta import zeta
from samediff.primitives import Value
from samediff.primitives.gamma import STIRLING, STIRLING_FROM
from samediff.primitives.trigonometry import sin

_REFLECTED = -0.75
# Factorials up to here are multiplied out. They are within a few roundings of exact.
_SMALL_FACTORIAL = 32


def _stirling_rest(x: Value) -> Value:
    inverse = 1 / x
    return polynomial(inverse * inverse, STIRLING) / x


def _steps(z: Value) -> tuple[Value, Value]:
    """The t in [-0.75, 0.25) that differs from z by a whole number; z - 1, z - 2 and so on."""
    t = z - p.floor(z)
    offset = p.select(z < 0.25, z, p.select(t < 0.25, t, t - 1))
    return offset, z - on_new_axis(z, range(1, STIRLING_FROM - 1))


def _sine_of_pi(x: Value) -> Value:
    """sin(pi x), up to its sign."""
    return sin((x - p.rint(x)) * math.pi)


def _near_lgamma(z: Value) -> Value:
    """lgamma for z from -0.75 to 10."""
    t, below = _steps(z)
    descent = p.log(reduce_first_axis("prod", p.select(below >= 1.25, below, 1)))
    ascent = p.log(p.select(z < 0.25, p.absolute(z * (z + 1)), z))
    return t * polynomial(t + 0.25, coefficients.LGAMMA) + p.select(z < 1.25, -ascent, descent)


def lgamma(x: Value) -> Value:
    reflected = x < _REFLECTED
    z = p.select(reflected, -x, x)
    far = (z - 0.5) * (p.log(z) - 1) + (_stirling_rest(z) + (math.log(2 * math.pi) - 1) / 2)
    result = p.select(z >= STIRLING_FROM, far, _near_lgamma(z))
    mirrored = -p.log(p.absolute(_sine_of_pi(x) * x) / math.pi) - result
    pole = (x <= 0) & is_whole(x)
    return p.select(pole, math.inf, p.select(reflected, mirrored, result))


def unreflected_digamma(z: Value) -> Value:
    """digamma for z of at least -0.75."""
    t, below = _steps(z)
    inverse = 1 / z
    descent = reduce_first_axis("sum", p.select(below >= 1.25, 1 / below, 0))
    steps = p.select(z < 1.25, -inverse - p.select(z < 0.25, 1 / (z + 1), 0), descent)
    root, root_rest = coefficients.DIGAMMA_ROOT_PARTS
    near = (t - (root - 2) - root_rest) * polynomial(t + 0.25, coefficients.DIGAMMA) + steps
    series = polynomial(inverse * inverse, [c * (2 * j + 1) for j, c in enumerate(STIRLING)])
    return p.select(z >= STIRLING_FROM, p.log(z) - (series / z + 0.5) / z, near)


def digamma(x: Value) -> Value:
    reflected = x < _REFLECTED
    result = unreflected_digamma(p.select(reflected, 1 - x, x))
    # The cosine as a sine, which is exact at its zeros.
    cosine = _sine_of_pi(0.5 - p.absolute(x - p.rint(x)))
    mirrored = p.select(is_whole(x), math.nan, result - cosine / _sine_of_pi(x) * math.pi)
    return p.select(reflected, mirrored, result)


def polygamma(n: Value, x: Value) -> Value:
    """(-1)**(n + 1) n! zeta(n + 1, x). A large n! goes into the terms, to keep them in range."""
    small, k = n <= _SMALL_FACTORIAL, on_new_axis(n, range(2, _SMALL_FACTORIAL + 1))
    factorial = reduce_first_axis("prod", p.select(small & (k <= n), k, 1))
    # The (n + 1)th root of n!, by Stirling's series.
    count = n + 1
    rest = (_stirling_rest(count) + p.log(2 * math.pi / count) * 0.5) / count
    size = factorial * zeta(count, x, 0, p.select(small, 1, count * p.exp(rest - 1)))
    result = p.select(p.equal(n, 0), digamma(x), p.select(is_whole(n * 0.5), -size, size))
    return p.select((n >= 0) & (n < math.inf) & is_whole(n), result, math.nan)


def log_gamma_weight(a: Value, x: Value) -> Value:
    """The same formula as the primitive's reference, in `primitives/gamma.py`."""
    log_ratio = p.select(x > a * 0.5, log1p((x - a) / a), p.log(x / a))
    far = a * log_ratio + (a - x) + (p.log(a / (2 * math.pi)) * 0.5 - _stirling_rest(a))
    near = a * p.log(x) - x - _near_lgamma(a)
    return p.select(a < 0, math.nan, p.select(a < STIRLING_FROM, near, far))
