"""Triangles and blocks of the matrices in the last two axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, INT64
from samediff.ir.value import Value
from samediff.shapes.sizes import Size


def diagonal_numbers(rows: Size, columns: Size) -> Value:
    """The diagonal that each element is on: 0 for the main one, and positive above it."""
    return p.iota(columns) - p.reshape(p.iota(rows), (rows, 1))


def diagonals_of(x: Value) -> Value:
    return diagonal_numbers(*x.shape[-2:])


def identity_matrix(size: Size, like: Value) -> Value:
    """One identity matrix for each matrix of `like`, in its dtype."""
    ones = p.cast(p.equal(diagonal_numbers(size, size), 0), like.dtype)
    return p.broadcast_to(ones, (*like.shape[:-2], size, size))


def lower_triangle(x: Value, k: Size = 0) -> Value:
    return p.select(diagonals_of(x) <= p.from_sizes(k), x, 0)


def upper_triangle(x: Value, k: Size = 0) -> Value:
    return p.select(diagonals_of(x) >= p.from_sizes(k), x, 0)


def mirror_lower(x: Value) -> Value:
    """The symmetric or Hermitian matrix with the lower triangle of x."""
    if x.dtype in COMPLEX:
        below = lower_triangle(p.imag(x), -1)
        return p.from_parts(mirror_lower(p.real(x)), below - p.swap_last_axes(below))
    return p.select(diagonals_of(x) <= 0, x, p.swap_last_axes(x))


def split_rows(x: Value, count: Size) -> tuple[Value, Value]:
    return _split(x, x.ndim - 2, count)


def split_columns(x: Value, count: Size) -> tuple[Value, Value]:
    return _split(x, x.ndim - 1, count)


def _split(x: Value, axis: int, count: Size) -> tuple[Value, Value]:
    return p.narrow(x, axis, 0, count), p.narrow(x, axis, count, x.shape[axis] - count)


def pad_rows(x: Value, rows: Size) -> Value:
    """x above as many rows of zeros as make `rows`."""
    if rows == x.shape[-2]:
        return x
    return p.pad(x, [0] * x.ndim, [1] * x.ndim, (*x.shape[:-2], rows, x.shape[-1]))


def as_row(vectors: Value) -> Value:
    return p.reshape(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1]))


def all_finite(x: Value, axes: Sequence[int]) -> Value:
    """Whether all elements along these last axes are finite. The axes stay, with size 1."""
    is_bad = ~(p.absolute(x) < math.inf)
    return p.equal(p.reduce("sum", p.cast(is_bad, INT64), [x.ndim + axis for axis in axes]), 0)


def per_matrix(scalars: Value) -> Value:
    """One number for each matrix, shaped to broadcast over it."""
    return p.reshape(scalars, (*scalars.shape, 1, 1))
