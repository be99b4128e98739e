"""Ops that read or write the main diagonal."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import as_dtype
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import promote
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_shape, read_size
from samediff.ops.linalg.operands import matrices
from samediff.ops.reductions import reduce_sum
from samediff.primitives import Value
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size


def on_diagonal(rows: Size, columns: Size) -> Value:
    """A bool matrix that is true on its diagonal."""
    return p.equal(p.positions_along(rows, 0, 2), p.iota(columns))


def diagonal_of(x: Value) -> Value:
    """The diagonal of each matrix in the last two axes."""
    rows, columns = matrices(x).shape[-2:]
    flat = p.reshape(x, (*x.shape[:-2], rows * columns))
    positions = p.iota(sizes.minimum(rows, columns)) * p.from_sizes(columns + 1)
    return p.gather(flat, positions, x.ndim - 2)


def diagonal_matrix(x: Value) -> Value:
    """For each vector in the last axis, the square matrix with that diagonal."""
    length = x.shape[-1]
    return p.select(on_diagonal(length, length), p.reshape(x, (*x.shape[:-1], 1, length)), 0)


@op("eye")
@takes_complex
def eye(
    rows: Sizes, columns: Sizes | None = None, dtype: Any = "float32", *, batch_shape: Sizes = ()
) -> Value:
    """An identity matrix: ones on the diagonal and zeros elsewhere.

    Args:
        rows: The number of rows.
        columns: The number of columns; by default `rows`.
        dtype: The dtype of the result.
        batch_shape: Leading axes, along which the matrix is repeated.

    Returns:
        A tensor of shape (*batch_shape, rows, columns).
    """
    height = read_size(rows, "rows")
    width = height if columns is None else read_size(columns, "columns")
    shape = read_shape(batch_shape) + read_shape([height, width])
    return p.broadcast_to(p.cast(on_diagonal(height, width), as_dtype(dtype)), shape)


@op("diag", tensorflow="Diag")
@takes_complex
def diag(x: Value) -> Value:
    """The matrix whose diagonal is the vector x. A matrix gives out[i, j, i, j] = x[i, j].

    Returns:
        A tensor of shape x.shape + x.shape, which is 0 off the diagonal.
    """
    return p.reshape(diagonal_matrix(p.reshape(x, (x.size,))), x.shape + x.shape)


@op("diag_part", tensorflow="DiagPart")
@takes_complex
def diag_part(x: Value) -> Value:
    """The diagonal of a matrix, which need not be square. At other ranks, the inverse of `diag`.

    Args:
        x: A matrix, or a tensor whose shape has two equal halves.

    Returns:
        The diagonal, with half as many axes as x.
    """
    if x.ndim == 2:
        return diagonal_of(x)
    half = x.shape[: x.ndim // 2]
    if not guards.same_shape(half, x.shape[len(half) :]):
        raise ShapeError(f"the two halves of the shape {show_shape(x.shape)} must be equal")
    return p.reshape(diagonal_of(p.reshape(x, [sizes.product(half)] * 2)), half)


@op("matrix_set_diag", "set_diag", tensorflow=("MatrixSetDiag", "BatchMatrixSetDiag"))
@takes_complex
def set_diag(x: Value, diagonal: Value) -> Value:
    """x with the diagonal of its last two axes replaced.

    Args:
        x: A matrix, or a batch of them.
        diagonal: The new elements, which broadcast to (..., min(rows, columns)).

    Returns:
        A tensor in the shape of x.
    """
    x, diagonal = promote(x, diagonal)
    rows, columns = matrices(x).shape[-2:]
    batch, length = x.shape[:-2], guards.smaller(rows, columns)
    entries = p.broadcast_to(diagonal, (*batch, length))
    if length != columns:
        entries = p.pad(entries, [0] * entries.ndim, [1] * entries.ndim, (*batch, columns))
    return p.select(on_diagonal(rows, columns), p.reshape(entries, (*batch, 1, columns)), x)


@op("trace")
@takes_complex
def trace(x: Value) -> Value:
    """The sum of the diagonal of the last two axes. Integers are summed in 64 bits.

    Args:
        x: A matrix, or a batch of them.

    Returns:
        A tensor without the last two axes of x.
    """
    return reduce_sum(diagonal_of(x), -1)
