"""Helpers for inputs and attributes that the converters of several formats share."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT64, DType
from samediff.core.errors import UnsupportedError
from samediff.formats.node import SourceNode
from samediff.graph_api.variable import Variable
from samediff.ops import creation, shapes


class UnknownRankError(UnsupportedError):
    """A converter needs a rank that only a call tells."""


def rank_of(x: Variable) -> int:
    if x.ndim is None:
        raise UnknownRankError(f"the rank of {x.name!r} must be known")
    return x.ndim


def length_of(x: Variable, axis: int) -> Any:
    """The size of an axis: an int if it is fixed, and otherwise a scalar Variable."""
    shape = x.shape or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else shapes.size_at(x, axis)


def iota(owner: Variable | SourceNode, count: Any, dtype: DType = INT64) -> Variable:
    """The vector 0, 1, ..., count - 1, in the graph of `owner`."""
    graph = owner.tensor.graph if isinstance(owner, Variable) else owner.graph
    vector: Variable = creation.arange.add_to(graph, count, dtype=dtype)
    return vector


def in_dtype(x: Variable, dtype: DType) -> Variable:
    """x cast to `dtype`, without adding a node if it has that type already."""
    return x if x.dtype == dtype else x.astype(dtype)


def choice(node: SourceNode, name: str, *allowed: str) -> str:
    """Take a string attribute that must be one of `allowed`. The first is the default."""
    found: str = node.take(name, allowed[0])
    if found not in allowed:
        raise UnsupportedError(f"{name} must be one of {', '.join(allowed)}, got {found!r}")
    return found


def with_last_size(x: Variable, size: int) -> Variable:
    """x, with a dynamic last axis reshaped to `size`, which checks it at run time."""
    if not x.shape or isinstance(x.shape[-1], int):
        return x
    return x.reshape([*(shapes.size_at(x, axis) for axis in range(len(x.shape) - 1)), size])


def index_vectors(x: Variable, indices: Variable, updates: Variable) -> Variable:
    """The indices of a scatter_nd, with a dynamic last axis inferred from the ranks."""
    if x.ndim is None or updates.ndim is None or (indices.ndim or 0) < 2:
        return indices
    depth = x.ndim + (indices.ndim or 0) - 1 - updates.ndim
    return with_last_size(indices, depth) if 0 <= depth <= x.ndim else indices
