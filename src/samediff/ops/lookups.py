"""Ops that look elements up by index. A negative index counts from the end."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT64, as_dtype, require_integers
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import common_type, convert
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axis, read_shape, read_size
from samediff.ops.indexing import drop_axis, gather, pick
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.guards import show_shape


@op("gather_nd", tensorflow="GatherNd", onnx="GatherND")
@takes_complex
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """x[i, j, ...] for each vector (i, j, ...) in the last axis of `indices`.

    Args:
        indices: Integers, whose last axis holds the index vectors.
        batch_dims: The number of leading axes that x and `indices` share. The vectors index the
            axes after those.

    Returns:
        A tensor with the axes of `indices` but the last, followed by the axes of x that are not
        indexed.
    """
    rank = indices.ndim - 1
    batch_dims = guards.concrete(read_size(batch_dims, "batch_dims"), guess=0)
    shapes = f"indices of shape {show_shape(indices.shape)} do not fit {show_shape(x.shape)}"
    if not 0 <= batch_dims <= rank:
        raise ShapeError(f"{shapes} with {batch_dims} batch axes")
    depth = guards.concrete(indices.shape[-1], guess=0)
    batch = indices.shape[:batch_dims]
    if batch_dims + depth > x.ndim or not guards.same_shape(batch, x.shape[:batch_dims]):
        raise ShapeError(shapes)
    if depth == 0:
        rest = x.shape[batch_dims:]
        spaced = p.reshape(x, batch + (1,) * (rank - batch_dims) + rest)
        return p.broadcast_to(spaced, indices.shape[:-1] + rest)
    picks = [p.positions_along(size, axis, rank) for axis, size in enumerate(batch)]
    picks += [drop_axis(indices, rank, column) for column in range(depth)]
    return pick(x, dict(enumerate(picks)), in_place=True)


@op("take_along_axis")
@takes_complex
def take_along_axis(x: Value, indices: Value, axis: Sizes | None = -1) -> Value:
    """As in NumPy: out[i, j, k] = x[i, indices[i, j, k], k] for axis 1. Other axes broadcast.

    Args:
        indices: Integers, of the same rank as x.
        axis: The axis to index; None for the flattened x.

    Returns:
        A tensor in the shape of `indices`, broadcast with x along the other axes.
    """
    if axis is None:
        x, axis = p.reshape(x, (x.size,)), 0
    if indices.ndim != x.ndim:
        raise ShapeError(f"x and indices must have one rank, got {x.ndim} and {indices.ndim}")
    picks = {i: p.positions_along(size, i, x.ndim) for i, size in enumerate(x.shape)}
    picks[read_axis(axis, x.ndim)] = indices
    return pick(x, picks, in_place=True)


@op("embedding_lookup")
@takes_complex
def embedding_lookup(table: Value, indices: Value) -> Value:
    """The rows of a table at the given indices.

    Args:
        table: A tensor with one row for each id.
        indices: Integer ids, of any shape.

    Returns:
        A tensor of shape (*indices.shape, *table.shape[1:]).
    """
    return gather(table, indices)


@op("onehot", "one_hot", tensorflow="OneHot")
def one_hot(
    indices: Value,
    depth: Sizes,
    axis: Sizes = -1,
    on: Value | None = None,
    off: Value | None = None,
    dtype: Any = None,
) -> Value:
    """Encode indices as vectors that hold `on` at the index, and `off` elsewhere.

    Args:
        indices: Integers. As in TensorFlow, one outside 0 to depth - 1, such as -1, gives only
            `off`.
        depth: The length of each vector.
        axis: The position of the new axis in the result.
        on: The value at the index; by default 1.
        off: The value elsewhere; by default 0.
        dtype: The dtype of the result: by default that of `on` and `off` if either is a tensor, and
            otherwise float32.

    Returns:
        A tensor in the shape of `indices`, with a new axis of size `depth`.

    Examples:
        >>> samediff.one_hot(np.array([2, 0]), 3)
        array([[0., 0., 1.],
               [1., 0., 0.]], dtype=float32)
    """
    require_integers(indices.dtype, "indices")
    values = [p.number(True) if on is None else on, p.number(False) if off is None else off]
    if dtype is None:
        dtype = FLOAT32 if all(value.weak for value in values) else common_type(values)
    (count,) = read_shape(read_size(depth, "depth"))
    new = read_axis(axis, indices.ndim + 1)
    spaced = p.reshape(p.cast(indices, INT64), (*indices.shape[:new], 1, *indices.shape[new:]))
    is_hot = p.equal(spaced, p.positions_along(count, new, spaced.ndim))
    hot, cold = (p.broadcast_to(convert(x, as_dtype(dtype)), is_hot.shape) for x in values)
    return p.select(is_hot, hot, cold)
