"""Linear systems, inverses and determinants.

Args:
    b: The right-hand sides, as columns; a vector only if its rank is 1. Its leading axes broadcast
        with those of a.
    adjoint: Whether to solve with the conjugate transpose of a.
    rcond: Singular values up to this times the largest count as zero; by default, those that
        rounding could explain.

Returns:
    The solution x, which is a vector for each matrix if b is a vector.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import real_type
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.ops.linalg.operands import flagged, for_lapack, matrices, square
from samediff.primitives import Value
from samediff.primitives.linalg import determinants, solvers
from samediff.primitives.linalg.matrices import diagonals_of, identity_matrix, pad_rows
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape

_Solver = Callable[[Value, Value], Value]


def _solve_with(solver: _Solver, a: Value, b: Value) -> Value:
    """Promote and broadcast for a solver that takes stacks of matrices with equal batch sizes."""
    if b.ndim == 0 or not guards.equal(a.shape[-2], b.shape[max(b.ndim - 2, 0)], assume=True):
        raise ShapeError(
            f"the right-hand side {show_shape(b.shape)} needs as many rows as the matrix "
            f"{show_shape(a.shape)}"
        )
    a, b = promote_to_float(a, b)
    dtype, a, b = a.dtype, widen(a), widen(b)
    if b.ndim == 1:
        column = _solve_broadcast(solver, a, p.reshape(b, (*b.shape, 1)))
        return p.cast(p.reshape(column, column.shape[:-1]), dtype)
    return p.cast(_solve_broadcast(solver, a, b), dtype)


def _solve_broadcast(solver: _Solver, a: Value, b: Value) -> Value:
    batch = guards.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, unknowns), count = a.shape[-2:], b.shape[-1]
    b = p.broadcast_to(b, (*batch, rows, count))
    if any(size != 1 for size in a.shape[:-2]):
        return solver(p.broadcast_to(a, (*batch, rows, unknowns)), b)
    # A matrix that the whole batch shares is factorised once, for all the columns side by side.
    columns = p.reshape(p.swap_last_axes(b), (sizes.product(batch) * count, rows))
    solved = solver(p.reshape(a, (rows, unknowns)), p.swap_last_axes(columns))
    return p.swap_last_axes(p.reshape(p.swap_last_axes(solved), (*batch, count, unknowns)))


@op("solve", tensorflow="MatrixSolve")
@takes_complex
def solve(a: Value, b: Value, *, adjoint: bool = False) -> Value:
    """Solve a @ x = b for a square matrix a. A zero pivot raises `LinAlgError`.

    Examples:
        >>> samediff.linalg.solve(np.array([[2.0, 0.0], [0.0, 4.0]]), np.array([2.0, 2.0]))
        array([1. , 0.5])
    """
    a = square(a)
    return _solve_with(solvers.solve, p.adjoint(a) if adjoint else a, b)


@op("try_solve")
@takes_complex
def try_solve(a: Value, b: Value) -> tuple[Value, Value]:
    """`solve` with a flag in place of an error.

    Returns:
        The solutions, and a bool for each system that says whether it has a finite one. Any other
        is NaN, and its gradient is 0.
    """
    return flagged(_solve_with(solvers.try_solve, square(a), b), min(b.ndim, 2))


@op("triangular_solve", tensorflow="MatrixTriangularSolve")
@takes_complex
def triangular_solve(
    a: Value, b: Value, *, lower: bool = True, adjoint: bool = False, unit_diagonal: bool = False
) -> Value:
    """Solve a @ x = b, reading only one triangle of the square matrix a.

    Args:
        lower: Whether to read the lower triangle, rather than the upper.
        unit_diagonal: Whether the diagonal counts as ones.
    """
    a = square(a)
    if unit_diagonal:
        a = p.select(p.equal(diagonals_of(a), 0), 1, a)
    solver = functools.partial(solvers.triangular_solve, lower=bool(lower) != bool(adjoint))
    return _solve_with(solver, p.adjoint(a) if adjoint else a, b)


def _non_negative(number: float, what: str) -> float:
    if not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise ArgumentError(f"{what} must be a finite number that is not negative, got {number!r}")
    return number


def _cutoff(rcond: float | None) -> float | None:
    return None if rcond is None else _non_negative(rcond, "rcond")


@op("lstsq")
@takes_complex
def lstsq(a: Value, b: Value, *, l2_regularizer: float = 0.0, rcond: float | None = None) -> Value:
    """Least squares: the shortest x that minimises |a @ x - b|**2 + l2_regularizer * |x|**2.

    a may have any shape and rank. See `pinv` for the gradient.

    Args:
        l2_regularizer: The weight of the penalty, which must not be negative.
    """
    damping = math.sqrt(_non_negative(l2_regularizer, "l2_regularizer"))

    def solver(a: Value, b: Value) -> Value:
        if damping:
            # The penalty as more equations, which avoids squaring the condition number.
            a = p.concat([a, identity_matrix(a.shape[-1], a) * damping], a.ndim - 2)
            b = pad_rows(b, a.shape[-2])
        return solvers.least_squares(a, b, _cutoff(rcond))

    return _solve_with(solver, matrices(a), b)


@op("pinv")
@takes_complex
def pinv(a: Value, *, rcond: float | None = None) -> Value:
    """The Moore-Penrose inverse. Its gradient is that among matrices of the same rank.

    Returns:
        A matrix in the shape of the transpose of each matrix.
    """
    a, dtype = for_lapack(matrices(a))
    return p.cast(solvers.pseudo_inverse(a, _cutoff(rcond)), dtype)


@op("matrix_inverse", "inv", tensorflow=("MatrixInverse", "BatchMatrixInverse"))
@takes_complex
def matrix_inverse(a: Value) -> Value:
    """The inverse of each matrix. A zero pivot raises `LinAlgError`.

    Returns:
        The inverses, in the shape of a.
    """
    a, dtype = for_lapack(square(a))
    return p.cast(solvers.inverse(a), dtype)


@op("try_inv")
@takes_complex
def try_inv(a: Value) -> tuple[Value, Value]:
    """`inv` with a flag in place of an error.

    Returns:
        The inverses, and a bool for each that says whether it exists and is finite. Any other is
        NaN, and its gradient is 0.
    """
    a, dtype = for_lapack(square(a))
    return flagged(p.cast(solvers.try_solve(a, identity_matrix(a.shape[-1], a)), dtype))


@op(
    "matrix_determinant",
    "det",
    tensorflow=("MatrixDeterminant", "BatchMatrixDeterminant"),
    onnx="Det",
)
@takes_complex
def matrix_determinant(a: Value) -> Value:
    """The determinant of each matrix. Its derivatives hold for singular matrices too.

    Returns:
        One value for each matrix.
    """
    a, dtype = for_lapack(square(a))
    return p.cast(determinants.determinant(a), dtype)


@op("slogdet", tensorflow="LogMatrixDeterminant")
@takes_complex
def slogdet(a: Value) -> tuple[Value, Value]:
    """The sign of the determinant and the log of its absolute value.

    A singular matrix gives 0 and -inf, and its gradient raises. A complex sign has length 1.

    Returns:
        The signs and the logarithms, with one of each for each matrix.
    """
    a, dtype = for_lapack(square(a))
    sign, logarithm = determinants.log_determinant(a, positive=False)
    return p.cast(sign, dtype), p.cast(logarithm, real_type(dtype))


@op("logdet")
def logdet(a: Value) -> Value:
    """The log of the determinant, without overflow. A determinant that is not positive raises.

    Returns:
        One value for each matrix.
    """
    a, dtype = for_lapack(square(a))
    return p.cast(determinants.log_determinant(a, positive=True)[1], dtype)
