"""Conversions to and from integers, and the products and look-ups that read their results."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, as_dtype
from samediff.formats.onnx.export.calls import (
    MICROSOFT,
    OPERATOR,
    converted,
    has_operator,
    like,
    operator,
    operator_results,
    opset,
)
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.settings import Axes, Sizes
from samediff.ops import indexing, lookups, quantized
from samediff.primitives import Value
from samediff.primitives.blocks import DECODE, N_BITS
from samediff.primitives.blocks.interleaving import has_kernels

# The first opset with a scale for each position of an axis.
_PER_AXIS = 13


def _linear(result: Value, name: str, inputs: list[Value], axis: int | None) -> Value | None:
    x, scale, *zeros = inputs
    zeros = [p.broadcast_to(zero, scale.shape) if zero.ndim == 0 else zero for zero in zeros]
    inputs = [x, scale, *zeros]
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
def _dynamic_quantize(
    results: tuple[Value, ...], x: Value, axis: Axes, symmetric: bool
) -> tuple[Value, ...] | None:
    if axis is not None or symmetric:
        return None
    types = [(each.dtype, each.shape) for each in results]
    return operator_results("DynamicQuantizeLinear", [x], types) if x.dtype == FLOAT32 else None


def _written(x: Value, name: str) -> Value | None:
    """The call of this operator that gives x, if that is how x is written."""
    call = x.inputs[0] if x.primitive is p.CUSTOM_VJP else x
    return call if call.primitive is OPERATOR and call.attributes["name"] == name else None


def _untransposed(x: Value, is_transposed: bool) -> tuple[Value, bool]:
    while (
        x.ndim == 2
        and (call := x if x.primitive is p.TRANSPOSE else _written(x, "Transpose")) is not None
    ):
        x, is_transposed = call.inputs[0], not is_transposed
    return x, is_transposed


def _as_stored(plane: Value) -> Value:
    return plane.inputs[0] if plane.primitive is p.RESHAPE else plane


def _n_bits(matrix: Value, name: str) -> dict[str, int] | None:
    """The attributes with which onnxruntime's operator reads the matrix, if it can."""
    if matrix.primitive is not DECODE or not has_operator(name) or not isinstance(matrix.size, int):
        return None
    layout = matrix.attributes["format"]
    if layout.name != N_BITS or not has_kernels(layout) or len(matrix.inputs) > 2:
        return None
    return {"bits": layout.bits, "block_size": layout.length}


def _scales(matrix: Value) -> Value:
    scales = matrix.inputs[1]
    return p.reshape(p.cast(_as_stored(scales), FLOAT32), scales.shape[:2])


def quantized_product(result: Value, a: Value, b: Value, transpose_b: bool) -> Value | None:
    """a @ b in the operators that onnxruntime runs without expanding b, if it has any."""
    b, is_transposed = _untransposed(b, transpose_b)
    if not a.dtype == b.dtype == FLOAT32 or b.ndim != 2:
        return None
    name = f"{MICROSOFT}.MatMulNBits"
    if is_transposed and (settings := _n_bits(b, name)):
        return like(
            result, name, a, b.inputs[0], _scales(b), K=b.shape[1], N=b.shape[0], **settings
        )
    left, right = (_written(x, "DequantizeLinear") for x in (a, b))
    if left is None or right is None or left.inputs[1].size != 1:
        return None
    (x, x_scale, *x_zero), (w, w_scale, *w_zero) = left.inputs, right.inputs
    is_by_column = w_scale.size == 1 or right.attributes["settings"]["axis"] != is_transposed
    if not is_by_column or INT32 in (x.dtype, w.dtype):
        return None
    w = p.swap_last_axes(w) if is_transposed else w
    total = operator(
        "MatMulInteger", [x, w, x_zero[0] if x_zero else None, *w_zero], INT32, result.shape
    )
    scale = operator("Mul", [x_scale, w_scale], FLOAT32, w_scale.shape)
    return like(result, "Mul", converted(total, FLOAT32), scale)


def looked_up(result: Value, table: Value, indices: Value) -> Value | None:
    """Only the rows that are looked up are dequantised."""
    if indices.dtype not in (INT32, INT64) or table.ndim != 2:
        return None
    name = f"{MICROSOFT}.GatherBlockQuantized"
    if (settings := _n_bits(table, name)) and table.shape[1] % settings["block_size"] == 0:
        codes = p.reshape(table.inputs[0], (table.shape[0], table.shape[1] * settings["bits"] // 8))
        return like(result, name, codes, indices, _scales(table), quantize_axis=1, **settings)
    call = _written(table, "DequantizeLinear")
    if call is None or len(call.inputs) > 2 or call.attributes["settings"].get("axis") != 0:
        return None
    codes, scales = call.inputs
    rows = operator("Gather", [codes, indices], codes.dtype, result.shape)
    own = operator("Gather", [scales, indices], FLOAT32, indices.shape)
    return converted(rows, FLOAT32) * p.reshape(own, (*indices.shape, 1))


@writes(indexing.gather)
def _gather(result: Value, x: Value, indices: Value, axis: Sizes) -> Value | None:
    return looked_up(result, x, indices) if isinstance(axis, int) and axis == 0 else None


writes(lookups.embedding_lookup)(looked_up)
