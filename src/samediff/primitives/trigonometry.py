"""The circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.ir.value import Gradients, Value
from samediff.primitives.elementwise import Elementwise


def _one_minus_square(x: Value) -> Value:
    # The factored form is exact near 1, but its derivative cancels near 0.
    return p.select(p.absolute(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _atan2_vjp(grad: Value, out: Value, y: Value, x: Value) -> Gradients:
    # Scaled, since the squares may leave the range. At the origin and at infinity it is zero.
    magnitude = p.stop_gradient(p.maximum(p.absolute(x), p.absolute(y)))
    is_singular = p.equal(magnitude, 0) | p.equal(magnitude, math.inf)
    magnitude = p.select(is_singular, 1, magnitude)
    y, x = p.select(is_singular, 1, y) / magnitude, p.select(is_singular, 1, x) / magnitude
    scaled = p.select(is_singular, 0, grad) / (x * x + y * y)
    return scaled * x / magnitude, -(scaled * y) / magnitude


def _asinh_vjp(grad: Value, out: Value, x: Value) -> Gradients:
    # sqrt(1 + x**2) is |x| long before the square overflows, even in float16.
    magnitude = p.absolute(x)
    far = magnitude > 1
    ratio = p.select(far, 1 / p.select(far, magnitude, 1), x)
    return (grad * p.select(far, p.absolute(ratio), 1) / p.sqrt(1 + ratio * ratio),)


sin: Elementwise = Elementwise("sin", FLOATS, np.sin, lambda g, out, x: (g * cos(x),))
cos: Elementwise = Elementwise("cos", FLOATS, np.cos, lambda g, out, x: (-(g * sin(x)),))
tan = Elementwise("tan", FLOATS, np.tan, lambda g, out, x: (g * (1 + out * out),))
asin = Elementwise("asin", FLOATS, np.arcsin, lambda g, out, x: (g / p.sqrt(_one_minus_square(x)),))
acos = Elementwise(
    "acos", FLOATS, np.arccos, lambda g, out, x: (-g / p.sqrt(_one_minus_square(x)),)
)
atan = Elementwise("atan", FLOATS, np.arctan, lambda g, out, x: (g / (1 + x * x),))
atan2 = Elementwise("atan2", FLOATS, np.arctan2, _atan2_vjp)

sinh: Elementwise = Elementwise("sinh", FLOATS, np.sinh, lambda g, out, x: (g * cosh(x),))
cosh: Elementwise = Elementwise("cosh", FLOATS, np.cosh, lambda g, out, x: (g * sinh(x),))
asinh = Elementwise("asinh", FLOATS, np.arcsinh, _asinh_vjp)
acosh = Elementwise(
    "acosh", FLOATS, np.arccosh, lambda g, out, x: (g / (p.sqrt(x - 1) * p.sqrt(x + 1)),)
)
atanh = Elementwise("atanh", FLOATS, np.arctanh, lambda g, out, x: (g / _one_minus_square(x),))
