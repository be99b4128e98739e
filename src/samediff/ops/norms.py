"""Norms and other reductions of magnitudes.

Returns:
    One value for each position along the axes that are not reduced.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE, FLOAT64, UINT64, real_type
from samediff.graph_api.promotion import promote_to_float, sum_type, to_double, to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axes
from samediff.ops.euclidean import direction, euclidean_length
from samediff.ops.reductions import (
    argmax,
    argmin,
    count_along,
    drop_axes,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
)
from samediff.primitives import Value


def _magnitude(x: Value) -> Value:
    """|x|, with integers in 64 bits, since |-128| does not fit int8."""
    return p.absolute(p.cast(x, sum_type(x.dtype)))


@op("asum")
@takes_complex
def asum(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(|x|), in 64 bits for integers."""
    return reduce_sum(_magnitude(x), axis, keepdims=keepdims)


@op("amean")
@takes_complex
def amean(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """mean(|x|), which is float64 for integers."""
    return reduce_mean(_magnitude(to_float(x)), axis, keepdims=keepdims)


@op("amax")
@takes_complex
def amax(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """max(|x|), in 64 bits for integers, and 0 if empty. Ties split the gradient."""
    largest = reduce_max(_magnitude(x), axis, keepdims=keepdims)
    return p.select(largest < 0, 0, largest)


@op("amin")
@takes_complex
def amin(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """min(|x|), in 64 bits for integers. Ties split the gradient."""
    return reduce_min(_magnitude(x), axis, keepdims=keepdims)


def _ordered_by_magnitude(x: Value) -> Value:
    # The least int64 is its own absolute value, which is right if it is read as unsigned.
    return _magnitude(x) if x.dtype in DIFFERENTIABLE else p.cast(_magnitude(x), UINT64)


@op("iamax")
@takes_complex
def iamax(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """argmax(|x|).

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions.
    """
    return argmax(_ordered_by_magnitude(x), axis, keepdims=keepdims)


@op("iamin")
@takes_complex
def iamin(x: Value, axis: Sizes | None = None, *, keepdims: bool = False) -> Value:
    """argmin(|x|).

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions.
    """
    return argmin(_ordered_by_magnitude(x), axis, keepdims=keepdims)


@op("reduce_norm1", "norm1", onnx="ReduceL1")
@takes_complex
def norm1(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(|x|), which is float64 for integers."""
    return asum(to_float(x), axis, keepdims=keepdims)


@op("reduce_norm2", "norm2", tensorflow="EuclideanNorm", onnx="ReduceL2")
@takes_complex
def norm2(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sqrt(sum(|x| ** 2)), without overflow or underflow. Its gradient at a zero vector is 0."""
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    return drop_axes(p.cast(euclidean_length(x, axes), real_type(x.dtype)), axes, keepdims)


@op("reduce_normmax", "normmax")
@takes_complex
def normmax(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """max(|x|), in float64 for integers, and 0 if empty. Ties split the gradient."""
    return amax(to_float(x), axis, keepdims=keepdims)


@op("reduce_sqnorm", "squared_norm", onnx="ReduceSumSquare")
@takes_complex
def squared_norm(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(|x| ** 2), which is float64 for integers."""
    x = to_float(x)
    total = reduce_sum(p.squared_magnitude(to_double(x)), axis, keepdims=keepdims)
    return p.cast(total, real_type(x.dtype))


def _clipped(x: Value, limit: Value, axis: Axes, *, per_element: bool) -> Value:
    x = p.cast(x, promote_to_float(x, limit)[0].dtype)
    axes = read_axes(axis, x.ndim)
    length = euclidean_length(x, axes)
    limit = p.broadcast_to(p.cast(limit, FLOAT64), length.shape)
    limit = p.select(limit < 0, 0, limit)
    if per_element:
        limit = limit * count_along(x, axes)
    too_long = length > limit
    # Masking keeps an infinite limit, which clips nothing, out of the derivatives.
    shortened = direction(x, axes) * p.select(too_long, limit, 0)
    return p.select(too_long, p.cast(shortened, x.dtype), x)


@op("clipbynorm", "clip_by_norm")
def clip_by_norm(x: Value, limit: Value, axis: Axes = None) -> Value:
    """Scale x down wherever its `norm2` is above a limit.

    Args:
        limit: The upper bound. A negative one counts as 0.
        axis: The axis or axes over which the norm is taken; None for all.

    Returns:
        A floating tensor in the shape of x.
    """
    return _clipped(x, limit, axis, per_element=False)


@op("clipbyavgnorm", "clip_by_avg_norm")
def clip_by_avg_norm(x: Value, limit: Value, axis: Axes = None) -> Value:
    """As `clip_by_norm`, but the limit is on the norm divided by the number of its elements.

    Args:
        limit: The upper bound. A negative one counts as 0.
        axis: The axis or axes over which the norm is taken; None for all.

    Returns:
        A floating tensor in the shape of x.
    """
    return _clipped(x, limit, axis, per_element=True)
