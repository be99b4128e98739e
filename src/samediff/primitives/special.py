"""Transcendental functions. Each is a primitive because composing it would lose accuracy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT64, FLOATS, INTEGERS, NUMBERS, Array
from samediff.ir.value import Gradients, Value
from samediff.primitives.elementwise import (
    NEGATIVE_POWER,
    Elementwise,
    absolute,
    cast,
    equal,
    select,
)


def from_scipy(name: str) -> Callable[..., Array]:
    def reference(*arrays: Array) -> Array:
        import scipy.special

        return np.asarray(getattr(scipy.special, name)(*(x.astype(np.float64) for x in arrays)))

    return reference


def _gaussian(x: Value) -> Value:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


def _tanh_vjp(grad: Value, out: Value, x: Value) -> Gradients:
    # 1 - out**2 cancels once out nears 1, where 4 e / (1 + e)**2 with e = exp(-2|x|) does not.
    # That form uses |x|, whose derivative jumps at 0, so it is used only away from 0.
    magnitude = absolute(x)
    e = exp(magnitude * -2)
    far = e * 4 / ((e + 1) * (e + 1))
    return (grad * select(magnitude < 0.5, 1 - out * out, far),)


exp = Elementwise("exp", FLOATS, np.exp, lambda g, out, x: (g * out,))
expm1 = Elementwise("expm1", FLOATS, np.expm1, lambda g, out, x: (g * exp(x),))
log = Elementwise("log", FLOATS, np.log, lambda g, out, x: (g / x,))
log1p = Elementwise("log1p", FLOATS, np.log1p, lambda g, out, x: (g / (x + 1),))
tanh = Elementwise("tanh", FLOATS, np.tanh, _tanh_vjp)
erf = Elementwise("erf", FLOATS, from_scipy("erf"), lambda g, out, x: (g * _gaussian(x),))
erfc = Elementwise("erfc", FLOATS, from_scipy("erfc"), lambda g, out, x: (-g * _gaussian(x),))


def _pow_reference(x: Array, y: Array) -> Any:
    if y.dtype in INTEGERS and (y < 0).any():
        raise NEGATIVE_POWER.error(y[y < 0].flat[0])
    # Copies, since NumPy takes a square root for a broadcast 0.5, which differs at -inf.
    return np.power(x.flatten(), y.flatten()).reshape(x.shape)


def _pow_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    # x**0 is constant in x, and 0**y in y. Using a base of 1 there avoids 0 * inf.
    at_zero = equal(x, 0)
    partial = y * power(select(at_zero & equal(y, 0), 1, x), y - 1)
    return grad * partial, grad * out * log(select(at_zero, 1, x))


power = Elementwise("pow", NUMBERS, _pow_reference, _pow_vjp)


@functools.cache
def euler_maclaurin_weights(count: int) -> list[Fraction]:
    """B(2j) / (2j)! for j = 1 to `count`, from the series t / (e**t - 1)."""
    series = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        series.append(
            -sum((c / math.factorial(n - k + 1) for k, c in enumerate(series)), Fraction())
        )
    return series[2::2]


def _zeta_series(x: Array, q: Array, order: int) -> Array:
    """The Euler-Maclaurin formula (DLMF 25.11.5), differentiated term by term, for q > 0."""
    terms = 24 + order
    total = sum((-np.log(q + k)) ** order * (q + k) ** -x for k in range(terms))
    a = q + terms
    # The tail is a**(1 - x) times a factor, whose Taylor coefficients in x are in `factor`.
    factor = [(-1) ** m / (x - 1) ** (m + 1) for m in range(order + 1)]
    factor[0] = factor[0] + 0.5 / a
    rising = [1 / a] + [np.zeros_like(a)] * order
    for j, weight in enumerate(euler_maclaurin_weights(10)):
        for shift in range(max(2 * j - 1, 0), 2 * j + 1):
            lower = [np.zeros_like(a), *rising]
            rising = [(c * (x + shift) + d) / a for c, d in zip(rising, lower, strict=False)]
        factor = [f + float(weight) * c for f, c in zip(factor, rising, strict=True)]
    derivative = sum(
        math.perm(order, m) * (-np.log(a)) ** (order - m) * f for m, f in enumerate(factor)
    )
    scale = a ** (1 - x)
    return np.where(np.isposinf(q), 0, total + np.where(scale == 0, 0, scale * derivative))


def zeta_reference(x: Array, q: Array, order: int) -> Array:
    # SciPy's zeta has no derivative in x, and is less accurate than the kernel it would check.
    x, q = x.astype(np.longdouble), q.astype(np.longdouble)
    result = _zeta_series(x, q, order)
    if order == 0 and (q < 0).any():
        # With a whole x, the terms below zero are a difference of two series in -q.
        below, last = _zeta_series(x, np.ceil(q) - q, 0), _zeta_series(x, 1 - q, 0)
        sign = 1 - 2 * (x % 2)
        mirrored = _zeta_series(x, q - np.floor(q), 0) + sign * below - sign * last
        result = np.where(q < 0, np.where(x == np.floor(x), mirrored, np.nan), result)
    result = np.where((q <= 0) & (q == np.floor(q)), np.nan if order else np.inf, result)
    result = np.where(x == 1, (-1) ** order * np.inf, result)
    return np.where((x >= 1) & ~np.isnan(q), result, np.nan)


def _zeta_vjp(grad: Value, out: Value, x: Value, q: Value, order: int) -> Gradients:
    # d/dq zeta(x, q) = -x zeta(x + 1, q), and Leibniz's rule for the derivatives in x.
    # It is evaluated in float64, since x + 1 rounds and the two terms can cancel.
    grad, x, q = (cast(value, FLOAT64) for value in (grad, x, q))
    derivative = -x * zeta(x + 1, q, order=order)
    if order:
        derivative = derivative - order * zeta(x + 1, q, order=order - 1)
    return cast(grad * zeta(x, q, order=order + 1), out.dtype), cast(grad * derivative, out.dtype)


# The Hurwitz zeta function, differentiated `order` times in x.
zeta = Elementwise("zeta", FLOATS, zeta_reference, _zeta_vjp)
