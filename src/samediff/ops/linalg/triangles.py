"""Triangles and bands of matrices.

Args:
    k: The diagonal: 0 is the main one, and those above it are positive.

Returns:
    A tensor in the shape and dtype of x.
"""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, as_dtype
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import convert
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_shape, read_size
from samediff.ops.linalg.operands import matrices
from samediff.primitives import Value
from samediff.primitives.linalg.matrices import (
    diagonal_numbers,
    diagonals_of,
    lower_triangle,
    upper_triangle,
)


@op("tri")
@takes_complex
def tri(rows: Sizes, columns: Sizes | None = None, k: Sizes = 0, dtype: Any = "float32") -> Value:
    """A matrix with ones on and below diagonal k, and zeros above.

    Args:
        rows: The number of rows.
        columns: The number of columns; by default `rows`.
        dtype: The dtype of the result.

    Returns:
        A matrix of shape (rows, columns).
    """
    height = read_size(rows, "rows")
    width = height if columns is None else read_size(columns, "columns")
    inside = diagonal_numbers(*read_shape([height, width])) <= p.from_sizes(read_size(k, "k"))
    return p.cast(inside, as_dtype(dtype))


@op("tril")
@takes_complex
def tril(x: Value, k: Sizes = 0) -> Value:
    """The lower triangle: x with zeros above diagonal k."""
    return lower_triangle(matrices(x), read_size(k, "k"))


@op("triu")
@takes_complex
def triu(x: Value, k: Sizes = 0) -> Value:
    """The upper triangle: x with zeros below diagonal k."""
    return upper_triangle(matrices(x), read_size(k, "k"))


@op("triu_bp")
def triu_bp(x: Value, eps: Value, k: Sizes = 0) -> Value:
    """The gradient of sum(eps * triu(x, k)) with respect to x.

    Args:
        eps: The gradient with respect to the result of `triu`. It broadcasts to x.
    """
    if x.dtype == BOOL:
        raise DTypeError("a bool input has no gradient")
    return triu(p.broadcast_to(convert(eps, x.dtype), x.shape), k)


@op("matrix_band_part", tensorflow="MatrixBandPart")
@takes_complex
def matrix_band_part(x: Value, lower: Sizes, upper: Sizes) -> Value:
    """x with zeros outside a band around the main diagonal.

    Args:
        lower: The number of diagonals to keep below the main one; all if negative.
        upper: The number of diagonals to keep above the main one; all if negative.
    """
    diagonals = diagonals_of(matrices(x))
    below, above = p.from_sizes(read_size(lower, "lower")), p.from_sizes(read_size(upper, "upper"))
    inside = ((below < 0) | (-diagonals <= below)) & ((above < 0) | (diagonals <= above))
    return p.select(inside, x, 0)
