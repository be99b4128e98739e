"""Linear systems, inverses and pseudo-inverses."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import Array
from samediff.ir.batching import MATRICES
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives import matmul, select, swap_last_axes as transposed
from samediff.primitives.linalg.host import DIVERGED, SINGULAR, on_stacks, or_nan
from samediff.primitives.linalg.matrices import all_finite, lower_triangle, upper_triangle


def _solve_stack(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b) if b.size else b


def _solve_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    db = solve(transposed(a), grad)
    return -matmul(db, transposed(out)), db


SOLVE = Primitive(
    "solve", "other", on_stacks(_solve_stack, SINGULAR), _solve_vjp, batching=MATRICES
)


def solve(a: Value, b: Value) -> Value:
    return SOLVE.apply((a, b), b.dtype, b.shape)


def _try_solve_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    is_solved = all_finite(out, [-2])
    db = select(is_solved, try_solve(transposed(a), select(is_solved, grad, 0)), 0)
    return -matmul(db, transposed(select(is_solved, out, 0))), db


TRY_SOLVE = Primitive(
    "try_solve",
    "other",
    on_stacks(or_nan(_solve_stack), SINGULAR),
    _try_solve_vjp,
    batching=MATRICES,
)


def try_solve(a: Value, b: Value) -> Value:
    """`solve`, with NaN for a singular matrix. A column that is not finite has derivative 0."""
    return TRY_SOLVE.apply((a, b), b.dtype, b.shape)


def _substitute_stack(a: Array, b: Array, lower: bool) -> Array:
    from scipy.linalg.lapack import dtrtrs

    for i in range(len(b) if b.size else 0):
        b[i], zero_pivot = dtrtrs(a[i], b[i], lower=lower)
        if zero_pivot:
            raise np.linalg.LinAlgError
    return b


def _substitute_vjp(grad: Value, out: Value, a: Value, b: Value, lower: bool) -> Gradients:
    db = triangular_solve(transposed(a), grad, lower=not lower)
    return -matmul(db, transposed(out)), db


TRIANGULAR_SOLVE = Primitive(
    "triangular_solve",
    "other",
    on_stacks(_substitute_stack, SINGULAR),
    _substitute_vjp,
    batching=MATRICES,
)


def triangular_solve(a: Value, b: Value, *, lower: bool) -> Value:
    """inverse(a) @ b, reading one triangle of a."""
    triangle = lower_triangle(a) if lower else upper_triangle(a)
    return TRIANGULAR_SOLVE.apply((triangle, b), b.dtype, b.shape, lower=lower)


def divide_by_transpose(b: Value, upper: Value) -> Value:
    """b @ inverse(transpose(upper)), reading the upper triangle."""
    return transposed(triangular_solve(upper, transposed(b), lower=False))


def _inverse_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    return (-matmul(matmul(transposed(out), grad), transposed(out)),)


INVERSE = Primitive(
    "inverse", "other", on_stacks(np.linalg.inv, SINGULAR), _inverse_vjp, batching=MATRICES
)


def inverse(a: Value) -> Value:
    return INVERSE.apply((a,), a.dtype, a.shape)


def _pseudo_inverse_stack(a: Array, rcond: float | None, epsilon: float) -> Array:
    if rcond is None:
        # The largest value that rounding, in LAPACK or in the input, can turn a zero into.
        shape = a.shape[1:]
        rcond = max(math.ulp(1.0) * max(shape), epsilon * math.sqrt(min(shape)))
    return np.linalg.pinv(a, rcond)


def _pseudo_inverse_vjp(grad: Value, out: Value, a: Value, **cutoff: float | None) -> Gradients:
    # Golub and Pereyra (1973), for constant rank. The products are ordered for tall matrices.
    out_t, grad_t = transposed(out), transposed(grad)
    columns = matmul(grad_t, matmul(out, out_t))
    rows = matmul(out_t, matmul(out, grad_t))
    off_range = columns - matmul(a, matmul(out, columns))
    off_row_space = rows - matmul(rows, matmul(out, a))
    return (off_range + off_row_space - matmul(out_t, matmul(grad, out_t)),)


PSEUDO_INVERSE = Primitive(
    "pseudo_inverse",
    "other",
    on_stacks(_pseudo_inverse_stack, DIVERGED),
    _pseudo_inverse_vjp,
    batching=MATRICES,
)


def pseudo_inverse(a: Value, rcond: float | None) -> Value:
    """Singular values up to `rcond` times the largest count as zero."""
    shape = (*a.shape[:-2], a.shape[-1], a.shape[-2])
    epsilon = float(np.finfo(a.dtype).eps)
    return PSEUDO_INVERSE.apply((a,), a.dtype, shape, rcond=rcond, epsilon=epsilon)
