"""The length and direction of vectors, correct even if their squares overflow or underflow."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, FLOAT64
from samediff.ir.value import Gradients
from samediff.primitives import Value
from samediff.primitives.complex_parts import to_pairs

# Beyond this magnitude or its inverse, a vector is scaled. A power of two scales exactly.
_EXTREME = 2.0**400
_RESCALE = 2.0**600


def _scaled(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """x in float64, times a factor that keeps its squares in range; and that factor."""
    one = p.constant(1, FLOAT64)
    if x.dtype != FLOAT64:
        return p.cast(x, FLOAT64), one
    largest = p.reduce("max", p.absolute(x), axes)
    enlarging = p.select(largest < 1 / _EXTREME, _RESCALE, one)
    factor = p.select(largest > _EXTREME, 1 / _RESCALE, enlarging)
    return x * factor, factor


def direction(x: Value, axes: Sequence[int]) -> Value:
    """x over its length, in float64. For a zero vector, it and all its derivatives are 0."""
    scaled, _ = _scaled(x, axes)
    total = p.reduce("sum", scaled * scaled, axes)
    is_zero = p.equal(total, 0)
    return p.select(is_zero, 0, scaled / p.sqrt(p.select(is_zero, 1, total)))


def euclidean_length(x: Value, axes: Sequence[int], divisor: Value | None = None) -> Value:
    """sqrt(sum(|x| ** 2) / divisor) in float64, keeping the axes. The divisor gets no gradient."""
    if x.dtype in COMPLEX:
        per_pair = None if divisor is None else p.respell(divisor, (*divisor.shape, 1))
        length = euclidean_length(to_pairs(x), [*axes, x.ndim], per_pair)
        return p.respell(length, length.shape[:-1])
    scaled, factor = _scaled(x, axes)
    count = p.constant(1, FLOAT64) if divisor is None else divisor
    length = p.sqrt(p.reduce("sum", scaled * scaled, axes) / count) / factor

    def rule(grad: Value, out: Value, x: Value, count: Value) -> Gradients:
        return p.cast(grad / p.sqrt(count) * direction(x, axes), x.dtype), None

    return p.custom_vjp(length, [x, count], rule)
