"""Reductions. `axis` is an axis, a list of them, or None for all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64, as_dtype
from samediff.core.errors import ShapeError
from samediff.graph_api.registry import op
from samediff.ops.euclidean import euclidean_length
from samediff.ops.promotion import as_terms, to_float, widen
from samediff.ops.settings import Axes, Sizes, read_axes, read_axis
from samediff.primitives import Value
from samediff.primitives.reductions import Reduction
from samediff.shapes import guards, sizes


def shaped(result: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """The result of a reduction over `axes`, which it keeps only if asked to."""
    if keepdims:
        return result
    return p.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in axes])


def _reduce(kind: Reduction, x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = read_axes(axis, x.ndim)
    return shaped(p.reduce(kind, x, axes), axes, keepdims)


def count_along(x: Value, axes: Sequence[int], ddof: float = 0) -> Value:
    """How many elements a reduction over `axes` takes, less ddof, in float64."""
    count = p.cast(p.from_sizes(sizes.product(x.shape[axis] for axis in axes)), FLOAT64)
    return p.maximum(count - ddof, 0) if ddof else count


def average(x: Value, axes: Sequence[int], ddof: float = 0) -> Value:
    """The sum over count - ddof, keeping the axes. Only the quotient has to fit x's dtype."""
    total = p.reduce("sum", p.cast(x, FLOAT64), axes)
    return p.cast(total / count_along(x, axes, ddof), x.dtype)


def grand_total(x: Value) -> Value:
    """The sum of all elements, as a float64 scalar."""
    return p.reshape(p.reduce("sum", p.cast(x, FLOAT64), range(x.ndim)), ())


def peak(x: Value, axes: Sequence[int]) -> Value:
    """The maximum, as a constant to subtract before exp."""
    return p.stop_gradient(p.reduce("max", x, axes))


@op("reduce_sum", "sum", tensorflow="Sum", onnx="ReduceSum")
def reduce_sum(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The sum. As in NumPy, integers and bools are summed in 64 bits, unless given `dtype`."""
    x = as_terms(x, dtype)
    return _reduce("sum", x, axis, keepdims)


@op("reduce_mean", "mean", tensorflow="Mean", onnx="ReduceMean")
def reduce_mean(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The mean, which is float64 for integers unless `dtype` says otherwise. Of nothing, NaN."""
    axes = read_axes(axis, x.ndim)
    x = to_float(x) if dtype is None else p.cast(x, as_dtype(dtype))
    return shaped(average(x, axes), axes, keepdims)


@op("reduce_max", "max", tensorflow="Max", onnx="ReduceMax")
def reduce_max(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The greatest element; of nothing, the dtype's least value. Ties share the gradient."""
    return _reduce("max", x, axis, keepdims)


@op("reduce_min", "min", tensorflow="Min", onnx="ReduceMin")
def reduce_min(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The least element; of nothing, the dtype's greatest value. Ties share the gradient."""
    return _reduce("min", x, axis, keepdims)


@op("all", tensorflow="All")
def reduce_all(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether every element is non-zero."""
    return _reduce("min", p.cast(x, BOOL), axis, keepdims)


@op("any", tensorflow="Any")
def reduce_any(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether some element is non-zero."""
    return _reduce("max", p.cast(x, BOOL), axis, keepdims)


@op("var", "variance")
def variance(x: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    """The squared distances from the mean, summed and divided by count - ddof."""
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    centred = widen(x) - average(widen(x), axes)
    return shaped(p.cast(average(centred * centred, axes, ddof), x.dtype), axes, keepdims)


@op("std", "standard_deviation")
def standard_deviation(
    x: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> Value:
    """The square root of the variance. Where it is 0, so is its gradient."""
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    spread = euclidean_length(widen(x) - average(widen(x), axes), axes, count_along(x, axes, ddof))
    return shaped(p.cast(spread, x.dtype), axes, keepdims)


@op("reduce_logsumexp", "log_sum_exp", onnx="ReduceLogSumExp")
def log_sum_exp(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    highest = peak(wide, axes)
    shift = p.select(p.absolute(highest) < math.inf, highest, 0)
    total = p.log(p.reduce("sum", p.exp(wide - shift), axes)) + shift
    return shaped(p.cast(total, x.dtype), axes, keepdims)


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
    return shaped(first, [along], keepdims)


@op("argmax", tensorflow="ArgMax", onnx="ArgMax")
def argmax(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """The int64 position of the first maximum or NaN; with no axis, in the flattened array."""
    return _position_of("max", x, axis, keepdims)


@op("argmin", tensorflow="ArgMin", onnx="ArgMin")
def argmin(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """The int64 position of the first minimum or NaN; with no axis, in the flattened array."""
    return _position_of("min", x, axis, keepdims)
