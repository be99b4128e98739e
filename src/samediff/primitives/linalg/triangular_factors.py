"""The Cholesky, LU and QR factorisations."""

from __future__ import annotations

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array
from samediff.core.errors import GradientError
from samediff.ir.value import Gradients, Value
from samediff.primitives import adjoint, matmul
from samediff.primitives.linalg.host import (
    DIVERGED,
    INDEFINITE,
    SINGULAR,
    on_matrices,
    on_stacks,
    or_nan,
    unpacked,
)
from samediff.primitives.linalg.matrices import (
    all_finite,
    diagonals_of,
    identity_matrix,
    lower_triangle,
    mirror_lower,
    pad_rows,
    split_columns,
    split_rows,
    upper_triangle,
)
from samediff.primitives.linalg.solvers import divide_by_adjoint, triangular_solve
from samediff.shapes import guards, sizes


def _cholesky_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    # Murray, "Differentiation of the Cholesky decomposition" (2016).
    upper = adjoint(out)
    half = triangular_solve(upper, mirror_lower(matmul(upper, grad)) * 0.5, lower=False)
    return (divide_by_adjoint(half, upper),)


CHOLESKY = on_matrices("cholesky", on_stacks(np.linalg.cholesky, INDEFINITE), _cholesky_vjp)


def cholesky(a: Value) -> Value:
    """The lower factor. The derivative holds only if a is Hermitian by construction."""
    return CHOLESKY.apply((a,), a.dtype, a.shape)


def _try_cholesky_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    exists = all_finite(out, [-2, -1])
    factor = p.select(exists, out, identity_matrix(out.shape[-1], out))
    return _cholesky_vjp(p.select(exists, grad, 0), factor, a)


TRY_CHOLESKY = on_matrices(
    "try_cholesky", on_stacks(or_nan(np.linalg.cholesky), INDEFINITE), _try_cholesky_vjp
)


def try_cholesky(a: Value) -> Value:
    """`cholesky`, with NaN and derivative 0 for a matrix that is not positive definite."""
    return TRY_CHOLESKY.apply((a,), a.dtype, a.shape)


def _lu_stack(a: Array) -> tuple[Array, Array]:
    from scipy.linalg.lapack import dgetrf, zgetrf

    factorise = zgetrf if np.iscomplexobj(a) else dgetrf
    count, rows, columns = a.shape
    swaps = np.zeros((count, min(rows, columns)), np.int64)
    for i in range(count if a.size else 0):
        a[i], swaps[i], _ = factorise(a[i])
    order, each = np.tile(np.arange(rows), (count, 1)), np.arange(count)
    for row, other in enumerate(swaps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return a, order


LU = on_matrices("lu", on_stacks(_lu_stack, SINGULAR), None)


def _unpermute_rows(x: Value, order: Value) -> Value:
    """The matrices y for which y[order] = x."""
    count, (rows, columns) = sizes.product(x.shape[:-2]), x.shape[-2:]
    offsets = p.reshape(p.iota(count) * p.from_sizes(rows), (*x.shape[:-2], 1))
    indices = p.valid_indices(offsets + order, count * rows)
    zeros = p.full((count * rows, columns), 0, x.dtype)
    return p.reshape(p.scatter_add(zeros, indices, x, 0), x.shape)


def _lu_vjp(grad: Value, out: Value, a: Value, order: Value) -> Gradients:
    size = guards.smaller(*a.shape[-2:])

    def blocks(x: Value) -> tuple[Value, Value, Value]:
        """The leading square, and what is beside it and below it, of which one is empty."""
        top, bottom = split_rows(x, size)
        return *split_columns(top, size), split_columns(bottom, size)[0]

    (square, beside, below), (d_square, d_beside, d_below) = blocks(out), blocks(grad)
    lower_h = adjoint(p.select(p.equal(diagonals_of(square), 0), 1, lower_triangle(square)))
    upper = upper_triangle(square)
    # The rest of U is inverse(L) @ the rest of a, and the rest of L is that of a @ inverse(U).
    d_beside = triangular_solve(lower_h, d_beside, lower=False)
    d_below = divide_by_adjoint(d_below, upper)
    d_lower = matmul(lower_h, d_square - matmul(d_beside, adjoint(beside)))
    d_upper = matmul(d_square - matmul(adjoint(below), d_below), adjoint(upper))
    inner = p.select(diagonals_of(square) < 0, d_lower, d_upper)
    d_square = divide_by_adjoint(triangular_solve(lower_h, inner, lower=False), upper)
    top = p.concat([d_square, d_beside], a.ndim - 1)
    permuted = p.concat([top, adjoint(pad_rows(adjoint(d_below), a.shape[-1]))], a.ndim - 2)
    return _unpermute_rows(permuted, order), None


def lu(a: Value) -> tuple[Value, Value]:
    """L below the diagonal and U from it on, and the order of rows for which a[order] = L @ U."""
    rows = a.shape[-2]
    factors, order = unpacked(LU, a, [a.shape[-2:], (rows,)])
    order = p.real(order)
    # A matrix that is not finite gives NaN, which must still become a permutation.
    order = p.select(p.equal(order, order), p.cast(order, INT64), p.iota(rows))
    return p.custom_vjp(factors, [a, order], _lu_vjp), order


def _no_derivative(grad: Value, out: Value, a: Value) -> Gradients:
    raise GradientError(
        "a full orthogonal factor has no derivative, since its extra vectors are arbitrary; "
        "use the reduced factorisation"
    )


def full_factor(full: Value, reduced: Value, a: Value) -> Value:
    """An orthogonal factor of a: `reduced` if that is square, else `full` without a derivative."""
    if guards.equal(full.shape[-1], reduced.shape[-1], assume=False):
        return reduced
    return p.custom_vjp(full, [a], _no_derivative)


def _qr_stack(a: Array, full: bool) -> tuple[Array, Array]:
    q, r = np.linalg.qr(a, "complete" if full else "reduced")
    size = min(a.shape[1:])
    signs = np.where(np.diagonal(r, 0, 1, 2).real < 0, -1, 1)
    q[:, :, :size] *= signs[:, None]
    return q, np.triu(r[:, :size] * signs[:, :, None])


QR = on_matrices("qr", on_stacks(_qr_stack, DIVERGED), None)


def _qr_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    # Seeger et al., "Auto-differentiating linear algebra" (2017). `out` is Q above adjoint(R).
    rows, size = a.shape[-2], out.shape[-1]
    (q, r_h), (dq, dr_h) = split_rows(out, rows), split_rows(grad, rows)
    square = split_columns(adjoint(r_h), size)[0]
    d_square_h, d_beside_h = split_rows(dr_h, size)
    # In a wide matrix, the rest of R is adjoint(Q) @ the rest of a.
    dq = dq + matmul(split_columns(a, size)[1], d_beside_h)
    inner = mirror_lower(matmul(square, d_square_h) - matmul(adjoint(dq), q))
    leading = divide_by_adjoint(dq + matmul(q, inner), square)
    return (p.concat([leading, matmul(q, adjoint(d_beside_h))], a.ndim - 1),)


def qr(a: Value, *, full: bool) -> tuple[Value, Value]:
    """Q and R, with no negative number on the diagonal of R."""
    rows, columns = a.shape[-2:]
    size = guards.smaller(rows, columns)
    whole, r = unpacked(QR, a, [(rows, rows if full else size), (size, columns)], full=full)
    # The factors are joined so that one rule, with one solve, serves both.
    joined = p.concat([split_columns(whole, size)[0], adjoint(r)], a.ndim - 2)
    q, r_h = split_rows(p.custom_vjp(joined, [a], _qr_vjp), rows)
    if full:
        return full_factor(whole, q, a), pad_rows(adjoint(r_h), rows)
    return q, adjoint(r_h)
