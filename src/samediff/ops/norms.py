"""Norms and other reductions of magnitudes. `axis` is an axis, a list of them, or None for all."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.ops.euclidean import euclidean_length
from samediff.ops.promotion import to_float
from samediff.ops.reductions import reduce_sum, shaped
from samediff.ops.registry import op
from samediff.ops.settings import Axes, read_axes
from samediff.primitives import Value


@op("reduce_norm1", "norm1", onnx="ReduceL1")
def norm1(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(|x|), which is float64 for integers."""
    return reduce_sum(p.absolute(to_float(x)), axis, keepdims=keepdims)


@op("reduce_norm2", "norm2", tensorflow="EuclideanNorm", onnx="ReduceL2")
def norm2(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sqrt(sum(x ** 2)), without overflow or underflow. Its gradient at a zero vector is 0."""
    x = to_float(x)
    axes = read_axes(axis, x.ndim)
    return shaped(p.cast(euclidean_length(x, axes), x.dtype), axes, keepdims)


@op("reduce_normmax", "normmax")
def normmax(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """max(|x|), which is float64 for integers. Of nothing, 0. Ties share the gradient."""
    axes = read_axes(axis, x.ndim)
    largest = p.reduce("max", p.absolute(to_float(x)), axes)
    return shaped(p.select(largest < 0, 0, largest), axes, keepdims)


@op("reduce_sqnorm", "squared_norm", onnx="ReduceSumSquare")
def squared_norm(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(x ** 2), which is float64 for integers."""
    x = to_float(x)
    wide = p.cast(x, FLOAT64)
    return p.cast(reduce_sum(wide * wide, axis, keepdims=keepdims), x.dtype)
