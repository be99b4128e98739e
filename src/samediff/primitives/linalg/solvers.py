"""Linear systems, inverses, pseudo-inverses and least squares."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import Array
from samediff.ir.value import Gradients, Value
from samediff.primitives import adjoint, matmul, select
from samediff.primitives.linalg.host import DIVERGED, SINGULAR, on_matrices, on_stacks, or_nan
from samediff.primitives.linalg.matrices import all_finite, lower_triangle, upper_triangle


def _solve_stack(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b) if b.size else b


def _solve_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    db = solve(adjoint(a), grad)
    return -matmul(db, adjoint(out)), db


SOLVE = on_matrices("solve", on_stacks(_solve_stack, SINGULAR), _solve_vjp)


def solve(a: Value, b: Value) -> Value:
    return SOLVE.apply((a, b), b.dtype, b.shape)


def _try_solve_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    is_solved = all_finite(out, [-2])
    db = select(is_solved, try_solve(adjoint(a), select(is_solved, grad, 0)), 0)
    return -matmul(db, adjoint(select(is_solved, out, 0))), db


TRY_SOLVE = on_matrices("try_solve", on_stacks(or_nan(_solve_stack), SINGULAR), _try_solve_vjp)


def try_solve(a: Value, b: Value) -> Value:
    """`solve`, with NaN for a singular matrix. A column that is not finite has derivative 0."""
    return TRY_SOLVE.apply((a, b), b.dtype, b.shape)


def _substitute_stack(a: Array, b: Array, lower: bool) -> Array:
    from scipy.linalg.lapack import dtrtrs, ztrtrs

    substitute = ztrtrs if np.iscomplexobj(a) else dtrtrs
    for i in range(len(b) if b.size else 0):
        b[i], zero_pivot = substitute(a[i], b[i], lower=lower)
        if zero_pivot:
            raise np.linalg.LinAlgError
    return b


def _substitute_vjp(grad: Value, out: Value, a: Value, b: Value, lower: bool) -> Gradients:
    db = triangular_solve(adjoint(a), grad, lower=not lower)
    return -matmul(db, adjoint(out)), db


TRIANGULAR_SOLVE = on_matrices(
    "triangular_solve", on_stacks(_substitute_stack, SINGULAR), _substitute_vjp
)


def triangular_solve(a: Value, b: Value, *, lower: bool) -> Value:
    """inverse(a) @ b, reading one triangle of a."""
    triangle = lower_triangle(a) if lower else upper_triangle(a)
    return TRIANGULAR_SOLVE.apply((triangle, b), b.dtype, b.shape, lower=lower)


def divide_by_adjoint(b: Value, upper: Value) -> Value:
    """b @ inverse(adjoint(upper)), reading the upper triangle."""
    return adjoint(triangular_solve(upper, adjoint(b), lower=False))


def _inverse_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    return (-matmul(matmul(adjoint(out), grad), adjoint(out)),)


INVERSE = on_matrices("inverse", on_stacks(np.linalg.inv, SINGULAR), _inverse_vjp)


def inverse(a: Value) -> Value:
    return INVERSE.apply((a,), a.dtype, a.shape)


def _cutoff(a: Array, rcond: float | None, epsilon: float) -> float:
    """`rcond`, or the largest value that rounding, in LAPACK or the input, can turn a 0 into."""
    shape = a.shape[1:]
    default = max(math.ulp(1.0) * max(shape), epsilon * math.sqrt(min(shape)))
    return default if rcond is None else rcond


def _pseudo_inverse_stack(a: Array, rcond: float | None, epsilon: float) -> Array:
    return np.linalg.pinv(a, _cutoff(a, rcond, epsilon))


def _pseudo_inverse_vjp(grad: Value, out: Value, a: Value, **cutoff: float | None) -> Gradients:
    # Golub and Pereyra (1973), for constant rank. The products are ordered for tall matrices.
    out_h, grad_h = adjoint(out), adjoint(grad)
    columns = matmul(grad_h, matmul(out, out_h))
    rows = matmul(out_h, matmul(out, grad_h))
    off_range = columns - matmul(a, matmul(out, columns))
    off_row_space = rows - matmul(rows, matmul(out, a))
    return (off_range + off_row_space - matmul(out_h, matmul(grad, out_h)),)


PSEUDO_INVERSE = on_matrices(
    "pseudo_inverse", on_stacks(_pseudo_inverse_stack, DIVERGED), _pseudo_inverse_vjp
)


def pseudo_inverse(a: Value, rcond: float | None) -> Value:
    """Singular values up to `rcond` times the largest count as zero."""
    shape = (*a.shape[:-2], a.shape[-1], a.shape[-2])
    epsilon = float(np.finfo(a.dtype).eps)
    return PSEUDO_INVERSE.apply((a,), a.dtype, shape, rcond=rcond, epsilon=epsilon)


def _least_squares_stack(a: Array, b: Array, rcond: float | None, epsilon: float) -> Array:
    # LAPACK takes a cutoff outside (0, 1) for its own default, and scales all columns together.
    cutoff = max(_cutoff(a, rcond, epsilon), math.ulp(0.0))
    is_finite = np.isfinite(b).all(1, keepdims=True)
    b, x = np.where(is_finite, b, 0), np.zeros((len(a), a.shape[2], b.shape[2]), b.dtype)
    for i in range(len(a) if cutoff < 1 else 0):
        x[i] = np.linalg.lstsq(a[i], b[i], cutoff)[0]
    return np.where(is_finite, x, np.nan)


def _least_squares_vjp(
    grad: Value, out: Value, a: Value, b: Value, rcond: float | None, epsilon: float
) -> Gradients:
    # The rule of the pseudo-inverse, for its product with b.
    inverse = pseudo_inverse(a, rcond)
    db = matmul(adjoint(inverse), grad)
    off_range = matmul(b - matmul(a, out), adjoint(matmul(inverse, db)))
    off_row_space = matmul(matmul(adjoint(inverse), out), adjoint(grad - matmul(adjoint(a), db)))
    return off_range + off_row_space - matmul(db, adjoint(out)), db


LEAST_SQUARES = on_matrices(
    "least_squares", on_stacks(_least_squares_stack, DIVERGED), _least_squares_vjp
)


def least_squares(a: Value, b: Value, rcond: float | None) -> Value:
    """pseudo_inverse(a, rcond) @ b, but with a small residual even if a is nearly singular."""
    shape = (*a.shape[:-2], a.shape[-1], b.shape[-1])
    epsilon = float(np.finfo(a.dtype).eps)
    return LEAST_SQUARES.apply((a, b), b.dtype, shape, rcond=rcond, epsilon=epsilon)
