"""Ensembles of decision trees."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOAT64, INT32, INT64
from samediff.core.errors import DTypeError, ShapeError
from samediff.formats.host_ops.steps import unlisted_op
from samediff.primitives import Value
from samediff.primitives.trees import descend
from samediff.shapes import guards


@unlisted_op
def tree_leaves(x: Value, roots: Value, nodes: Value, splits: Value, features: int) -> Value:
    """The number of the leaf that each row reaches in each tree. See `primitives.trees.descend`.

    `features` is how many columns the trees read.
    """
    if (roots.dtype, nodes.dtype) != (INT32, INT32):
        raise DTypeError("the roots and the nodes must be int32")
    fits = (x.ndim, roots.ndim, splits.ndim) == (2, 1, 1) and isinstance(splits.size, int)
    if not fits or nodes.shape != (splits.size, 3) or splits.size == 0:
        raise ShapeError("it takes a matrix, a vector of roots, and a split for each node")
    width = x.shape[1]
    if not guards.at_most(max(features, 1), width, assume=True):
        raise ShapeError(f"the trees read {features} features, got {guards.show(width)}")
    dtype = FLOAT64 if FLOAT64 in (x.dtype, splits.dtype) else FLOAT32
    shape = x.shape[0], roots.size
    rows = p.broadcast_to(p.reshape(p.iota(shape[0]), (shape[0], 1)), shape)
    ends = descend(
        p.broadcast_to(roots, shape), rows, p.cast(x, dtype), nodes, p.cast(splits, dtype)
    )
    return p.cast(-1 - ends, INT64)
