"""The walk down a decision tree, from its root to a leaf."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT32, Array
from samediff.ir.batching import BatchAxis, BatchRule, with_batch_axis
from samediff.ir.value import Primitive, Value
from samediff.shapes.sizes import Size


def _descend_reference(roots: Array, rows: Array, x: Array, nodes: Array, splits: Array) -> Array:
    at = roots.copy()
    while (inside := at >= 0).any():
        here = np.minimum(at[inside], len(nodes) - 1)
        code, left, right = nodes[here].T
        value = x[rows[inside], np.clip(code >> 1, 0, x.shape[1] - 1)]
        goes_left = (value <= splits[here]) | (np.isnan(value) & (code & 1 == 1))
        child = np.where(goes_left, left, right)
        at[inside] = np.where(child > at[inside], child, np.minimum(child, -1))
    return at


def _batch_axes(value: Value) -> Iterator[BatchAxis]:
    return (BatchAxis((axis, axis, None, None, None), axis) for axis in range(value.ndim))


def _vectorise(value: Value, count: Size, mapped: Sequence[bool], *operands: Value) -> Value | None:
    if any(mapped[3:]):
        return None
    roots, rows, x, nodes, splits = operands
    if mapped[2]:
        rows = rows + p.positions_along(count, 0, value.ndim + 1) * p.from_sizes(x.shape[1])
        x = p.respell(x, (count * x.shape[1], x.shape[2]))
    walks = (p.broadcast_to(each, (count, *value.shape)) for each in (roots, rows))
    return with_batch_axis(value, count, *walks, x, nodes, splits)


DESCEND = Primitive(
    "descend", "other", _descend_reference, None, batching=BatchRule(_batch_axes, _vectorise)
)


def descend(roots: Value, rows: Value, x: Value, nodes: Value, splits: Value) -> Value:
    """For each root and row of x, the leaf that the row reaches. Leaves are numbered from -1 down.

    Args:
        roots: Nodes or leaves, as int32.
        rows: Valid int64 positions in x, in the shape of `roots`.
        x: A matrix with at least one column, in the dtype of `splits`.
        nodes: At least one int32 row of three. The first is twice the node's column of x, plus 1 if
            NaN goes left. The others are its left and right child, which must come after it. Any
            other numbers give some leaf, and never a fault or an endless walk.
        splits: For each node, the greatest value that goes left.
    """
    return DESCEND.apply((roots, rows, x, nodes, splits), INT32, roots.shape)
