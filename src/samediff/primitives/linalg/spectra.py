"""Eigenvalues of symmetric or Hermitian matrices, and singular values.

Each factor has a rule of its own, so a gradient that needs only the values never divides by the
gaps between them. A rule requests the factorisation again, and CSE merges the two.
"""

from __future__ import annotations

import functools

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, Array, real_type
from samediff.ir.value import Gradients, Value
from samediff.primitives import adjoint, matmul
from samediff.primitives.linalg.eigenvectors import leading_signs, phase_correction, unused_vectors
from samediff.primitives.linalg.host import DIVERGED, on_matrices, on_stacks, unpacked
from samediff.primitives.linalg.matrices import as_row, diagonals_of, split_columns
from samediff.primitives.linalg.triangular_factors import full_factor
from samediff.shapes import guards


def _rotation_cotangent(
    grad: Value, vectors: Value, values: Value, unused: Value
) -> tuple[Value, Value]:
    """The cotangent of rotating each pair of vectors, divided by the gap between their values.

    Also returns a mask of the pairs to ignore: a vector with itself, and two unused vectors with
    equal values. At any other tie the vectors have no derivative, and the quotient is not finite.
    """
    overlaps = matmul(adjoint(vectors), grad)
    gaps = values - adjoint(values)
    ignored = p.equal(diagonals_of(gaps), 0) | (
        p.equal(gaps, 0) & unused & p.swap_last_axes(unused)
    )
    divisor = p.cast(p.select(ignored, 1, gaps), grad.dtype)
    return p.select(ignored, 0, (overlaps - adjoint(overlaps)) / divisor), ignored


def _eigh_stack(a: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(a)
    return values, vectors * leading_signs(vectors).conj()


def _eigenvalues_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    vectors = _eigh(a, strict=True)[1]
    return (matmul(p.scaled(vectors, as_row(grad)), adjoint(vectors)),)


def _eigenvectors_vjp(grad: Value, out: Value, a: Value, strict: bool) -> Gradients:
    rotation, _ = _rotation_cotangent(grad, out, as_row(_eigh(a)[0]), unused_vectors(grad, strict))
    return (matmul(matmul(out, rotation * 0.5), adjoint(out)),)


EIGH = on_matrices("eigh", on_stacks(_eigh_stack, DIVERGED), None)
EIGENVALUES = on_matrices("eigenvalues", on_stacks(np.linalg.eigvalsh, DIVERGED), _eigenvalues_vjp)


def _eigh(a: Value, *, strict: bool = False) -> tuple[Value, Value]:
    values, vectors = unpacked(EIGH, a, [a.shape[-1:], a.shape[-2:]])
    return (
        p.custom_vjp(p.real(values), [a], _eigenvalues_vjp),
        p.custom_vjp(vectors, [a], functools.partial(_eigenvectors_vjp, strict=strict)),
    )


def eigh(a: Value) -> tuple[Value, Value]:
    """Values and vectors. The derivatives hold only if a is Hermitian by construction."""
    values, vectors = _eigh(a)
    return values, vectors * phase_correction(vectors) if a.dtype in COMPLEX else vectors


def eigenvalues(a: Value) -> Value:
    return EIGENVALUES.apply((a,), real_type(a.dtype), a.shape[:-1])


def _svd_stack(a: Array, full: bool) -> tuple[Array, Array, Array]:
    u, values, vh = np.linalg.svd(a, full_matrices=full)
    v, size = vh.swapaxes(1, 2).conj(), values.shape[1]
    left_signs, right_signs = leading_signs(u), leading_signs(v)
    right_signs[:, :, :size] = left_signs[:, :, :size]
    return u * left_signs.conj(), values, v * right_signs.conj()


def _left_vectors_gradient(
    grad: Value, u: Value, values: Value, v: Value, *, strict: bool
) -> Value:
    # Townsend, "Differentiating the singular value decomposition" (2016), without the squares
    # of the values, which could overflow.
    values, unused = as_row(values), unused_vectors(grad, strict)
    rotation, ignored = _rotation_cotangent(grad, u, values, unused)
    result = matmul(u, p.scaled(rotation, values / p.select(ignored, 1, values + adjoint(values))))
    if not guards.equal(*u.shape[-2:], assume=False):
        outside = grad - matmul(u, matmul(adjoint(u), grad))
        result = result + outside / p.cast(
            p.select(p.equal(values, 0) & unused, 1, values), u.dtype
        )
    return matmul(result, adjoint(v))


def _left_vjp(grad: Value, out: Value, a: Value, full: bool, strict: bool) -> Gradients:
    return (_left_vectors_gradient(grad, *_reduced_svd(a, full), strict=strict),)


def _right_vjp(grad: Value, out: Value, a: Value, full: bool, strict: bool) -> Gradients:
    u, values, v = _reduced_svd(a, full)
    result = adjoint(_left_vectors_gradient(grad, v, values, u, strict=strict))
    if a.dtype not in COMPLEX:
        return (result,)
    # Only the phase of u is free. That of v follows, so that the values stay real.
    turns = p.imag(p.reduce("sum", v * p.conj(grad), [v.ndim - 2]))
    turns = turns / p.select(p.equal(as_row(values), 0) & p.equal(turns, 0), 1, as_row(values))
    return (result + matmul(u * p.from_parts(p.zeros_like(turns), turns), adjoint(v)),)


def _values_vjp(grad: Value, out: Value, a: Value, full: bool = False) -> Gradients:
    u, _, v = _reduced_svd(a, full, strict=True)
    return (matmul(p.scaled(u, as_row(grad)), adjoint(v)),)


SVD = on_matrices("svd", on_stacks(_svd_stack, DIVERGED), None)
SINGULAR_VALUES = on_matrices(
    "singular_values",
    on_stacks(functools.partial(np.linalg.svd, compute_uv=False), DIVERGED),
    _values_vjp,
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
        p.custom_vjp(p.real(values), [a], functools.partial(_values_vjp, full=full)),
        p.custom_vjp(split_columns(v, size)[0], [a], right),
    ]


def svd(a: Value, *, full: bool) -> tuple[Value, Value, Value]:
    """u, s and v, for which a = u @ diag(s) @ adjoint(v)."""
    u, values, v = _reduced_svd(a, full)
    if a.dtype in COMPLEX:
        correction = phase_correction(u)
        u, v = u * correction, v * correction
    if not full:
        return u, values, v
    whole_u, _, whole_v = _svd_without_vjp(a, full)
    return full_factor(whole_u, u, a), values, full_factor(whole_v, v, a)


def singular_values(a: Value) -> Value:
    return SINGULAR_VALUES.apply(
        (a,), real_type(a.dtype), (*a.shape[:-2], guards.smaller(*a.shape[-2:]))
    )
