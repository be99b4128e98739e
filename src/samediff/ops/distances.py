"""Distances between vectors. The inputs broadcast, and integers give float64.

Args:
    x: The first vectors.
    y: The second vectors, which broadcast with x.
    axis: The axis or axes along which the vectors run; None for all.

Returns:
    One floating value for each pair of vectors. Integers give float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Axes, read_axes
from samediff.ops.arithmetic import clip_by_value, divide_no_nan
from samediff.ops.euclidean import direction, euclidean_length
from samediff.ops.logic import neq
from samediff.ops.reductions import drop_axes, reduce_all, reduce_mean
from samediff.primitives import Value

_Measure = Callable[[Value, Value, Sequence[int]], Value]


def _measured(measure: _Measure, x: Value, y: Value, axis: Axes, keepdims: bool) -> Value:
    x, y = p.broadcast(*promote_to_float(x, y))
    axes = read_axes(axis, x.ndim)
    return drop_axes(p.cast(measure(widen(x), widen(y), axes), x.dtype), axes, keepdims)


def _euclidean(x: Value, y: Value, axes: Sequence[int]) -> Value:
    return euclidean_length(x - y, axes)


def _manhattan(x: Value, y: Value, axes: Sequence[int]) -> Value:
    return p.reduce("sum", p.absolute(x - y), axes)


def _cosine(x: Value, y: Value, axes: Sequence[int]) -> Value:
    return p.reduce("sum", direction(x, axes) * direction(y, axes), axes)


def _jaccard(x: Value, y: Value, axes: Sequence[int]) -> Value:
    # max - min = |x - y|, which does not cancel where the vectors are close.
    x, y = p.cast(x, FLOAT64), p.cast(y, FLOAT64)
    return divide_no_nan(_manhattan(x, y, axes), p.reduce("sum", p.maximum(x, y), axes))


@op("euclidean", "euclidean_distance")
def euclidean_distance(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """norm2(x - y). Where the vectors are equal, its gradient is 0."""
    return _measured(_euclidean, x, y, axis, keepdims)


@op("manhattan", "manhattan_distance")
def manhattan_distance(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(|x - y|)."""
    return _measured(_manhattan, x, y, axis, keepdims)


@op("cosinesimilarity", "cosine_similarity")
def cosine_similarity(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The cosine of the angle between x and y. With a zero vector, it and its gradient are 0."""
    return _measured(_cosine, x, y, axis, keepdims)


@op("cosinedistance", "math.cosine_distance")
def cosine_distance(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """1 - cosine_similarity(x, y)."""
    return _measured(lambda *pair: 1 - _cosine(*pair), x, y, axis, keepdims)


@op("jaccarddistance", "jaccard_distance")
def jaccard_distance(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """1 - sum(min(x, y)) / sum(max(x, y)), for weights that are not negative. For zeros, 0."""
    return _measured(_jaccard, x, y, axis, keepdims)


@op("hammingdistance", "hamming_distance")
def hamming_distance(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The fraction of the positions at which x and y differ, as in SciPy."""
    return p.cast(reduce_mean(neq(x, y), axis, keepdims=keepdims), promote_to_float(x, y)[0].dtype)


@op("knn_mindistance", "knn_min_distance")
def knn_min_distance(point: Value, lowest: Value, highest: Value) -> Value:
    """The Euclidean distance from a point to an axis-aligned box, which is 0 inside the box.

    Args:
        point: The point, with its coordinates along the last axis.
        lowest: The box's least coordinates.
        highest: The box's greatest coordinates.

    Returns:
        One distance for each point.
    """
    return euclidean_distance(point, clip_by_value(point, lowest, highest), -1)


@op("cell_contains", "sp_tree_cell")
def sp_tree_cell(centre: Value, half_width: Value, point: Value) -> Value:
    """Whether a point is in the box centre ± half_width, faces included.

    Args:
        centre: The centre of the box, with its coordinates along the last axis.
        half_width: Half of the box's extent in each coordinate.
        point: The point.

    Returns:
        One bool for each point.
    """
    centre, half_width, point = map(widen, promote_to_float(centre, half_width, point))
    return reduce_all((centre - half_width <= point) & (point <= centre + half_width), -1)
