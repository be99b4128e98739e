"""Matrix factorisations."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import DType
from samediff.core.errors import ArgumentError
from samediff.graph_api.registry import op
from samediff.ops.linalg.operands import for_lapack, matrices, square
from samediff.primitives import Value
from samediff.primitives.linalg import spectra, triangular_factors
from samediff.primitives.linalg.matrices import mirror_lower


def _symmetric(a: Value, symmetrize: bool) -> tuple[Value, DType]:
    a, dtype = for_lapack(square(a))
    # This form of the mean leaves a symmetric matrix as it is, at any scale.
    return a + (p.swap_last_axes(a) - a) * 0.5 if symmetrize else mirror_lower(a), dtype


@op("cholesky", tensorflow="Cholesky")
def cholesky(a: Value, *, symmetrize: bool = True) -> Value:
    """The lower triangular L with a positive diagonal for which L @ transpose(L) = a.

    a is averaged with its transpose, so the gradient is symmetric; without `symmetrize`, only its
    lower triangle is read. A matrix that is not positive definite raises.
    """
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(triangular_factors.cholesky(a), dtype)


@op("lu", tensorflow="Lu")
def lu(a: Value) -> tuple[Value, Value]:
    """The factors in one matrix, and the int64 order of rows for which a[order] = L @ U.

    L is below the diagonal, with its ones left out, and U is the rest. a may be rectangular or
    singular, but the gradient raises at a zero pivot.
    """
    a, dtype = for_lapack(matrices(a))
    factors, order = triangular_factors.lu(a)
    return p.cast(factors, dtype), order


@op("qr", tensorflow="Qr")
def qr(a: Value, mode: str = "reduced") -> tuple[Value, Value]:
    """Q with orthonormal columns and upper triangular R, whose diagonal is not negative.

    For m by n, Q has min(m, n) columns, or m if `mode` is "complete". A Q with more than n columns
    has no gradient, and a zero on the diagonal of R makes the gradient raise.
    """
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f"mode must be 'reduced' or 'complete', got {mode!r}")
    a, dtype = for_lapack(matrices(a))
    q, r = triangular_factors.qr(a, full=mode == "complete")
    return p.cast(q, dtype), p.cast(r, dtype)


@op("svd", tensorflow="Svd")
def svd(
    a: Value, *, full_matrices: bool = True, compute_uv: bool = True
) -> Value | tuple[Value, Value, Value]:
    """u, s and vh, for which a = u @ diag(s) @ vh and s descends; without `compute_uv`, s alone.

    The largest element of each column of u is positive. With `full_matrices`, u and vh are square,
    and one that has more vectors than s has values has no gradient. See `eigh` for repeated values.
    """
    a, dtype = for_lapack(matrices(a))
    if not compute_uv:
        return p.cast(spectra.singular_values(a), dtype)
    u, s, v = spectra.svd(a, full=bool(full_matrices))
    return p.cast(u, dtype), p.cast(s, dtype), p.cast(p.swap_last_axes(v), dtype)


@op("eigh", tensorflow="SelfAdjointEigV2")
def eigh(a: Value, *, symmetrize: bool = True) -> tuple[Value, Value]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    The largest element of each vector is positive. `symmetrize` is as in `cholesky`. Where a value
    repeats, the values and the other values' vectors still have gradients. The rest, and all second
    derivatives, are not finite there, and lose accuracy nearby.
    """
    a, dtype = _symmetric(a, symmetrize)
    values, vectors = spectra.eigh(a)
    return p.cast(values, dtype), p.cast(vectors, dtype)


@op("eigvalsh")
def eigvalsh(a: Value, *, symmetrize: bool = True) -> Value:
    """The eigenvalues of `eigh`, without the cost of the vectors."""
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(spectra.eigenvalues(a), dtype)
