"""Checks and converts the operands of linear algebra."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import DType
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import to_float, widen
from samediff.primitives import Value
from samediff.primitives.linalg.matrices import all_finite
from samediff.shapes import guards
from samediff.shapes.guards import show_shape


def matrices(x: Value) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, got shape {show_shape(x.shape)}")
    return x


def square(x: Value) -> Value:
    """x, checked to be square, with the same expression for both of its last sizes."""
    rows, columns = matrices(x).shape[-2:]
    if not guards.equal(rows, columns, assume=True):
        raise ShapeError(f"expected square matrices, got shape {show_shape(x.shape)}")
    size = columns if isinstance(columns, int) else rows
    return p.reshape(x, (*x.shape[:-2], size, size))


def for_lapack(x: Value) -> tuple[Value, DType]:
    """x with half floats widened, and the dtype of the results."""
    x = to_float(x)
    return widen(x), x.dtype


def flagged(x: Value, rank: int = 2) -> tuple[Value, Value]:
    """x with NaN throughout each matrix, or vector, that is not finite; and which are finite."""
    ok = all_finite(x, range(-rank, 0))
    return p.select(ok, x, math.nan), p.reshape(ok, x.shape[:-rank])
