"""Complex rules of products, quotients, magnitudes and the square root."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import real_type
from samediff.ir.value import Gradients, Value
from samediff.primitives.complex_rules.formulas import (
    Parts,
    expands,
    holomorphic,
    is_infinite,
    is_zero,
    scaled_hypot,
    with_sign_of,
)
from samediff.shapes.sizes import Shape


@expands(p.equal)
def _equal(z: Value, w: Value) -> Value:
    return p.equal(p.real(z), p.real(w)) & p.equal(p.imag(z), p.imag(w))


def _product(multiply: Callable[[Value, Value], Value], z: Value, w: Value, shape: Shape) -> Parts:
    """(a + ib)(c + id). The zero part of a real or an imaginary factor is not multiplied."""

    def terms(factor: Value) -> tuple[Value | None, Value | None]:
        x, y = p.parts(factor)
        return (x, None) if is_zero(y) else (None, y) if is_zero(x) else (x, y)

    (a, b), (c, d) = terms(z), terms(w)
    ac, bd, ad, bc = (
        None if x is None or y is None else multiply(x, y)
        for x, y in ((a, c), (b, d), (a, d), (b, c))
    )

    def total(*terms: Value | None) -> Value:
        present = [x for x in terms if x is not None]
        return functools.reduce(p.add, present) if present else p.full(shape, 0, real_type(z.dtype))

    return total(ac, None if bd is None else -bd), total(ad, bc)


@expands(p.mul)
def _multiply(z: Value, w: Value) -> Value:
    if is_zero(p.imag(z)):
        z, w = w, z
    x, y = _product(p.mul, z, w, z.shape)
    if is_zero(p.imag(w)) and not is_zero(p.real(z)) and not is_zero(y):
        # The zero that was left out has a sign: -1 * (4 + 0j) is above the cut of sqrt.
        y = y + p.select(p.real(z) < 0, -0.0, p.constant(0, y.dtype))
    return p.from_parts(x, y)


@expands(p.MATMUL)
def _matmul(z: Value, w: Value) -> Value:
    return p.from_parts(*_product(p.matmul, z, w, (*z.shape[:-1], w.shape[-1])))


def _quotient_vjp(grad: Value, out: Value, z: Value, w: Value) -> Gradients:
    scaled = grad / p.conj(w)
    return scaled, -(scaled * p.conj(out))


@expands(p.div)
def _divide(z: Value, w: Value) -> Value:
    """Smith's algorithm (1962), which never squares the divisor."""
    (a, b), (c, d) = p.parts(z), p.parts(w)
    if is_zero(d):
        return p.from_parts(a / c, b / c)
    is_wide = p.absolute(c) >= p.absolute(d)
    larger, smaller = p.select(is_wide, c, d), p.select(is_wide, d, c)
    ratio = p.select(p.equal(larger, 0), smaller, smaller / larger)
    divisor = larger + smaller * ratio
    x = p.select(is_wide, a + b * ratio, a * ratio + b) / divisor
    y = p.select(is_wide, b - a * ratio, b * ratio - a) / divisor
    return p.custom_vjp(p.from_parts(x, y), [z, w], _quotient_vjp)


def _direction(z: Value, magnitude: Value) -> Value:
    """z / |z|. At 0, it and all its derivatives are 0."""
    at_zero = p.equal(magnitude, 0)
    return p.select(at_zero, 0, z / p.cast(p.select(at_zero, 1, magnitude), z.dtype))


def _absolute_vjp(grad: Value, out: Value, z: Value) -> Gradients:
    return (p.scaled(_direction(z, out), grad),)


@expands(p.absolute)
def _absolute(z: Value) -> Value:
    length, factor = scaled_hypot(*p.parts(z))
    return p.custom_vjp(length / factor, [z], _absolute_vjp)


@expands(p.sign)
def _sign(z: Value) -> Value:
    x, y = p.parts(z)
    is_far = p.bit_xor(is_infinite(x), is_infinite(y))
    z = p.from_parts(*(p.select(is_far, p.select(is_infinite(t), p.sign(t), 0), t) for t in (x, y)))
    return _direction(z, p.absolute(z))


@holomorphic(p.sqrt, lambda z, out: 0.5 / out)
def square_root(x: Value, y: Value) -> Parts:
    """From Kahan's "Branch cuts for complex elementary functions" (1987): no sum cancels."""
    length, factor = scaled_hypot(x, y)
    larger = p.sqrt((p.absolute(x) * factor + length) * 0.5) / p.sqrt(factor)
    smaller = p.select(p.equal(larger, 0), 0, p.absolute(y) / (larger * 2))
    is_left = x < 0
    re = p.select(is_infinite(y), math.inf, p.select(is_left, smaller, larger))
    return re, p.select(is_infinite(y), y, with_sign_of(p.select(is_left, larger, smaller), y))
