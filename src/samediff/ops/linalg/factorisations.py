"""Matrix factorisations.

Args:
    symmetrize: Whether a is averaged with its transpose, which makes the gradient symmetric.
        Otherwise only its lower triangle is read.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import DType
from samediff.core.errors import ArgumentError
from samediff.graph_api.registry import op
from samediff.ops.linalg.operands import flagged, for_lapack, matrices, square
from samediff.primitives import Value
from samediff.primitives.linalg import spectra, triangular_factors
from samediff.primitives.linalg.matrices import mirror_lower


def _symmetric(a: Value, symmetrize: bool) -> tuple[Value, DType]:
    a, dtype = for_lapack(square(a))
    # This form of the mean leaves a symmetric matrix as it is, at any scale.
    return a + (p.swap_last_axes(a) - a) * 0.5 if symmetrize else mirror_lower(a), dtype


@op("cholesky", tensorflow="Cholesky")
def cholesky(a: Value, *, symmetrize: bool = True) -> Value:
    """The Cholesky factorisation. A matrix that is not positive definite raises `LinAlgError`.

    Returns:
        The lower triangular L with a positive diagonal for which L @ transpose(L) = a.
    """
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(triangular_factors.cholesky(a), dtype)


@op("try_cholesky")
def try_cholesky(a: Value, *, symmetrize: bool = True) -> tuple[Value, Value]:
    """`cholesky` with a flag in place of an error, as for a loop that adds jitter.

    Returns:
        The factors, and a bool for each that says whether it exists. One that does not is NaN, and
        its gradient is 0.

    Examples:
        >>> samediff.linalg.try_cholesky(np.array([[[4.0]], [[-4.0]]]))[1]
        array([ True, False])
    """
    a, dtype = _symmetric(a, symmetrize)
    return flagged(p.cast(triangular_factors.try_cholesky(a), dtype))


@op("lu", tensorflow="Lu")
def lu(a: Value) -> tuple[Value, Value]:
    """The LU factorisation with row pivoting: a[order] = L @ U.

    a may be rectangular or singular, but the gradient raises at a zero pivot.

    Returns:
        Both factors in one matrix, and the int64 `order`. L is below the diagonal, with its ones
        left out, and U is the rest.
    """
    a, dtype = for_lapack(matrices(a))
    factors, order = triangular_factors.lu(a)
    return p.cast(factors, dtype), order


@op("qr", tensorflow="Qr")
def qr(a: Value, mode: str = "reduced") -> tuple[Value, Value]:
    """The QR factorisation: a = Q @ R.

    A Q with more columns than a has no gradient, and a zero on the diagonal of R makes the gradient
    raise.

    Args:
        mode: For m by n, "reduced" gives Q min(m, n) columns, and "complete" gives it m.

    Returns:
        Q, with orthonormal columns, and the upper triangular R, whose diagonal is not negative.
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
    """The singular value decomposition: a = u @ diag(s) @ vh.

    See `eigh` for the gradient at repeated values.

    Args:
        full_matrices: Whether u and vh are square. One that has more vectors than s has values has
            no gradient.
        compute_uv: Whether to compute the vectors too.

    Returns:
        (u, s, vh), or s alone without `compute_uv`. s descends, and the largest element of each
        column of u is positive.
    """
    a, dtype = for_lapack(matrices(a))
    if not compute_uv:
        return p.cast(spectra.singular_values(a), dtype)
    u, s, v = spectra.svd(a, full=bool(full_matrices))
    return p.cast(u, dtype), p.cast(s, dtype), p.cast(p.swap_last_axes(v), dtype)


@op("eigh", tensorflow="SelfAdjointEigV2")
def eigh(a: Value, *, symmetrize: bool = True) -> tuple[Value, Value]:
    """The eigendecomposition of a symmetric matrix.

    Where an eigenvalue repeats, the eigenvalues and the other eigenvalues' vectors still have
    gradients. The remaining gradients, and all second derivatives, are not finite there, and lose
    accuracy nearby.

    Returns:
        The ascending eigenvalues, and the eigenvectors as columns. The largest element of each
        vector is positive.
    """
    a, dtype = _symmetric(a, symmetrize)
    values, vectors = spectra.eigh(a)
    return p.cast(values, dtype), p.cast(vectors, dtype)


@op("eigvalsh")
def eigvalsh(a: Value, *, symmetrize: bool = True) -> Value:
    """The eigenvalues of a symmetric matrix, without the cost of `eigh`'s vectors.

    Returns:
        The eigenvalues, ascending.
    """
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(spectra.eigenvalues(a), dtype)
