"""The `com.microsoft` operators that onnxruntime's quantisers write."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.formats.onnx.converters.microsoft import add_optional
from samediff.formats.onnx.converters.operands import axes_from
from samediff.formats.onnx.converters.quantization import dequantized, dequantized_bias
from samediff.formats.onnx.converters.recurrent import recurrent_layer
from samediff.formats.onnx.converters.windows import average_pool
from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import activations, products, shapes


def _standard(node: OnnxNode, op_type: str, *inputs: Variable | None) -> Any:
    """A standard operator, with its default attributes."""
    return CONVERTERS[op_type](node.plain(op_type, inputs))


def _dequantized(node: OnnxNode, *positions: int) -> Any:
    """Dequantise, given the positions of the integers, their scale and their zero point."""
    x, scale, zero = positions
    inputs = node.input(x), node.input(scale), node.optional(zero)
    return _standard(node, "DequantizeLinear", *inputs)


def _operand(node: OnnxNode, first: int) -> Any:
    return _dequantized(node, first, first + 1, first + 2)


def _quantized(node: OnnxNode, x: Variable, scale: int, like: Variable) -> Any:
    zero = node.optional(scale + 1)
    zero = node.scope.constant(np.zeros((), like.dtype)) if zero is None else zero
    return _standard(node, "QuantizeLinear", x, node.input(scale), zero)


@converts(*(f"com.microsoft.QLinear{name}" for name in ("Add", "Mul")))
def _binary(node: OnnxNode) -> Converted:
    op_type = node.op_type.removeprefix("QLinear")
    result = _standard(node, op_type, _operand(node, 0), _operand(node, 3))
    return _quantized(node, result, 6, node.input(0))


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")


@converts(*(f"com.microsoft.QLinear{name}" for name in _UNARY))
def _unary(node: OnnxNode) -> Converted:
    x, op_type = _operand(node, 0), node.op_type.removeprefix("QLinear")
    if channels_last := node.take("channels_last", 0):
        x = x.transpose(0, -1, *range(1, rank_of(x) - 1))
    if op_type == "Softmax":
        # Unlike Softmax's, its axis is the last by default in every opset.
        axis = node.take("axis", -1)
        axes = axis if node.take("opset", 13) >= 13 else axes_from(axis, x)
        result = activations.softmax(x, axes)
    elif op_type == "AveragePool":
        result = average_pool(node.recast(op_type, [x]), counts_overhang=True)
    else:
        result = CONVERTERS[op_type](node.recast(op_type, [x]))
    if channels_last:
        result = result.transpose(0, *range(2, rank_of(x)), 1)
    return _quantized(node, result, 3, node.input(0))


@converts("com.microsoft.QLinearConcat")
def _concat(node: OnnxNode) -> Converted:
    parts = [_operand(node, first) for first in range(2, len(node.values), 3)]
    return _quantized(node, CONVERTERS["Concat"](node.recast("Concat", parts)), 0, node.input(2))


@converts("com.microsoft.QLinearWhere")
def _where(node: OnnxNode) -> Converted:
    result = _standard(node, "Where", node.input(0), _operand(node, 1), _operand(node, 4))
    return _quantized(node, result, 7, node.input(1))


def scaled_product(
    a: Variable, b: Variable, a_scale: Any, b_scale: Any, a_zero: Any, b_zero: Any
) -> Variable:
    """The product of integers, as floats. b may have a scale and zero for each column."""
    total = products.matmul(dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return in_dtype(total, b_scale.dtype)


def _dynamic_product(node: OnnxNode, a: Variable, b: Variable, scale: Any, zero: Any) -> Variable:
    integers, a_scale, a_zero = _standard(node, "DynamicQuantizeLinear", a)
    return scaled_product(integers, b, a_scale, scale, a_zero, zero)


@converts("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(node: OnnxNode) -> Converted:
    a, b, a_scale, b_scale = map(node.input, range(4))
    zeros = node.optional(4), node.optional(5)
    return add_optional(scaled_product(a, b, a_scale, b_scale, *zeros), node.optional(6))


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(node: OnnxNode) -> Converted:
    a, b, scale = map(node.input, range(3))
    return add_optional(_dynamic_product(node, a, b, scale, node.optional(3)), node.optional(4))


@converts("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_lstm(node: OnnxNode) -> Converted:
    def product(position: int, direction: int, x: Variable) -> Variable:
        own = (position, 6 + 2 * position, 7 + 2 * position)
        return _dynamic_product(node, x, *(node.input(i)[direction] for i in own))

    # The layer reads only the sizes of these weights, and expects them transposed.
    transposed = [node.input(position).transpose(0, 2, 1) for position in (1, 2)]
    layer = node.recast("LSTM", [node.input(0), *transposed, *node.values[3:8]])
    return recurrent_layer(layer, product)


@converts("com.microsoft.QGemm")
def _gemm(node: OnnxNode) -> Converted:
    a, a_scale, a_zero, b, b_scale, b_zero = map(node.input, range(6))
    flips = {f"transpose_{x}": bool(node.take(f"trans{x.upper()}", 0)) for x in "ab"}
    weights = dequantized(b, b_scale, b_zero, 0 if flips["transpose_b"] else 1)
    result = products.matmul(dequantized(a, a_scale, a_zero), weights, **flips)
    bias = node.optional(6)
    if bias is not None and bias.shape != b_scale.shape != ():
        bias = shapes.broadcast_to(bias, shapes.shape_of(result))
    result = add_optional(result, dequantized_bias(bias, a_scale, b_scale))
    result = result if (alpha := node.take("alpha", 1.0)) == 1 else result * alpha
    return result if node.optional(7) is None else _quantized(node, result, 7, a)


@converts("com.microsoft.QEmbedLayerNormalization")
def _embed_layer_normalization(node: OnnxNode) -> Converted:
    tables = [
        None if node.optional(i) is None else _dequantized(node, i, i + 6, i + 11)
        for i in range(2, 7)
    ]
    inputs = [node.input(0), node.optional(1), *tables, node.optional(7)]
    op_type = "EmbedLayerNormalization"
    return CONVERTERS[f"com.microsoft.{op_type}"](node.recast(op_type, inputs))


def _with_channels_last(op_type: str, node: OnnxNode) -> Any:
    x, rank = node.input(0), rank_of(node.input(0))
    inputs = x.transpose(0, -1, *range(1, rank - 1)), *node.values[1:]
    result = CONVERTERS[op_type](node.recast(op_type, inputs))
    return result.transpose(0, *range(2, rank), 1)


def _as_standard(op_type: str, node: OnnxNode) -> Any:
    """These only take more dtypes or layouts than the standard's operators."""
    if op_type == "QLinearConv" and node.take("channels_last", 0):
        return _with_channels_last(op_type, node)
    return CONVERTERS[op_type](node.recast(op_type, node.values))


CONVERTERS.update(
    {
        f"com.microsoft.{name}": functools.partial(_as_standard, name)
        for name in ("QuantizeLinear", "DequantizeLinear", "QLinearConv")
    }
)


@converts("com.microsoft.NhwcMaxPool")
def _nhwc_max_pool(node: OnnxNode) -> Converted:
    return _with_channels_last("MaxPool", node)
