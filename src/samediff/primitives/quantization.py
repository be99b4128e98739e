"""Linear quantisation: an integer q stands for the number (q - zero) * scale.

Gradients pass straight through the rounding, so the cotangent of q is a float.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT32, Array, DType, extremes
from samediff.ir.value import Gradients, Primitive, Value


def _quantize_reference(x: Array, scale: Array, zero: Array, dtype: DType) -> Any:
    low, high = extremes(dtype)
    return np.minimum(np.fmax(np.rint(x / scale) + zero.astype(np.int64), low), high)


def _quantize_vjp(
    grad: Value, out: Value, x: Value, scale: Value, zero: Value, dtype: DType
) -> Gradients:
    steps, (low, high) = x / scale, extremes(dtype)
    level = p.rint(steps) + p.cast(zero, x.dtype)
    passed = p.select((level >= low) & (level <= high), p.cast(grad, x.dtype) / scale, 0)
    return passed, p.select(p.equal(passed, 0), 0, -passed * steps), None


def _dequantize_reference(q: Array, scale: Array, zero: Array) -> Any:
    return (q.astype(INT32) - zero).astype(scale.dtype) * scale


def _dequantize_vjp(grad: Value, out: Value, q: Value, scale: Value, zero: Value) -> Gradients:
    return p.cast(grad * scale, FLOAT32), grad * p.cast(p.cast(q, INT32) - zero, grad.dtype), None


QUANTIZE = Primitive("quantize", "elementwise", _quantize_reference, _quantize_vjp)
# A product of such values may be computed from their integers, and scaled afterwards.
DEQUANTIZE = Primitive("dequantize", "elementwise", _dequantize_reference, _dequantize_vjp)


def quantize(x: Value, scale: Value, zero: Value, dtype: DType) -> Value:
    """rint(x / scale) + zero, saturated to a dtype of up to 16 bits. NaN gives the least integer.

    x and `scale` are both float32 or float64, and `zero` is an int32 within the range of `dtype`.
    """
    inputs = p.broadcast(x, scale, zero)
    return QUANTIZE.apply(inputs, dtype, inputs[0].shape, dtype=dtype)


def dequantize(q: Value, scale: Value, zero: Value) -> Value:
    """(q - zero) * scale, in the dtype of `scale`, which is float32 or float64. `zero` is int32."""
    inputs = p.broadcast(q, scale, zero)
    return DEQUANTIZE.apply(inputs, scale.dtype, inputs[0].shape)


def expanded_quantize(x: Value, scale: Value, zero: Value, dtype: DType) -> Value:
    """`quantize` in simpler primitives, for file formats that lack it."""
    level, (low, high) = p.rint(x / scale) + p.cast(zero, x.dtype), extremes(dtype)
    return p.cast(p.minimum(p.select(level > low, level, low), high), dtype)


def expanded_dequantize(q: Value, scale: Value, zero: Value) -> Value:
    return p.cast(p.cast(q, INT32) - zero, scale.dtype) * scale
