"""Matrix factorisations. For complex matrices, a transpose is conjugated too.

Args:
    symmetrize: Whether a is averaged with its transpose, which makes the gradient symmetric.
        Otherwise only its lower triangle is read.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import DType, real_type
from samediff.core.errors import ArgumentError
from samediff.graph_api.registry import op, takes_complex
from samediff.ops.linalg.operands import flagged, for_lapack, matrices, square
from samediff.primitives import Value
from samediff.primitives.linalg import general_spectra, spectra, triangular_factors
from samediff.primitives.linalg.matrices import mirror_lower


def _symmetric(a: Value, symmetrize: bool) -> tuple[Value, DType]:
    a, dtype = for_lapack(square(a))
    # This form of the mean leaves a symmetric matrix as it is, at any scale.
    return a + (p.adjoint(a) - a) * 0.5 if symmetrize else mirror_lower(a), dtype


@op("cholesky", tensorflow="Cholesky")
@takes_complex
def cholesky(a: Value, *, symmetrize: bool = True) -> Value:
    """The Cholesky factorisation. A matrix that is not positive definite raises `LinAlgError`.

    Returns:
        The lower triangular L with a positive diagonal for which L @ transpose(L) = a.
    """
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(triangular_factors.cholesky(a), dtype)


@op("try_cholesky")
@takes_complex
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
@takes_complex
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
@takes_complex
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
@takes_complex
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
        return p.cast(spectra.singular_values(a), real_type(dtype))
    u, s, v = spectra.svd(a, full=bool(full_matrices))
    return p.cast(u, dtype), p.cast(s, real_type(dtype)), p.cast(p.adjoint(v), dtype)


@op("eigh", tensorflow="SelfAdjointEigV2")
@takes_complex
def eigh(a: Value, *, symmetrize: bool = True) -> tuple[Value, Value]:
    """The eigendecomposition of a symmetric or Hermitian matrix.

    Where an eigenvalue repeats, the eigenvalues and the other eigenvalues' vectors still have
    gradients. The remaining gradients, and all second derivatives, are not finite there, and lose
    accuracy nearby.

    Returns:
        The ascending eigenvalues, and the eigenvectors as columns. The largest element of each
        vector is positive.
    """
    a, dtype = _symmetric(a, symmetrize)
    values, vectors = spectra.eigh(a)
    return p.cast(values, real_type(dtype)), p.cast(vectors, dtype)


@op("eigvalsh")
@takes_complex
def eigvalsh(a: Value, *, symmetrize: bool = True) -> Value:
    """The eigenvalues of a symmetric or Hermitian matrix, without the cost of `eigh`'s vectors.

    Returns:
        The eigenvalues, ascending.
    """
    a, dtype = _symmetric(a, symmetrize)
    return p.cast(spectra.eigenvalues(a), real_type(dtype))


@op("eig", tensorflow="Eig")
@takes_complex
def eig(a: Value) -> tuple[Value, Value]:
    """The eigendecomposition of any square matrix: a @ vectors = vectors * values.

    The gradient needs independent vectors. See `eigh` for that at repeated values.

    Returns:
        The eigenvalues, in no particular order, and the eigenvectors as columns. Both are always
        complex. Each vector has length 1, and its largest element is positive.
    """
    return general_spectra.eig(for_lapack(square(a))[0])


@op("eigvals")
@takes_complex
def eigvals(a: Value) -> Value:
    """The eigenvalues of any square matrix.

    Returns:
        The eigenvalues that `eig` gives, which are always complex.

    Examples:
        >>> samediff.linalg.eigvals(np.array([[0.0, -1.0], [1.0, 0.0]])).imag
        array([ 1., -1.])
    """
    return eig(a)[0]
