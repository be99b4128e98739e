"""Eigenvalues and eigenvectors of matrices that need not be symmetric. Both are complex.

The rules follow from dA = V (dL + X L - L X) inverse(V), where dV = V X (Giles, "Collected matrix
derivative results", 2008). They take X's diagonal as 0, which leaves each vector's scale free.
"""

from __future__ import annotations

import functools

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, Array, complex_type
from samediff.ir.value import Gradients, Value
from samediff.primitives import adjoint, matmul
from samediff.primitives.linalg.eigenvectors import leading_signs, phase_correction, unused_vectors
from samediff.primitives.linalg.host import DIVERGED, on_matrices, on_stacks, unpacked
from samediff.primitives.linalg.matrices import as_row, diagonals_of
from samediff.primitives.linalg.solvers import solve


def _eig_stack(a: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eig(a)
    return values, vectors * leading_signs(vectors).conj()


EIG = on_matrices("eig", on_stacks(_eig_stack, DIVERGED), None)


def _from_eigenbasis(cotangent_times_adjoint: Value, vectors: Value, a: Value) -> Gradients:
    result = solve(adjoint(vectors), cotangent_times_adjoint)
    return (result if a.dtype in COMPLEX else p.real(result),)


def _values_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    vectors = _eig(a, strict=True)[1]
    return _from_eigenbasis(p.swap_last_axes(as_row(grad)) * adjoint(vectors), vectors, a)


def _vectors_vjp(grad: Value, out: Value, a: Value, strict: bool) -> Gradients:
    values = as_row(_eig(a)[0])
    gaps = p.conj(values - p.swap_last_axes(values))
    ignored = p.equal(diagonals_of(gaps), 0) | (p.equal(gaps, 0) & unused_vectors(grad, strict))
    mixing = p.select(ignored, 0, matmul(adjoint(out), grad) / p.select(ignored, 1, gaps))
    return _from_eigenbasis(matmul(mixing, adjoint(out)), out, a)


def _eig(a: Value, *, strict: bool = False) -> tuple[Value, Value]:
    values, vectors = unpacked(EIG, a, [a.shape[-1:], a.shape[-2:]], complex_type(a.dtype))
    return (
        p.custom_vjp(values, [a], _values_vjp),
        p.custom_vjp(vectors, [a], functools.partial(_vectors_vjp, strict=strict)),
    )


def eig(a: Value) -> tuple[Value, Value]:
    """The values in LAPACK's order, and vectors of length 1 whose leading element is positive."""
    values, vectors = _eig(a)
    lengths = p.sqrt(p.reduce("sum", p.squared_magnitude(vectors), [a.ndim - 2]))
    return values, p.scaled(vectors * phase_correction(vectors), 1 / lengths)
