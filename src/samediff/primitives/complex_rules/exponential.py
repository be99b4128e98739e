"""Complex rules of exponentials, logarithms and powers."""

from __future__ import annotations

import math

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX128
from samediff.ir.value import Gradients, Value
from samediff.primitives.complex_rules.formulas import (
    Parts,
    expands,
    holomorphic,
    is_zero,
    scaled_hypot,
    times_bounded,
)
from samediff.primitives.trigonometry import atan2, cos, sin

# A fixed whole exponent below this is multiplied out, as in NumPy, so that 1j**2 is exactly -1.
_LARGE_EXPONENT = 100


@holomorphic(p.exp, lambda z, out: out)
def _exp(x: Value, y: Value) -> Parts:
    if is_zero(x):
        return cos(y), sin(y)
    # In two factors, where exp(x) overflows and its product with a sine may not.
    is_large = x > math.floor(math.log(np.finfo(x.dtype).max))
    first = p.exp(p.select(is_large, x * 0.5, x))
    second = p.select(is_large, first, 1)
    return first * cos(y) * second, p.select(p.equal(y, 0), y, first * sin(y) * second)


@holomorphic(p.expm1, lambda z, out: p.exp(z))
def _expm1(x: Value, y: Value) -> Parts:
    half_sine = sin(y * 0.5)
    return p.expm1(x) * cos(y) - half_sine * half_sine * 2, times_bounded(p.exp(x), sin(y))


def log_magnitude(x: Value, y: Value) -> Value:
    """log(hypot(x, y)), without overflow, and without rounding a length near 1."""
    larger = p.maximum(p.absolute(x), p.absolute(y))
    smaller = p.minimum(p.absolute(x), p.absolute(y))
    near_one = p.log1p((larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    length, factor = scaled_hypot(x, y)
    return p.select((larger > 0.5) & (larger < 2), near_one, p.log(length) - p.log(factor))


@holomorphic(p.log, lambda z, out: 1 / z)
def _log(x: Value, y: Value) -> Parts:
    return log_magnitude(x, y), atan2(y, x)


@holomorphic(p.log1p, lambda z, out: 1 / (z + 1))
def _log1p(x: Value, y: Value) -> Parts:
    near_zero = p.log1p(x * (x + 2) + y * y) * 0.5
    is_small = (p.absolute(x) < 0.5) & (p.absolute(y) < 0.5)
    return p.select(is_small, near_zero, log_magnitude(x + 1, y)), atan2(y, x + 1)


def _whole_power(z: Value, exponent: int) -> Value:
    if exponent <= 0:
        return 1 / _whole_power(z, -exponent) if exponent else p.full(z.shape, 1, z.dtype)
    if exponent == 1:
        return z
    half = _whole_power(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half


def _power_vjp(grad: Value, out: Value, z: Value, w: Value) -> Gradients:
    # z**0 is constant in z, and 0**w in w. Using a base of 1 there avoids 0 * inf.
    at_zero = p.equal(z, 0)
    by_base = w * p.power(p.select(at_zero & p.equal(w, 0), 1, z), w - 1)
    return grad * p.conj(by_base), grad * p.conj(out * p.log(p.select(at_zero, 1, z)))


@expands(p.power)
def _power(z: Value, w: Value) -> Value:
    fixed = p.fixed_number(p.real(w)) if is_zero(p.imag(w)) else None
    if fixed == 0.5:
        return p.sqrt(z)
    if fixed is not None and abs(fixed) < _LARGE_EXPONENT and fixed == int(fixed):
        return _whole_power(z, int(fixed))
    # exp magnifies the rounding of its argument, which complex64 would show.
    general = p.cast(p.exp(p.cast(w, COMPLEX128) * p.log(p.cast(z, COMPLEX128))), z.dtype)
    nan = p.constant(np.array(complex(math.nan, math.nan), z.dtype))
    result = p.select(p.equal(z, 0), p.select(p.real(w) > 0, 0, nan), general)
    return p.custom_vjp(p.select(p.equal(w, 0), 1, result), [z, w], _power_vjp)
