"""Eigenvalues of symmetric matrices, and singular values.

Each factor has a rule of its own, so a gradient that needs only the values never divides by the
gaps between them. A rule requests the factorisation again, and CSE merges the two.
"""

from __future__ import annotations

import functools

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array
from samediff.ir.batching import MATRICES
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives import matmul, swap_last_axes as transposed
from samediff.primitives.linalg.host import DIVERGED, on_stacks, unpacked
from samediff.primitives.linalg.matrices import as_row, diagonals_of, split_columns
from samediff.primitives.linalg.triangular_factors import full_factor
from samediff.shapes import guards

# Elements this close to the largest tie with it, so that rounding does not choose a sign.
_TIE_RATIO = 1 - 1e-6


def _leading_signs(vectors: Array) -> Array:
    """For each column, the sign of the first of its largest elements."""
    if not vectors.size:
        return np.ones((len(vectors), 1, vectors.shape[2]))
    magnitude = np.abs(vectors)
    first = np.argmax(magnitude >= _TIE_RATIO * magnitude.max(1, keepdims=True), 1, keepdims=True)
    signs: Array = np.sign(np.take_along_axis(vectors, first, 1))
    return signs


def _unused(grad: Value, strict: bool) -> Value:
    """A row that tells which vectors have no gradient. If `strict`, every vector counts as used.

    The rules of the values are strict: their gradient may be zero at a tie while its derivative
    is not, and leaving those vectors out would give a finite but wrong second derivative.
    """
    is_zero = p.reduce("max", p.absolute(grad), [grad.ndim - 2]) <= 0
    return p.zeros_like(is_zero) if strict else is_zero


def _rotation_cotangent(
    grad: Value, vectors: Value, values: Value, unused: Value
) -> tuple[Value, Value]:
    """The cotangent of rotating each pair of vectors, divided by the gap between their values.

    Also returns a mask of the pairs to ignore: a vector with itself, and two unused vectors with
    equal values. At any other tie the vectors have no derivative, and the quotient is not finite.
    """
    overlaps = matmul(transposed(vectors), grad)
    gaps = values - transposed(values)
    ignored = p.equal(diagonals_of(gaps), 0) | (p.equal(gaps, 0) & unused & transposed(unused))
    return p.select(
        ignored, 0, (overlaps - transposed(overlaps)) / p.select(ignored, 1, gaps)
    ), ignored


def _eigh_stack(a: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(a)
    return values, vectors * _leading_signs(vectors)


def _eigenvalues_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    vectors = eigh(a, strict=True)[1]
    return (matmul(vectors * as_row(grad), transposed(vectors)),)


def _eigenvectors_vjp(grad: Value, out: Value, a: Value, strict: bool) -> Gradients:
    rotation, _ = _rotation_cotangent(grad, out, as_row(eigh(a)[0]), _unused(grad, strict))
    return (matmul(matmul(out, rotation * 0.5), transposed(out)),)


EIGH = Primitive("eigh", "other", on_stacks(_eigh_stack, DIVERGED), None, batching=MATRICES)
EIGENVALUES = Primitive(
    "eigenvalues",
    "other",
    on_stacks(np.linalg.eigvalsh, DIVERGED),
    _eigenvalues_vjp,
    batching=MATRICES,
)


def eigh(a: Value, *, strict: bool = False) -> tuple[Value, Value]:
    """Values and vectors. The derivatives hold only if a is symmetric by construction."""
    values, vectors = unpacked(EIGH, a, [a.shape[-1:], a.shape[-2:]])
    return (
        p.custom_vjp(values, [a], _eigenvalues_vjp),
        p.custom_vjp(vectors, [a], functools.partial(_eigenvectors_vjp, strict=strict)),
    )


def eigenvalues(a: Value) -> Value:
    return EIGENVALUES.apply((a,), a.dtype, a.shape[:-1])


def _svd_stack(a: Array, full: bool) -> tuple[Array, Array, Array]:
    u, values, vh = np.linalg.svd(a, full_matrices=full)
    v, size = vh.swapaxes(1, 2), values.shape[1]
    left_signs, right_signs = _leading_signs(u), _leading_signs(v)
    right_signs[:, :, :size] = left_signs[:, :, :size]
    return u * left_signs, values, v * right_signs


def _left_vectors_gradient(
    grad: Value, u: Value, values: Value, v: Value, *, strict: bool
) -> Value:
    # Townsend, "Differentiating the singular value decomposition" (2016), without the squares
    # of the values, which could overflow.
    values, unused = as_row(values), _unused(grad, strict)
    rotation, ignored = _rotation_cotangent(grad, u, values, unused)
    result = matmul(u, rotation * (values / p.select(ignored, 1, values + transposed(values))))
    if not guards.equal(*u.shape[-2:], assume=False):
        outside = grad - matmul(u, matmul(transposed(u), grad))
        result = result + outside / p.select(p.equal(values, 0) & unused, 1, values)
    return matmul(result, transposed(v))


def _left_vjp(grad: Value, out: Value, a: Value, full: bool, strict: bool) -> Gradients:
    return (_left_vectors_gradient(grad, *_reduced_svd(a, full), strict=strict),)


def _right_vjp(grad: Value, out: Value, a: Value, full: bool, strict: bool) -> Gradients:
    return (transposed(_left_vectors_gradient(grad, *_reduced_svd(a, full)[::-1], strict=strict)),)


def _values_vjp(grad: Value, out: Value, a: Value, full: bool = False) -> Gradients:
    u, _, v = _reduced_svd(a, full, strict=True)
    return (matmul(u * as_row(grad), transposed(v)),)


SVD = Primitive("svd", "other", on_stacks(_svd_stack, DIVERGED), None, batching=MATRICES)
SINGULAR_VALUES = Primitive(
    "singular_values",
    "other",
    on_stacks(functools.partial(np.linalg.svd, compute_uv=False), DIVERGED),
    _values_vjp,
    batching=MATRICES,
)


def _svd_without_vjp(a: Value, full: bool) -> list[Value]:
    rows, columns = a.shape[-2:]
    size = guards.smaller(rows, columns)
    shapes = [(rows, rows if full else size), (size,), (columns, columns if full else size)]
    return unpacked(SVD, a, shapes, full=full)


def _reduced_svd(a: Value, full: bool, *, strict: bool = False) -> list[Value]:
    """The reduced factors, which are cut from the full ones if those are computed anyway."""
    u, values, v = _svd_without_vjp(a, full)
    size = values.shape[-1]
    left = functools.partial(_left_vjp, full=full, strict=strict)
    right = functools.partial(_right_vjp, full=full, strict=strict)
    return [
        p.custom_vjp(split_columns(u, size)[0], [a], left),
        p.custom_vjp(values, [a], functools.partial(_values_vjp, full=full)),
        p.custom_vjp(split_columns(v, size)[0], [a], right),
    ]


def svd(a: Value, *, full: bool) -> tuple[Value, Value, Value]:
    """u, s and v, for which a = u @ diag(s) @ transpose(v)."""
    u, values, v = _reduced_svd(a, full)
    if not full:
        return u, values, v
    whole_u, _, whole_v = _svd_without_vjp(a, full)
    return full_factor(whole_u, u, a), values, full_factor(whole_v, v, a)


def singular_values(a: Value) -> Value:
    return SINGULAR_VALUES.apply((a,), a.dtype, (*a.shape[:-2], guards.smaller(*a.shape[-2:])))
