"""Linear quantisation to integers and narrow floats, and products of what is quantised."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INTEGERS,
    LOW_BIT_FLOATS,
    UINT8,
    DType,
    working_type,
)
from samediff.core.errors import FormatError
from samediff.formats.constants import known_value, present_value
from samediff.formats.onnx.converters.casts import within_range
from samediff.formats.onnx.converters.operands import axis_of
from samediff.formats.onnx.converters.windows import convolve
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ir.value import is_foldable
from samediff.ops import arithmetic, indexing, products, shapes
from samediff.ops.quantized import dequantize_linear, dynamic_quantize_linear, quantize_linear


def _along(parameter: Variable, x: Variable, axis: int) -> Variable:
    """A per-tensor or per-axis scale or zero point, shaped to broadcast to x."""
    if parameter.shape in ((), (1,)):
        return parameter.reshape(())
    later = -axis - 1 if axis < 0 else rank_of(x) - axis_of(x, axis) - 1
    return parameter.reshape([-1, *[1] * later])


def _parameters(node: OnnxNode) -> tuple[Any, Any, int | None]:
    """The scale, the zero point or None, and the axis, as the ops take them."""
    x, scale, zero = node.input(0), node.input(1), node.optional(2)
    axis, block = node.take("axis", 1), node.take("block_size", 0)
    if block:
        blocks = iota(x, shapes.size_at(x, axis)) // block
        zeros = None if zero is None else indexing.gather(zero, blocks, axis)
        return indexing.gather(scale, blocks, axis), zeros, None
    # A vector has no axis 1, the default, so then the parameter can only be a single number.
    return scale, zero, None if x.ndim == axis == 1 else axis


def _dtype_or(node: OnnxNode, name: str, default: DType) -> DType:
    code = node.take(name, 0)
    return dtype_of(code) if code else default


def _unless_zeros(zero: Variable | None) -> Variable | None:
    """None for a stored vector of zeros, which would cost a product the sums of its rows."""
    array = None if zero is None else present_value(zero)
    if zero is None or array is None or is_foldable(array.shape) or array.any():
        return zero
    known_value(zero)
    return None


def _centred(x: Variable, zero: Variable | None) -> Variable:
    dtype = FLOAT32 if x.dtype in LOW_BIT_FLOATS else INT32
    return in_dtype(x, dtype) if zero is None else in_dtype(x, dtype) - in_dtype(zero, dtype)


def dequantized(x: Variable, scale: Any, zero: Variable | None, axis: int | None = None) -> Any:
    """x as float32."""
    if x.dtype in LOW_BIT_FLOATS:
        scale, zero = (
            y if y is None or axis is None else _along(y, x, axis) for y in (scale, zero)
        )
        return _centred(x, zero) * in_dtype(scale, FLOAT32)
    return dequantize_linear(x, in_dtype(scale, FLOAT32), _unless_zeros(zero), axis=axis)


def _quantized(
    x: Variable,
    scale: Any,
    zero: Any,
    dtype: DType,
    axis: int | None = None,
    *,
    saturate: bool = True,
) -> Variable:
    if dtype in INTEGERS and dtype.itemsize <= 2:
        result: Variable = quantize_linear(x, scale, zero, axis=axis, dtype=dtype)
        return result
    scale, zero = (y if y is None or axis is None else _along(y, x, axis) for y in (scale, zero))
    wide = in_dtype(x / scale, working_type(x.dtype))
    if dtype not in LOW_BIT_FLOATS:
        wide = arithmetic.rint(wide)
    if zero is not None:
        wide = wide + in_dtype(zero, wide.dtype)
    # A cast to integers saturates.
    return in_dtype(within_range(wide, dtype) if saturate else wide, dtype)


def requantized(x: Variable, scale: Variable, zero: Variable) -> Variable:
    return _quantized(x, in_dtype(scale, FLOAT32), zero, zero.dtype)


@converts("QuantizeLinear")
def _quantize(node: OnnxNode) -> Variable:
    saturate, (scale, zero, axis) = node.take("saturate", 1), _parameters(node)
    dtype = _dtype_or(node, "output_dtype", UINT8 if zero is None else zero.dtype)
    precision = _dtype_or(node, "precision", scale.dtype if scale.dtype in FLOATS else FLOAT64)
    x, scale = (in_dtype(each, precision) for each in (node.input(0), scale))
    return _quantized(x, scale, zero, dtype, axis, saturate=saturate)


@converts("DequantizeLinear")
def _dequantize(node: OnnxNode) -> Variable:
    scale, zero, axis = _parameters(node)
    dtype = _dtype_or(node, "output_dtype", scale.dtype)
    if dtype not in FLOATS:
        raise FormatError(f"its result cannot be {dtype}; give it an output_dtype")
    return in_dtype(dequantized(node.input(0), scale, zero, axis), dtype)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode) -> Converted:
    return dynamic_quantize_linear(node.input(0))


def _per_row(parameter: Variable | None) -> Any:
    """Shape a left operand's scale or zero point to broadcast: a vector is one per row."""
    if parameter is None or rank_of(parameter) != 1:
        return parameter
    return parameter.reshape(() if parameter.shape == (1,) else (-1, 1))


@converts("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Variable:
    a = _centred(node.input(0), _per_row(node.optional(2)))
    return products.matmul(a, _centred(node.input(1), _unless_zeros(node.optional(3))))


@converts("ConvInteger")
def _conv_integer(node: OnnxNode) -> Converted:
    x, weights = _centred(node.input(0), node.optional(2)), node.input(1)
    zero = _unless_zeros(node.optional(3))
    return convolve(
        node, x, _centred(weights, None if zero is None else _along(zero, weights, 0)), None
    )


# The compiler computes these products of dequantised operands in integers.
@converts("QLinearMatMul")
def _qlinear_matmul(node: OnnxNode) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(node.input, range(8))
    left = dequantized(a, _per_row(a_scale), _per_row(a_zero))
    total = products.matmul(left, dequantized(b, b_scale, b_zero))
    return requantized(total, _per_row(scale), _per_row(zero))


def dequantized_bias(bias: Variable | None, x_scale: Variable, w_scale: Variable) -> Any:
    if bias is None:
        return None
    return dequantized(bias, in_dtype(x_scale, FLOAT32) * in_dtype(w_scale, FLOAT32), None)


@converts("QLinearConv")
def _qlinear_conv(node: OnnxNode) -> Variable:
    x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero = map(node.input, range(8))
    operands = dequantized(x, x_scale, x_zero), dequantized(weights, w_scale, w_zero, 0)
    total = convolve(node, *operands, dequantized_bias(node.optional(8), x_scale, w_scale))
    return requantized(total, scale, zero)
