"""Complex rules of the circular and hyperbolic functions, and of their inverses.

tanh and the inverses follow Kahan's "Branch cuts for complex elementary functions" (1987), whose
cuts are NumPy's. A circular function is its hyperbolic one, turned by a right angle.
"""

from __future__ import annotations

import math

import numpy as np

from samediff import primitives as p
from samediff.ir.value import Value
from samediff.primitives import trigonometry as t
from samediff.primitives.complex_rules.arithmetic import square_root
from samediff.primitives.complex_rules.exponential import log_magnitude
from samediff.primitives.complex_rules.formulas import (
    Formula,
    Parts,
    holomorphic,
    is_infinite,
    scaled_hypot,
    times_bounded,
    with_sign_of,
)


def _turned(formula: Formula) -> Formula:
    """From f(z) to -i f(iz)."""

    def turned(x: Value, y: Value) -> Parts:
        re, im = formula(-y, x)
        return im, -re

    return turned


def _times_i(z: Value) -> Value:
    return p.from_parts(-p.imag(z), p.real(z))


@holomorphic(t.sinh, lambda z, out: t.cosh(z))
def _sinh(x: Value, y: Value) -> Parts:
    return t.sinh(x) * t.cos(y), times_bounded(t.cosh(x), t.sin(y))


@holomorphic(t.cosh, lambda z, out: t.sinh(z))
def _cosh(x: Value, y: Value) -> Parts:
    return t.cosh(x) * t.cos(y), times_bounded(t.sinh(x), t.sin(y))


def _squared_sech(z: Value) -> Value:
    """The derivative of tanh, in a form that neither cancels nor overflows. It is even."""
    e = p.exp(p.select(p.real(z) < 0, z, -z) * 2)
    return e * 4 / ((e + 1) * (e + 1))


@holomorphic(p.tanh, lambda z, out: _squared_sech(z))
def _tanh(x: Value, y: Value) -> Parts:
    tangent, s = t.tan(y), t.sinh(x)
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * s * s
    # Beyond this the real part rounds to 1, and the divisor soon overflows.
    is_far = p.absolute(x) > 1 - math.log(np.finfo(x.dtype).eps) / 2
    near = secant_squared * p.sqrt(1 + s * s) * s / divisor
    far = tangent / secant_squared * 4 * p.exp(p.absolute(x) * -2)
    return p.select(is_far, p.sign(x), near), p.select(is_far, far, tangent / divisor)


def _asin_derivative(z: Value) -> Value:
    # Not 1 - z, which would move a zero imaginary part to the other side of the cut.
    x, y = p.parts(z)
    return 1 / (p.sqrt(p.from_parts(1 - x, -y)) * p.sqrt(p.from_parts(1 + x, y)))


@holomorphic(t.asin, lambda z, out: _asin_derivative(z))
def _asin(x: Value, y: Value) -> Parts:
    (a, b), (c, d) = square_root(1 - x, -y), square_root(1 + x, y)
    return t.atan2(x, a * c - b * d), t.asinh(a * d - b * c)


@holomorphic(t.acos, lambda z, out: -_asin_derivative(z))
def _acos(x: Value, y: Value) -> Parts:
    (a, b), (c, d) = square_root(1 - x, -y), square_root(1 + x, y)
    return t.atan2(a, c) * 2, t.asinh(c * b - d * a)


def _acosh_derivative(z: Value, out: Value) -> Value:
    x, y = p.parts(z)
    return 1 / (p.sqrt(p.from_parts(x - 1, y)) * p.sqrt(p.from_parts(x + 1, y)))


@holomorphic(t.acosh, _acosh_derivative)
def _acosh(x: Value, y: Value) -> Parts:
    (a, b), (c, d) = square_root(x - 1, y), square_root(x + 1, y)
    return t.asinh(a * c + b * d), t.atan2(b, c) * 2


def _atanh_derivative(z: Value) -> Value:
    return 1 / (1 - z) / (1 + z)


@holomorphic(t.atanh, lambda z, out: _atanh_derivative(z))
def _atanh(x: Value, y: Value) -> Parts:
    """log((1 + z) / (1 - z)) / 2. The real part is odd in x."""
    size = p.absolute(x)
    length, factor = scaled_hypot(1 - size, y)
    distance = length / factor
    near_pole = (log_magnitude(1 + size, y) - p.log(distance)) * 0.5
    elsewhere = p.log1p(size / distance / distance * 4) * 0.25
    is_far = is_infinite(distance)
    re = p.select(distance < 0.5, near_pole, p.select(is_far, 0, elsewhere))
    im = t.atan2(p.select(is_infinite(y), p.sign(y), y), ((1 - x) * (1 + x) - y * y) * 0.5) * 0.5
    return with_sign_of(re, x), im


holomorphic(t.sin, lambda z, out: t.cos(z))(_turned(_sinh))
holomorphic(t.cos, lambda z, out: -t.sin(z))(lambda x, y: _cosh(-y, x))
holomorphic(t.tan, lambda z, out: _squared_sech(_times_i(z)))(_turned(_tanh))
holomorphic(t.asinh, lambda z, out: _asin_derivative(_times_i(z)))(_turned(_asin))
holomorphic(t.atan, lambda z, out: _atanh_derivative(_times_i(z)))(_turned(_atanh))
