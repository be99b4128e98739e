"""Linear quantisation to integers and narrow floats, and products of what is quantised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    LOW_BIT_FLOATS,
    UINT8,
    DType,
    working_type,
)
from samediff.core.errors import FormatError
from samediff.formats.onnx.converters.casts import within_range
from samediff.formats.onnx.converters.operands import axis_of
from samediff.formats.onnx.converters.windows import convolve
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, indexing, logic, products, shapes


def _along(parameter: Variable, x: Variable, axis: int, block: int = 0) -> Variable:
    """A per-tensor, per-axis or per-block scale or zero point, shaped to broadcast to x."""
    if block:
        return indexing.gather(parameter, iota(x, shapes.size_at(x, axis)) // block, axis)
    # A vector has no axis 1, the default, so then the parameter can only be a single number.
    if parameter.shape in ((), (1,)) or x.ndim == axis == 1:
        return parameter.reshape(())
    later = -axis - 1 if axis < 0 else rank_of(x) - axis_of(x, axis) - 1
    return parameter.reshape([-1, *[1] * later])


def _parameters(node: OnnxNode) -> tuple[Any, Any]:
    """The scale and the zero point or None, shaped to broadcast to the first input."""
    layout = node.input(0), node.take("axis", 1), node.take("block_size", 0)
    zero = node.optional(2)
    return _along(node.input(1), *layout), None if zero is None else _along(zero, *layout)


def _dtype_or(node: OnnxNode, name: str, default: DType) -> DType:
    code = node.take(name, 0)
    return dtype_of(code) if code else default


def _quantized(
    scaled: Variable, zero: Variable | None, dtype: DType, *, saturate: bool = True
) -> Variable:
    """Round, add the zero point and cast, in float32 or wider. A cast to integers saturates."""
    wide = in_dtype(scaled, working_type(scaled.dtype))
    if dtype not in LOW_BIT_FLOATS:
        wide = arithmetic.rint(wide)
    if zero is not None:
        wide = wide + in_dtype(zero, wide.dtype)
    return in_dtype(within_range(wide, dtype) if saturate else wide, dtype)


def _centred(x: Variable, zero: Variable | None) -> Variable:
    dtype = FLOAT32 if x.dtype in LOW_BIT_FLOATS else INT32
    return in_dtype(x, dtype) if zero is None else in_dtype(x, dtype) - in_dtype(zero, dtype)


@converts("QuantizeLinear")
def _quantize(node: OnnxNode) -> Variable:
    saturate = node.take("saturate", 1)
    scale, zero = _parameters(node)
    dtype = _dtype_or(node, "output_dtype", UINT8 if zero is None else zero.dtype)
    precision = _dtype_or(node, "precision", scale.dtype if scale.dtype in FLOATS else FLOAT64)
    scaled = in_dtype(node.input(0), precision) / in_dtype(scale, precision)
    return _quantized(scaled, zero, dtype, saturate=saturate)


@converts("DequantizeLinear")
def _dequantize(node: OnnxNode) -> Variable:
    scale, zero = _parameters(node)
    dtype = _dtype_or(node, "output_dtype", scale.dtype)
    if dtype not in FLOATS:
        raise FormatError(f"its result cannot be {dtype}; give it an output_dtype")
    return in_dtype(_centred(node.input(0), zero) * in_dtype(scale, working_type(dtype)), dtype)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode) -> Converted:
    # The standard's function body divides 0 by 0 for an input of zeros.
    x = node.input(0)
    low, high = arithmetic.minimum(x.min(), 0), arithmetic.maximum(x.max(), 0)
    scale = logic.where(high == low, 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, UINT8)
    return _quantized(x / scale, zero, UINT8), scale, zero


def _per_row(parameter: Variable | None) -> Any:
    """Shape a left operand's scale or zero point to broadcast: a vector is one per row."""
    if parameter is None or rank_of(parameter) != 1:
        return parameter
    return parameter.reshape(() if parameter.shape == (1,) else (-1, 1))


def _matmul(a: Variable, a_zero: Variable | None, b: Variable, b_zero: Variable | None) -> Variable:
    return products.matmul(_centred(a, _per_row(a_zero)), _centred(b, b_zero))


def _centred_filters(weights: Variable, zero: Variable | None) -> Variable:
    return _centred(weights, None if zero is None else _along(zero, weights, 0))


def _requantized(
    total: Variable, scales: Sequence[Variable], scale: Variable, zero: Variable
) -> Variable:
    first, second, last = (in_dtype(each, FLOAT32) for each in (*scales, scale))
    return _quantized(in_dtype(total, FLOAT64) * (first * second / last), zero, zero.dtype)


@converts("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Variable:
    return _matmul(node.input(0), node.optional(2), node.input(1), node.optional(3))


@converts("QLinearMatMul")
def _qlinear_matmul(node: OnnxNode) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(node.input, range(8))
    total = _matmul(a, a_zero, b, b_zero)
    return _requantized(total, [_per_row(a_scale), b_scale], _per_row(scale), _per_row(zero))


@converts("ConvInteger")
def _conv_integer(node: OnnxNode) -> Converted:
    x = _centred(node.input(0), node.optional(2))
    return convolve(node, x, _centred_filters(node.input(1), node.optional(3)), None)


@converts("QLinearConv")
def _qlinear_conv(node: OnnxNode) -> Variable:
    x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero = map(node.input, range(8))
    filters = _centred_filters(weights, w_zero)
    total = convolve(node, _centred(x, x_zero), filters, node.optional(8))
    return _requantized(total, [x_scale, _along(w_scale, total, 1)], scale, zero)
