"""Conversions to and from integers."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT8, INT32, UINT8, as_dtype
from samediff.formats.onnx.export.calls import like, operator_results, opset
from samediff.formats.onnx.export.operators.registry import writes
from samediff.ops import quantized
from samediff.primitives import Value

# The first opset with a scale for each position of an axis.
_PER_AXIS = 13


def _linear(result: Value, name: str, inputs: list[Value], axis: int | None) -> Value | None:
    x, scale, *zeros = inputs
    if scale.dtype != FLOAT32 or any(zero.size != scale.size for zero in zeros):
        return None
    if scale.size == 1:
        return like(result, name, x, *(p.reshape(each, ()) for each in inputs[1:]))
    if opset() < _PER_AXIS or scale.ndim != 1 or any(zero.ndim != 1 for zero in zeros):
        return None
    return like(result, name, *inputs, axis=(-1 if axis is None else axis) % x.ndim)


@writes(quantized.quantize_linear)
def _quantize(
    result: Value, x: Value, scale: Value, zero_point: Value | None, axis: int | None, dtype: Any
) -> Value | None:
    if x.dtype != FLOAT32 or as_dtype(dtype) not in (INT8, UINT8):
        return None
    zero = p.full(scale.shape, 0, result.dtype) if zero_point is None else zero_point
    inputs = [x, p.cast(scale, FLOAT32) if scale.weak else scale, p.cast(zero, result.dtype)]
    return _linear(result, "QuantizeLinear", inputs, axis)


@writes(quantized.dequantize_linear)
def _dequantize(
    result: Value, x: Value, scale: Value, zero_point: Value | None, axis: int | None
) -> Value | None:
    if x.dtype not in (INT8, UINT8, INT32) or (x.dtype == INT32 and zero_point is not None):
        return None
    zeros = [] if zero_point is None else [p.cast(zero_point, x.dtype)]
    return _linear(result, "DequantizeLinear", [x, p.cast(scale, result.dtype), *zeros], axis)


@writes(quantized.dynamic_quantize_linear)
def _dynamic_quantize(results: tuple[Value, ...], x: Value) -> tuple[Value, ...] | None:
    types = [(each.dtype, each.shape) for each in results]
    return operator_results("DynamicQuantizeLinear", [x], types) if x.dtype == FLOAT32 else None
