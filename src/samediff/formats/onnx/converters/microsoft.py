"""The `com.microsoft` operators that onnxruntime's optimiser writes, other than attention."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT32, INT32
from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.converters.operands import widened
from samediff.formats.onnx.converters.recurrent import activation_named
from samediff.formats.onnx.converters.windows import convolve
from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, creation, indexing, layers, products, shapes


def add_optional(x: Any, bias: Variable | None) -> Any:
    return x if bias is None else x + bias


def refuse_inputs(node: OnnxNode, **positions: int) -> None:
    for name, position in positions.items():
        if node.optional(position) is not None:
            raise UnsupportedError(f"the input {name} is not supported")


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(node: OnnxNode) -> Variable:
    x = add_optional(node.input(0), node.optional(1))
    return activations.gelu(x, approximate="tanh" if node.op_type == "FastGelu" else "none")


@converts("com.microsoft.QuickGelu")
def _quick_gelu(node: OnnxNode) -> Converted:
    x = node.input(0)
    return x * activations.sigmoid(x * node.take("alpha", 1.702))


@converts("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(node: OnnxNode) -> tuple[Any, ...]:
    x, epsilon = node.input(0), node.take("epsilon", 1e-12)
    wide = add_optional(widened(x) + node.input(1), node.optional(4))
    result = layers.layer_norm(wide, node.input(2), node.optional(3), [-1], epsilon=epsilon)
    result, total = in_dtype(result, x.dtype), in_dtype(wide, x.dtype)
    if not any(node.output_names[1:3]):
        return result, None, None, total
    float32_x = in_dtype(wide, FLOAT32)
    scale = arithmetic.rsqrt(float32_x.var(-1, keepdims=True) + epsilon)
    return result, float32_x.mean(-1, keepdims=True), scale, total


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(node: OnnxNode) -> tuple[Any, ...]:
    if any(node.output_names[1:3]):
        raise UnsupportedError("the statistics are not given")
    x = node.input(0)
    total = add_optional(widened(x) + node.input(1), node.optional(3))
    result = layers.rms_norm(total, node.input(2), [-1], epsilon=node.take("epsilon", 1e-12))
    return in_dtype(result, x.dtype), None, None, in_dtype(total, x.dtype)


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(node: OnnxNode) -> tuple[Any, ...]:
    # This says only whether the second output is used.
    node.take("mask_index_type", None)
    ids, segments, mask, positions = node.input(0), *map(node.optional, (1, 7, 8))
    if positions is None:
        positions = creation.arange(shapes.size_at(ids, 1))
    words = indexing.gather(node.input(2), ids)
    total = widened(words) + indexing.gather(node.input(3), positions)
    if segments is not None:
        total = total + indexing.gather(node.input(4), segments)
    epsilon = node.take("epsilon", 1e-12)
    result = layers.layer_norm(total, node.input(5), node.input(6), [-1], epsilon=epsilon)
    visible = creation.zeros_like(ids) if mask is None else (mask == 1).astype(INT32)
    lengths = in_dtype(visible.sum(1), INT32)
    return in_dtype(result, words.dtype), lengths, in_dtype(total, words.dtype)


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(node: OnnxNode) -> Variable:
    def operand(x: Variable, letter: str) -> Variable:
        if node.take(f"transBatch{letter}", 0):
            x = x.transpose(*range(1, rank_of(x) - 1), 0, -1)
        if node.take(f"trans{letter}", 0) and rank_of(x) > 1:
            x = x.transpose(*range(rank_of(x) - 2), -1, -2)
        return x

    a, b = operand(node.input(0), "A"), operand(node.input(1), "B")
    if (alpha := node.take("alpha", 1.0)) == 1:
        return products.matmul(a, b)
    return in_dtype(products.matmul(widened(a), widened(b)) * alpha, a.dtype)


def _activated(node: OnnxNode, x: Variable, name: str, parameters: list[float]) -> Variable:
    if name == "Clip" and len(parameters) == 2:
        return x.clip(*parameters)
    return activation_named(name, iter(parameters[:1]), iter(parameters[1:]))(x) if name else x


@converts("com.microsoft.FusedConv")
def _fused_conv(node: OnnxNode) -> Variable:
    convolved = convolve(node, node.input(0), node.input(1), node.optional(2))
    total = add_optional(convolved, node.optional(3))
    return _activated(node, total, node.take("activation", ""), node.take("activation_params", []))


@converts("com.microsoft.FusedGemm")
def _fused_gemm(node: OnnxNode) -> Converted:
    if (name := node.take("activation", "")) == "Selu":
        alpha, gamma = (
            node.take("activation_alpha", 1.6732632),
            node.take("activation_gamma", 1.050701),
        )
        return activations.elu(CONVERTERS["Gemm"](node), alpha) * gamma
    given = [node.take(f"activation_{name}", None) for name in ("alpha", "beta")]
    if given[0] is None and given[1] is not None:
        raise UnsupportedError("activation_beta needs activation_alpha")
    parameters = [each for each in given if each is not None]
    return _activated(node, CONVERTERS["Gemm"](node), name, parameters)


@converts("com.microsoft.CDist")
def _distances(node: OnnxNode) -> Converted:
    metric = choice(node, "metric", "sqeuclidean", "euclidean")
    gaps = node.input(0)[:, :, None] - node.input(1).T
    squares = (gaps * gaps).sum(1)
    return arithmetic.sqrt(squares) if metric == "euclidean" else squares


@converts("com.microsoft.Trilu", "com.microsoft.GridSample", "com.microsoft.GatherND")
def _later_standardised(node: OnnxNode) -> Converted:
    return CONVERTERS[node.op_type](node.recast(node.op_type, node.values, 16))
