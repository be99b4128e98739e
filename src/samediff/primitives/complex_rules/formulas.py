"""What the complex formulas share: attaching a rule, a derivative, and careful real arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from samediff import primitives as p
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.elementwise import Elementwise

Parts = tuple[Value, Value]
Formula = Callable[[Value, Value], Parts]


def expands(target: Elementwise | Primitive) -> Callable[[Callable[..., Value]], None]:
    """Makes a function of the operands and attributes a primitive's complex rule."""
    primitive = target.primitive if isinstance(target, Elementwise) else target

    def attach(function: Callable[..., Value]) -> None:
        primitive.complex_rule = lambda value: function(*value.inputs, **value.attributes)

    return attach


def holomorphic(
    target: Elementwise, derivative: Callable[[Value, Value], Value]
) -> Callable[[Formula], Formula]:
    """Makes a formula on (x, y) the complex rule of f, which has f'(z) = derivative(z, f(z)).

    The formula itself is never differentiated: its selects and magnitudes have kinks on the axes.
    """

    def vjp(grad: Value, out: Value, z: Value) -> Gradients:
        return (grad * p.conj(derivative(z, out)),)

    def attach(formula: Formula) -> Formula:
        expands(target)(lambda z: p.custom_vjp(p.from_parts(*formula(*p.parts(z))), [z], vjp))
        return formula

    return attach


def is_zero(x: Value) -> bool:
    """Whether x is 0 whatever is fed, as the imaginary part of a promoted real number is."""
    return bool(p.fixed_number(x) == 0)


def is_infinite(x: Value) -> Value:
    return p.equal(p.absolute(x), math.inf)


def with_sign_of(magnitude: Value, x: Value) -> Value:
    """C's copysign. The sign of a zero says on which side of a branch cut it lies."""
    return p.select((x < 0) | (1 / x < 0), -magnitude, magnitude)


def times_bounded(large: Value, bounded: Value) -> Value:
    """Their product, which is 0 where `bounded` is, even if `large` has overflowed."""
    return p.select(p.equal(bounded, 0), p.sign(large), large) * bounded


def scaled_hypot(x: Value, y: Value) -> tuple[Value, Value]:
    """hypot(x, y) times a power of 4 that keeps the squares in range, and that power."""
    limits = np.finfo(x.dtype)
    extreme, rescale = 2.0 ** (limits.maxexp * 3 // 8), 2.0 ** (limits.maxexp * 3 // 4)
    largest = p.maximum(p.absolute(x), p.absolute(y))
    enlarging = p.select(largest < 1 / extreme, rescale, p.constant(1, x.dtype))
    factor = p.select(largest > extreme, 1 / rescale, enlarging)
    u, v = x * factor, y * factor
    return p.select(is_infinite(x) | is_infinite(y), math.inf, p.sqrt(u * u + v * v)), factor
