"""Eigenvectors and singular vectors are defined only up to a sign or a phase, which is fixed here.

The VJP rules of complex vectors leave that phase free. They are exact, to every order, for a
function that does not depend on it, and so for the vectors times their `phase_correction`.
"""

from __future__ import annotations

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array
from samediff.ir.value import Value
from samediff.primitives.trigonometry import atan2, cos, sin

# Elements this close to the largest tie with it, so that rounding does not choose a sign.
_TIE_RATIO = 1 - 1e-6


def leading_signs(vectors: Array) -> Array:
    """For each column, the sign of the first of its largest elements."""
    if not vectors.size:
        return np.ones((len(vectors), 1, vectors.shape[2]), vectors.dtype)
    magnitude = np.abs(vectors)
    first = np.argmax(magnitude >= _TIE_RATIO * magnitude.max(1, keepdims=True), 1, keepdims=True)
    signs: Array = np.sign(np.take_along_axis(vectors, first, 1))
    return signs


def phase_correction(vectors: Value) -> Value:
    """A row of ones, with the derivative that keeps the leading element of each column real."""
    axis, rows = vectors.ndim - 2, vectors.shape[-2]
    magnitude, positions = p.absolute(vectors), p.positions_along(rows, axis, vectors.ndim)
    is_largest = magnitude >= p.reduce("max", magnitude, [axis]) * _TIE_RATIO
    first = p.reduce("min", p.select(is_largest, positions, p.from_sizes(rows)), [axis])
    leading = p.reduce("sum", p.select(p.equal(positions, first), vectors, 0), [axis])
    angle = atan2(p.imag(leading), p.real(leading))
    turn = p.stop_gradient(angle) - angle
    return p.from_parts(cos(turn), sin(turn))


def unused_vectors(grad: Value, strict: bool) -> Value:
    """A row that tells which vectors have no gradient. If `strict`, every vector counts as used.

    The rules of the values are strict: their gradient may be zero at a tie while its derivative
    is not, and leaving those vectors out would give a finite but wrong second derivative.
    """
    is_zero = p.reduce("max", p.absolute(grad), [grad.ndim - 2]) <= 0
    return p.zeros_like(is_zero) if strict else is_zero
