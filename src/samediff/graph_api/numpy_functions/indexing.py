"""Functions that pick elements by position, and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    arange,
    flat_along,
    forward_to,
    operand,
    rank,
    size,
    tensor,
)
from samediff.graph_api.registry import execute


def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, indices = (np.ravel(a) if axis is None else a), tensor(indices)
    axis = axis or 0
    if mode == "wrap":
        indices = indices % size(a, axis)
    elif mode == "clip":
        indices = np.clip(indices, 0, size(a, axis) - 1)
    elif mode != "raise":
        raise ArgumentError(f"numpy.take: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    return execute("gather", a, indices, axis)


def _nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(execute("unstack", execute("nonzero", a), num=rank(a)))


def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    a, axis = flat_along(a, axis)
    return execute("gather", a, np.flatnonzero(tensor(condition)), axis)


def _choose(a: Any, choices: Any) -> Any:
    a, *options = np.broadcast_arrays(a, *map(operand, choices))
    a = execute("checked", a, a >= 0, "numpy.choose: a choice is negative")
    return execute("take_along_axis", np.stack(options), a[None], 0)[0]


def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    positions, rest = [], indices.astype(np.int64)
    for length in reversed(shape):
        rest, position = divmod(rest, length)
        positions.append(position)
    message = "numpy.unravel_index: an index is out of range"
    return tuple(execute("checked", x, rest == 0, message) for x in reversed(positions))


def _grid_of_indices(*args: Any) -> tuple[Any, ...]:
    vectors = [np.flatnonzero(x) if x.dtype == bool else x for x in map(tensor, args)]
    return tuple(np.meshgrid(*vectors, indexing="ij", sparse=True))


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    positions = arange(np.minimum(size(a, -2), size(a, -1)))
    return a[..., positions, positions]


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    if offset or dtype is not None:
        return _diagonal(a, offset, axis1, axis2).sum(-1, dtype=dtype)
    return execute("trace", np.moveaxis(a, (axis1, axis2), (-2, -1)))


def _diag(v: Any, k: int = 0) -> Any:
    if rank(v) not in (1, 2):
        raise ShapeError(f"numpy.diag takes a vector or a matrix, got {v!r}")
    if rank(v) == 2:
        return _diagonal(v, k) if k else execute("diag_part", v)
    above, below = max(k, 0), max(-k, 0)
    matrix = execute("diag", v)
    return execute("pad", matrix, ((below, above), (above, below))) if k else matrix


FUNCTIONS: Table = {
    np.take: _take,
    np.take_along_axis: forward_to("take_along_axis", "arr indices axis?"),
    np.nonzero: _nonzero,
    np.flatnonzero: lambda a: _nonzero(np.ravel(a))[0],
    np.argwhere: lambda a: execute("nonzero", a).T,
    np.compress: _compress,
    np.extract: lambda condition, arr: _compress(condition, arr),
    np.choose: _choose,
    np.unravel_index: _unravel_index,
    np.ix_: _grid_of_indices,
    np.triu: forward_to("triu", "m k?"),
    np.tril: forward_to("tril", "m k?"),
    np.triu_indices_from: lambda arr, k=0: _nonzero(np.triu(np.ones_like(arr, bool), k)),
    np.tril_indices_from: lambda arr, k=0: _nonzero(np.tril(np.ones_like(arr, bool), k)),
    np.diag: _diag,
    np.diagflat: lambda v, k=0: _diag(np.ravel(v), k),
    np.diagonal: _diagonal,
    np.linalg.diagonal: lambda x, /, *, offset=0: _diagonal(x, offset, -2, -1),
    np.diag_indices_from: lambda arr: (arange(size(arr, 0)),) * rank(arr),
    np.trace: _trace,
    np.linalg.trace: lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
}
