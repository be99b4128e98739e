"""Quantiles, weighted averages, covariances and histograms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT64
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    at_least_rank,
    conjugate,
    floating,
    is_inexact,
    is_number,
    operand,
    rank,
    size,
    tensor,
    with_dtype,
)
from samediff.graph_api.registry import execute


def _quantile(whole: int, *, skip_nan: bool = False) -> Callable[..., Any]:
    """A function whose q runs from 0 to `whole`."""

    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        q = operand(q) if whole == 1 else operand(q) / whole
        options = {"method": method, "keepdims": keepdims, "skip_nan": skip_nan}
        return execute("quantile", tensor(a), q, axis, **options)

    return quantile


def _median(*, skip_nan: bool = False) -> Callable[..., Any]:
    return lambda a, axis=None, *, keepdims=False: execute(
        "quantile", a, 0.5, axis, keepdims=keepdims, skip_nan=skip_nan
    )


def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = tensor(a)
    if weights is None and not returned:
        return np.mean(a, axis, keepdims=keepdims)
    weights = np.ones_like(a, bool) if weights is None else tensor(weights)
    if rank(weights) != rank(a):
        if axis is None or np.size(axis) != rank(weights):
            raise ShapeError("numpy.average takes weights in the shape of a, or of its `axis`")
        weights = np.moveaxis(at_least_rank(rank(a), weights), range(-rank(weights), 0), axis)
    a = a if is_inexact(weights) else floating(a)
    terms = a * weights
    total = np.sum(np.ones_like(terms) * weights, axis, keepdims=keepdims)
    mean = np.sum(terms, axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _as_rows(x: Any, rowvar: bool) -> Any:
    """A matrix with a row for each variable."""
    if rank(x) > 2:
        raise ShapeError(f"a covariance takes vectors or matrices, got rank {rank(x)}")
    return at_least_rank(2, x) if rowvar or rank(x) < 2 else tensor(x).T


def _covariances(rows: Any, ddof: float, fweights: Any = None, aweights: Any = None) -> Any:
    if fweights is None and aweights is None:
        centred = rows - rows.mean(1, keepdims=True)
        return (
            centred @ conjugate(centred).T / np.maximum(size(rows, 1) - ddof, 0).astype(rows.dtype)
        )
    frequency, reliability = (1 if x is None else tensor(x) for x in (fweights, aweights))
    weights = frequency * reliability
    centred = rows - _average(rows, 1, weights, keepdims=True)
    total = np.sum(weights)
    count = total - ddof * np.sum(weights * reliability) / total
    return centred @ conjugate(centred * weights).T / np.maximum(count, 0)


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    rows = [_as_rows(x, rowvar) for x in (m, y) if x is not None]
    return floating(with_dtype(np.concatenate(rows), dtype))


def _scalar_if_single(matrix: Any) -> Any:
    """NumPy squeezes the result. A dynamic size cannot decide a rank, except under `jit`."""
    count = matrix.shape[0]
    return matrix[0, 0] if is_number(count) and count == 1 else matrix


def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ddof = int(not bias) if ddof is None else ddof
    rows = _variables(m, y, rowvar, dtype)
    return _scalar_if_single(_covariances(rows, ddof, fweights, aweights))


def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    matrix = _covariances(_variables(x, y, rowvar, dtype), 1)
    spread = np.sqrt(np.diag(matrix).real)
    correlations = matrix / spread[:, None] / spread
    if not np.iscomplexobj(correlations):
        correlations = np.clip(correlations, -1, 1)
    return _scalar_if_single(correlations)


def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = tensor(x).astype(np.int64) if tensor(x).dtype == bool else tensor(x)
    if rank(x) != 1:
        raise ShapeError(f"numpy.bincount takes a vector, got rank {rank(x)}")
    terms = np.ones_like(x, np.int64) if weights is None else floating(weights)
    count = np.maximum(np.max(x.astype(np.int64), initial=-1) + 1, minlength)
    return execute("unsorted_segment_sum", terms, x, count)


def _bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError(f"bins={bins!r} does not take Variables; give a count or the edges")
    if rank(bins):
        return tensor(bins)
    a = floating(a)
    low, high = (a.min(), a.max()) if range is None else (with_dtype(x, FLOAT64) for x in range)
    margin = (low == high) * 0.5
    return np.linspace(low - margin, high + margin, bins + 1, dtype=a.dtype)


def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Any, Any]:
    a, edges = np.ravel(tensor(a)), _bin_edges(a, bins, range)
    terms = np.ones_like(a, np.int64) if weights is None else np.ravel(tensor(weights))
    terms = np.where((a >= edges[0]) & (a <= edges[-1]), terms, 0)
    bin_numbers = np.searchsorted(edges[1:-1], a, "right")
    counts = execute("unsorted_segment_sum", terms, bin_numbers, size(edges, 0) - 1)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


FUNCTIONS: Table = {
    np.quantile: _quantile(1),
    np.percentile: _quantile(100),
    np.median: _median(),
    np.nanquantile: _quantile(1, skip_nan=True),
    np.nanpercentile: _quantile(100, skip_nan=True),
    np.nanmedian: _median(skip_nan=True),
    np.average: _average,
    np.cov: _cov,
    np.corrcoef: _corrcoef,
    np.bincount: _bincount,
    np.histogram: _histogram,
    np.histogram_bin_edges: _bin_edges,
}
