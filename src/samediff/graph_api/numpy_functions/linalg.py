"""The solvers, factorisations and norms of `numpy.linalg`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import limits_of
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    conjugate,
    floating,
    forward_to,
    rank,
    size,
)
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import read_axes


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _adjoint(a: Any) -> Any:
    return conjugate(a).mT


def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return _adjoint(_cholesky(_adjoint(a))) if upper else execute("cholesky", a, symmetrize=False)


def _of_triangle(op: str, a: Any, triangle: str) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', got {triangle!r}")
    return execute(op, _adjoint(a) if triangle.upper() == "U" else a, symmetrize=False)


def _qr(a: Any, mode: str = "reduced") -> Any:
    return execute("qr", a)[1] if mode == "r" else QRResult(*execute("qr", a, mode))


def _singular_values(x: Any) -> Any:
    return execute("svd", x, compute_uv=False)


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return _singular_values(a)
    return SVDResult(*execute("svd", a, full_matrices=full_matrices))


def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    return execute("pinv", a, rcond=rtol if rcond is None else rcond)


def _count_above(values: Any, a: Any, rtol: Any) -> Any:
    """How many of a's singular values exceed `rtol` times the largest."""
    if rtol is None:
        rtol = np.maximum(size(a, -2), size(a, -1)) * float(limits_of(values.dtype).eps)
    return np.sum(values > values[..., :1] * np.expand_dims(rtol, -1), -1)


def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:  # noqa: N803
    if rank(A) < 2:
        return np.any(A).astype(np.int64)
    values = _singular_values(A)
    if tol is None:
        return _count_above(values, A, rtol)
    return np.sum(values > np.expand_dims(tol, -1), -1)


def _lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, ...]:
    a, b = floating(a), floating(b)
    if rcond is not None and rcond < 0:
        rcond = float(limits_of(np.real(a).dtype).eps)
    x, values = execute("lstsq", a, b, rcond=rcond), _singular_values(a)
    found = _count_above(values, a, rcond)
    squares = np.atleast_1d(execute("squared_norm", b - a @ x, 0))
    # NumPy gives no residuals unless the system is overdetermined and of full rank.
    has_residuals = (found == size(a, 1)) & (size(a, 0) > size(a, 1))
    residuals = execute("slice", squares, [0], [size(squares, 0) * has_residuals])
    return x, residuals, found.astype(np.int32), values


def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    ops = {None: "norm2", 2: "norm2", 1: "norm1", math.inf: "normmax"}
    if ord in ops:
        return execute(ops[ord], x, axis, keepdims=keepdims)
    if isinstance(ord, str):
        raise ArgumentError(f"a vector has no norm of order {ord!r}")
    magnitudes = abs(floating(x))
    if ord == -math.inf:
        return magnitudes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, dtype=magnitudes.dtype, keepdims=keepdims)
    return (magnitudes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    if ord in (None, "fro", "f"):
        return execute("norm2", x, (-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        terms = _singular_values(x)
    elif ord in (1, -1, math.inf, -math.inf):
        terms = execute("norm1", x, -2 if abs(ord) == 1 else -1)
    else:
        raise ArgumentError(f"a matrix has no norm of order {ord!r}")
    result = execute("sum" if ord == "nuc" else "max" if ord > 0 else "min", terms, -1)
    return result[..., None, None] if keepdims else result


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None:
        return execute("norm2", x, axis, keepdims=keepdims)
    axes = read_axes(axis, rank(x))
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ShapeError(f"a norm of order {ord!r} takes one axis or two, got {len(axes)}")
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(result, axes) if keepdims else result


def _cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        return _matrix_norm(x, ord=p) * _matrix_norm(np.linalg.inv(x), ord=p)
    values = _singular_values(x)
    largest, least = values[..., 0], values[..., -1]
    return np.where(largest == 0, math.inf, least / largest if p == -2 else largest / least)


FUNCTIONS: Table = {
    np.linalg.solve: forward_to("solve", "a b"),
    np.linalg.inv: forward_to("matrix_inverse", "a"),
    np.linalg.pinv: _pinv,
    np.linalg.lstsq: _lstsq,
    np.linalg.det: forward_to("matrix_determinant", "a"),
    np.linalg.slogdet: lambda a: SlogdetResult(*execute("slogdet", a)),
    np.linalg.cholesky: _cholesky,
    np.linalg.eig: lambda a: EigResult(*execute("eig", a)),
    np.linalg.eigvals: forward_to("eigvals", "a"),
    np.linalg.eigh: lambda a, UPLO="L": EighResult(*_of_triangle("eigh", a, UPLO)),  # noqa: N803
    np.linalg.eigvalsh: lambda a, UPLO="L": _of_triangle("eigvalsh", a, UPLO),  # noqa: N803
    np.linalg.qr: _qr,
    np.linalg.svd: _svd,
    np.linalg.svdvals: _singular_values,
    np.linalg.matrix_rank: _matrix_rank,
    np.linalg.norm: _norm,
    np.linalg.vector_norm: _vector_norm,
    np.linalg.matrix_norm: _matrix_norm,
    np.linalg.cond: _cond,
}
