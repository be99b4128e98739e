"""Ops over groups of elements that are identified by integers. A negative id raises.

A segment op reduces the slices of `data` that have one id to that row of the result.

Args:
    data: The values to reduce.
    segment_ids: The segment of each slice of `data`: integers in the shape of its leading axes. For
        a sorted op, a non-decreasing vector.
    num_segments: The number of segments; by default the greatest id plus 1.

Returns:
    A tensor with one row for each segment.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import FLOAT64, FLOATS, INT64, INTEGERS, as_dtype
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    ExecutionError,
    Failure,
    OutOfRangeError,
    ShapeError,
)
from samediff.graph_api.promotion import promote, to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_size
from samediff.primitives import Value
from samediff.primitives.ordering import sorted_positions
from samediff.primitives.reductions import Reduction, accumulator_type, neutral_element
from samediff.primitives.scatters import scatter
from samediff.shapes import guards
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Shape, Size

_Kind: TypeAlias = Reduction | Literal["mean", "sqrt_n"]

_UNSORTED = Failure(ExecutionError, "the segment ids must be sorted, but {} follows a greater one")
_MISSING = Failure(ExecutionError, "this is not a permutation: {} is missing")


def _as_ids(ids: Value, what: str) -> Value:
    if ids.dtype not in INTEGERS:
        raise DTypeError(f"each {what} must be an integer, got {ids.dtype}")
    return p.cast(ids, INT64)


def _valid_ids(ids: Value, count: Size, what: str) -> Value:
    """The ids as int64 from 0 to count - 1. Others raise."""
    ids = _as_ids(ids, what)
    limit = f"below {count}" if isinstance(count, int) else "below the count"
    failure = Failure(OutOfRangeError, f"the {what} {{}} must be at least 0 and {limit}")
    return p.checked(ids, (ids >= 0) & (ids < p.from_sizes(count)), failure)


def _group_count(given: Sizes | None, what: str, *ids: Value) -> Size:
    """The given number of groups, or else enough for all the ids."""
    if given is not None:
        count = read_size(given, "the number of groups")
        if not guards.at_most(0, count, assume=True):
            raise ShapeError(f"the number of groups is negative: {guards.show(count)}")
        return count
    needed = p.constant(0, INT64)
    for each in ids:
        greatest = p.reduce("max", _as_ids(each, what), range(each.ndim))
        needed = p.maximum(needed, p.reshape(greatest, ()) + 1)
    return p.size_from_data(needed)


def _slice_shape(data: Value, ids: Value) -> Shape:
    """The shape of the part of `data` that one id stands for."""
    if not guards.same_shape(data.shape[: ids.ndim], ids.shape):
        shapes = show_shape(data.shape), show_shape(ids.shape)
        raise ShapeError("the shape {} must start with that of its ids, {}".format(*shapes))
    return data.shape[ids.ndim :]


def _group_sizes(ids: Value, count: Size) -> Value:
    return p.scatter_add(p.full((count,), 0, INT64), ids, p.constant(1, INT64), 0)


def _reduce(
    reduction: _Kind, data: Value, ids: Value, given: Sizes | None, *, is_sorted: bool = False
) -> Value:
    trailing = _slice_shape(data, ids)
    count = _group_count(given, "segment id", ids)
    ids = _valid_ids(ids, count, "segment id")
    if is_sorted:
        ids = _checked_order(ids)
    members = p.reshape(_group_sizes(ids, count), (count, *[1] * len(trailing)))

    def reduced(kind: Reduction, x: Value) -> Value:
        wide = accumulator_type(kind, x.dtype)
        start = p.full((count, *trailing), neutral_element(kind, wide), wide)
        return scatter(kind, start, ids, p.cast(x, wide), 0)

    if reduction == "mean" or reduction == "sqrt_n":
        data, divisor = to_float(data), p.cast(p.maximum(members, 1), FLOAT64)
        divisor = divisor if reduction == "mean" else p.sqrt(divisor)
        return p.cast(reduced("sum", data) / divisor, data.dtype)
    result = p.cast(reduced(reduction, data), data.dtype)
    if reduction in ("sum", "prod"):
        return result
    lowest, highest = _finite_extremes(data.dtype)
    return p.select(
        members > 0, result, 0 if is_sorted else lowest if reduction == "max" else highest
    )


def _finite_extremes(dtype: dtypes.DType) -> tuple[dtypes.Scalar, dtypes.Scalar]:
    if dtype not in FLOATS:
        return dtypes.extremes(dtype)
    highest = float(np.nextafter(dtype.type(np.inf), dtype.type(0)))
    return -highest, highest


def _checked_order(ids: Value) -> Value:
    if ids.ndim != 1:
        raise ShapeError(f"the segment ids must be a vector, got shape {show_shape(ids.shape)}")
    previous = p.gather(ids, p.maximum(p.iota(ids.size) - 1, 0), 0)
    return p.checked(ids, previous <= ids, _UNSORTED)


@op("segment_sum", tensorflow="SegmentSum")
@takes_complex
def segment_sum(data: Value, segment_ids: Value, num_segments: Sizes | None = None) -> Value:
    """The sum of each sorted segment, in the dtype of `data`. An empty one gives 0.

    Examples:
        >>> samediff.segment_sum(np.array([1, 2, 4]), np.array([0, 0, 2]))
        array([3, 0, 4])
    """
    return _reduce("sum", data, segment_ids, num_segments, is_sorted=True)


@op("segment_mean", tensorflow="SegmentMean")
def segment_mean(data: Value, segment_ids: Value, num_segments: Sizes | None = None) -> Value:
    """The mean of each sorted segment, which is float64 for integers. An empty one gives 0."""
    return _reduce("mean", data, segment_ids, num_segments, is_sorted=True)


@op("segment_prod", tensorflow="SegmentProd")
def segment_prod(data: Value, segment_ids: Value, num_segments: Sizes | None = None) -> Value:
    """The product of each sorted segment, in the dtype of `data`. An empty one gives 1."""
    return _reduce("prod", data, segment_ids, num_segments, is_sorted=True)


@op("segment_max", tensorflow="SegmentMax")
def segment_max(data: Value, segment_ids: Value, num_segments: Sizes | None = None) -> Value:
    """The maximum of each sorted segment. An empty one gives 0."""
    return _reduce("max", data, segment_ids, num_segments, is_sorted=True)


@op("segment_min", tensorflow="SegmentMin")
def segment_min(data: Value, segment_ids: Value, num_segments: Sizes | None = None) -> Value:
    """The minimum of each sorted segment. An empty one gives 0."""
    return _reduce("min", data, segment_ids, num_segments, is_sorted=True)


@op("unsorted_segment_sum", tensorflow="UnsortedSegmentSum")
@takes_complex
def unsorted_segment_sum(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The sum of each segment, in the dtype of `data`. An empty one gives 0."""
    return _reduce("sum", data, segment_ids, num_segments)


@op("unsorted_segment_mean")
def unsorted_segment_mean(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The mean of each segment, which is float64 for integers. An empty one gives 0."""
    return _reduce("mean", data, segment_ids, num_segments)


@op("unsorted_segment_prod", tensorflow="UnsortedSegmentProd")
def unsorted_segment_prod(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The product of each segment, in the dtype of `data`. An empty one gives 1."""
    return _reduce("prod", data, segment_ids, num_segments)


@op("unsorted_segment_max", tensorflow="UnsortedSegmentMax")
def unsorted_segment_max(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The maximum of each segment. An empty one gives the dtype's least finite value."""
    return _reduce("max", data, segment_ids, num_segments)


@op("unsorted_segment_min", tensorflow="UnsortedSegmentMin")
def unsorted_segment_min(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The minimum of each segment. An empty one gives the dtype's greatest finite value."""
    return _reduce("min", data, segment_ids, num_segments)


@op("unsorted_segment_sqrt_n")
def unsorted_segment_sqrt_n(
    data: Value, segment_ids: Value, num_segments: Sizes | None = None
) -> Value:
    """The sum of each segment over the square root of its size. An empty one gives 0."""
    return _reduce("sqrt_n", data, segment_ids, num_segments)


@op("dynamic_partition", tensorflow="DynamicPartition")
@takes_complex
def dynamic_partition(x: Value, partitions: Value, num_partitions: int) -> tuple[Value, ...]:
    """Split the slices of x into groups.

    Args:
        partitions: The group of each slice: integers in the shape of the leading axes of x.
        num_partitions: The number of groups, a fixed integer.

    Returns:
        A tuple with each group's slices, stacked in their original order.
    """
    if type(num_partitions) is not int or num_partitions < 1:
        raise ArgumentError(f"num_partitions must be a positive integer, got {num_partitions!r}")
    slices = p.reshape(x, (partitions.size, *_slice_shape(x, partitions)))
    ids = _valid_ids(p.reshape(partitions, (partitions.size,)), num_partitions, "partition")
    order, counts = sorted_positions(ids, 0), _group_sizes(ids, num_partitions)
    return tuple(p.gather(slices, part, 0) for part in p.split(order, 0, p.read_sizes(counts)))


@op("dynamic_stitch", tensorflow=("DynamicStitch", "ParallelDynamicStitch"))
@takes_complex
def dynamic_stitch(indices: Sequence[Value], data: Sequence[Value]) -> Value:
    """Interleave several tensors into one: out[indices[k][i]] = data[k][i].

    Args:
        indices: A list of integer tensors.
        data: A list of as many tensors, each with a shape that starts with that of its indices.

    Returns:
        A tensor with a row for each index up to the greatest. The last write to a row wins, and a
        row that is not written is 0.
    """
    if not data or len(indices) != len(data):
        raise ArgumentError(
            f"there must be as many indices as data, and some: got {len(indices)} and {len(data)}"
        )
    pairs = zip(promote(*data), indices, strict=True)
    slices = p.concat([p.reshape(x, (at.size, *_slice_shape(x, at))) for x, at in pairs], 0)
    places = p.concat([p.reshape(_as_ids(at, "index"), (at.size,)) for at in indices], 0)
    count = _group_count(None, "index", places)
    zeros = p.full((count, *slices.shape[1:]), 0, slices.dtype)
    return scatter("update", zeros, _valid_ids(places, count, "index"), slices, 0)


@op("invert_permutation", tensorflow="InvertPermutation")
def invert_permutation(x: Value) -> Value:
    """The inverse of a permutation.

    Args:
        x: An integer vector that holds each of 0 to n - 1 once.

    Returns:
        The vector y with y[x[i]] = i, in the dtype of x.
    """
    if x.ndim != 1:
        raise ShapeError(f"a permutation must be a vector, got shape {show_shape(x.shape)}")
    positions, places = p.iota(x.size), _valid_ids(x, x.size, "index")
    inverse = scatter("update", p.full(x.shape, -1, INT64), places, positions, 0)
    found = inverse >= 0
    return p.cast(p.checked(p.select(found, inverse, positions), found, _MISSING), x.dtype)


@op("confusion_matrix", tensorflow="ConfusionMatrix")
def confusion_matrix(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    num_classes: Sizes | None = None,
    *,
    dtype: Any = None,
) -> Value:
    """Count the examples with each pair of true and predicted class.

    Args:
        labels: The true classes, as integers.
        predictions: The predicted classes, in the same shape.
        weights: What each example adds to its count; by default 1.
        num_classes: The number of classes; by default the greatest class plus 1.
        dtype: The dtype of the result: by default that of floating weights, and otherwise int64.

    Returns:
        A square matrix, whose element (i, j) is for label i and prediction j.
    """
    if not guards.same_shape(labels.shape, predictions.shape):
        shapes = show_shape(labels.shape), show_shape(predictions.shape)
        raise ShapeError(
            "labels and predictions must have one shape, got {} and {}".format(*shapes)
        )
    count = _group_count(num_classes, "class", labels, predictions)
    rows, columns = (_valid_ids(each, count, "class") for each in (labels, predictions))
    weights = p.constant(1, INT64) if weights is None else weights
    wide, default = (FLOAT64, weights.dtype) if weights.dtype in FLOATS else (INT64, INT64)
    cells = rows * p.from_sizes(count) + columns
    totals = p.scatter_add(p.full((count * count,), 0, wide), cells, p.cast(weights, wide), 0)
    return p.cast(p.reshape(totals, (count, count)), default if dtype is None else as_dtype(dtype))
