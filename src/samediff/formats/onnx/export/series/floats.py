"""Helpers for the series: polynomials, signs, and terms stacked along a new first axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.primitives import Value
from samediff.primitives.reductions import Reduction


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, for degree 1 or more. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def at_most(x: Value, limit: float) -> Value:
    """min(x, limit), keeping NaN, which runtimes' Min need not."""
    return p.select(x > limit, limit, x)


def has_sign(x: Value) -> Value:
    """Whether x is below 0, or is -0."""
    return (x < 0) | (1 / x < 0)


def with_sign_of(size: Value, x: Value) -> Value:
    # A product, since onnxruntime's Where can lose the sign of a zero.
    return size * p.select(has_sign(x), p.constant(-1, x.dtype), 1)


def is_whole(x: Value) -> Value:
    return p.equal(p.floor(x), x)


def on_new_axis(x: Value, numbers: Value | Sequence[float]) -> Value:
    """Reshapes a vector so that it broadcasts with x along a new first axis."""
    vector = numbers if isinstance(numbers, Value) else p.constant(np.array(numbers, x.dtype))
    return p.reshape(vector, (vector.shape[0], *(1,) * x.ndim))


def reduce_first_axis(kind: Reduction, terms: Value) -> Value:
    return p.reshape(p.reduce(kind, terms, (0,)), terms.shape[1:])
