"""Reductions.

Returns:
    One value for each position along the axes that are not reduced.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64, as_dtype, real_type
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import to_double, to_float, to_sum_type, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis
from samediff.ops.euclidean import euclidean_length
from samediff.primitives import Value
from samediff.primitives.reductions import Reduction
from samediff.shapes import guards, sizes


def drop_axes(result: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """Drop the reduced axes from the result of a reduction, unless `keepdims`."""
    if keepdims:
        return result
    return p.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in axes])


def _reduce(kind: Reduction, x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = read_axes(axis, x.ndim)
    return drop_axes(p.reduce(kind, x, axes), axes, keepdims)


def count_along(x: Value, axes: Sequence[int], ddof: float = 0) -> Value:
    """How many elements a reduction over `axes` takes, less ddof, in float64."""
    count = p.cast(p.from_sizes(sizes.product(x.shape[axis] for axis in axes)), FLOAT64)
    return p.maximum(count - ddof, 0) if ddof else count


def average(x: Value, axes: Sequence[int], ddof: float = 0) -> Value:
    """The sum divided by count - ddof, keeping the axes. Only the quotient has to fit x's dtype."""
    total = p.reduce("sum", to_double(x), axes)
    return p.cast(total / p.cast(count_along(x, axes, ddof), total.dtype), x.dtype)


def grand_total(x: Value) -> Value:
    """The sum of all elements, as a float64 scalar."""
    return p.reshape(p.reduce("sum", p.cast(x, FLOAT64), range(x.ndim)), ())


def detached_max(x: Value, axes: Sequence[int]) -> Value:
    """The maximum, as a constant to subtract before exp."""
    return p.stop_gradient(p.reduce("max", x, axes))


@op("reduce_sum", "sum", tensorflow="Sum", onnx="ReduceSum")
@takes_complex
def reduce_sum(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The sum of the elements.

    Args:
        dtype: The dtype of the terms and the result. By default floats keep theirs, and integers
            and bools take 64 bits, as in NumPy.

    Examples:
        >>> samediff.sum(np.array([[1, 2], [3, 4]]), axis=1)
        array([3, 7])
    """
    x = to_sum_type(x, dtype)
    return _reduce("sum", x, axis, keepdims)


@op("reduce_mean", "mean", tensorflow="Mean", onnx="ReduceMean")
@takes_complex
def reduce_mean(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The mean of the elements, which is NaN if there are none.

    Args:
        dtype: The dtype of the terms and the result. By default floats keep theirs, and integers
            give float64.

    Examples:
        >>> samediff.mean(np.array([[1, 2], [3, 4]]), axis=0, keepdims=True)
        array([[2., 3.]])
    """
    axes = read_axes(axis, x.ndim)
    x = to_float(x) if dtype is None else p.cast(x, as_dtype(dtype))
    return drop_axes(average(x, axes), axes, keepdims)


@op("reduce_max", "max", tensorflow="Max", onnx="ReduceMax")
def reduce_max(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The greatest element; if there is none, the dtype's least value. Ties split the gradient."""
    return _reduce("max", x, axis, keepdims)


@op("reduce_min", "min", tensorflow="Min", onnx="ReduceMin")
def reduce_min(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The least element; if there is none, the dtype's greatest value. Ties split the gradient."""
    return _reduce("min", x, axis, keepdims)


@op("all", tensorflow="All")
@takes_complex
def reduce_all(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether every element is non-zero."""
    return _reduce("min", p.cast(x, BOOL), axis, keepdims)


@op("any", tensorflow="Any")
@takes_complex
def reduce_any(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether some element is non-zero."""
    return _reduce("max", p.cast(x, BOOL), axis, keepdims)


@op("var", "variance")
@takes_complex
def variance(x: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    """The variance: the squared distances from the mean, summed and divided by count - ddof.

    Args:
        ddof: What is subtracted from the count in the divisor. 1 gives Bessel's correction.
    """
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    centred = widen(x) - average(widen(x), axes)
    spread = average(p.squared_magnitude(centred), axes, ddof)
    return drop_axes(p.cast(spread, real_type(x.dtype)), axes, keepdims)


@op("std", "standard_deviation")
@takes_complex
def standard_deviation(
    x: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> Value:
    """The square root of the variance. Where it is 0, so is its gradient.

    Args:
        ddof: What is subtracted from the count in the divisor. 1 gives Bessel's correction.
    """
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    spread = euclidean_length(widen(x) - average(widen(x), axes), axes, count_along(x, axes, ddof))
    return drop_axes(p.cast(spread, real_type(x.dtype)), axes, keepdims)


@op("reduce_logsumexp", "log_sum_exp", onnx="ReduceLogSumExp")
def log_sum_exp(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    highest = detached_max(wide, axes)
    shift = p.select(p.absolute(highest) < math.inf, highest, 0)
    total = p.log(p.reduce("sum", p.exp(wide - shift), axes)) + shift
    return drop_axes(p.cast(total, x.dtype), axes, keepdims)


def _position_of(kind: Reduction, x: Value, axis: Sizes | None, keepdims: bool) -> Value:
    if axis is None:
        flat = _position_of(kind, p.reshape(x, (x.size,)), 0, keepdims=False)
        return p.reshape(flat, (1,) * x.ndim) if keepdims else flat
    along = read_axis(axis, x.ndim)
    length = x.shape[along]
    if guards.equal(length, 0, assume=False):
        raise ShapeError(f"axis {along} is empty, so it has no {kind}imum")
    wins = p.equal(x, p.reduce(kind, x, [along])) | ~p.equal(x, x)
    positions = p.positions_along(length, along, x.ndim)
    first = p.reduce("min", p.select(wins, positions, p.from_sizes(length)), [along])
    return drop_axes(first, [along], keepdims)


@op("argmax", tensorflow="ArgMax", onnx="ArgMax")
def argmax(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """The position of the first maximum or NaN.

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions.

    Examples:
        >>> samediff.argmax(np.array([[1, 9, 4], [7, 7, 0]]), axis=1)
        array([1, 0])
    """
    return _position_of("max", x, axis, keepdims)


@op("argmin", tensorflow="ArgMin", onnx="ArgMin")
def argmin(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """The position of the first minimum or NaN.

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions.
    """
    return _position_of("min", x, axis, keepdims)
