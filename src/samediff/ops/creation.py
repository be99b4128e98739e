"""Ops that make a tensor from sizes."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core import guards, sizes
from samediff.core.dtypes import INT64, as_dtype
from samediff.core.errors import ArgumentError
from samediff.ops.promotion import convert
from samediff.ops.registry import op
from samediff.ops.settings import Sizes, read_shape, read_size
from samediff.primitives import Value


@op("fill", "full", tensorflow="Fill")
def fill(shape: Sizes, value: Value, dtype: Any = None) -> Value:
    """Copies of a value, by default in the value's own dtype."""
    typed = convert(value, value.dtype if dtype is None else as_dtype(dtype))
    return p.broadcast_to(typed, read_shape(shape))


@op("zeroslike", "zeros_like", tensorflow="ZerosLike")
def zeros_like(x: Value, dtype: Any = None) -> Value:
    """Zeros in the shape of x."""
    return p.full(x.shape, 0, x.dtype if dtype is None else as_dtype(dtype))


@op("ones_as", "ones_like", tensorflow="OnesLike")
def ones_like(x: Value, dtype: Any = None) -> Value:
    """Ones in the shape of x."""
    return p.full(x.shape, 1, x.dtype if dtype is None else as_dtype(dtype))


@op("range", "arange", tensorflow="Range", onnx="Range")
def arange(start: Sizes, stop: Sizes | None = None, step: Sizes = 1, dtype: Any = None) -> Value:
    """The integers of Python's `range`, as int64 unless `dtype` says otherwise."""
    first = 0 if stop is None else read_size(start, "start")
    last = read_size(start if stop is None else stop, "stop")
    stride = guards.concrete(read_size(step, "step"), guess=1)
    if stride == 0:
        raise ArgumentError("step must not be 0")
    span = last - first if stride > 0 else first - last
    count = guards.larger(sizes.ceil_div(span, abs(stride)), 0)
    values = p.iota(count) * stride + p.from_sizes(first)
    return p.cast(values, INT64 if dtype is None else as_dtype(dtype))
