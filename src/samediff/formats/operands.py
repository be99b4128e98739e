"""What the converters of several formats ask of their inputs and attributes."""

from __future__ import annotations

from typing import Any, Protocol

from samediff.core.dtypes import DType
from samediff.core.errors import UnsupportedError
from samediff.graph_api.variable import Variable
from samediff.ops import shapes


class _HasAttributes(Protocol):
    def take(self, name: str, default: Any) -> Any: ...


def in_dtype(x: Variable, dtype: DType) -> Any:
    """An imported node keeps the type that its format gives it, where our op would promote."""
    return x if x.dtype == dtype else x.astype(dtype)


def choice(node: _HasAttributes, name: str, *allowed: str) -> str:
    """An attribute that is one of these words, by default the first."""
    found: str = node.take(name, allowed[0])
    if found not in allowed:
        raise UnsupportedError(f"{name} must be one of {', '.join(allowed)}, got {found!r}")
    return found


def with_last_size(x: Variable, size: int) -> Any:
    """x, whose last axis must have this size. If that is open, it is checked and becomes fixed."""
    if not x.shape or isinstance(x.shape[-1], int):
        return x
    return x.reshape([*(shapes.size_at(x, axis) for axis in range(len(x.shape) - 1)), size])


def index_vectors(x: Variable, indices: Variable, updates: Variable) -> Any:
    """The indices of a scatter. The ranks tell how long each vector is, where its axis does not."""
    if x.ndim is None or updates.ndim is None or (indices.ndim or 0) < 2:
        return indices
    depth = x.ndim + (indices.ndim or 0) - 1 - updates.ndim
    return with_last_size(indices, depth) if 0 <= depth <= x.ndim else indices
