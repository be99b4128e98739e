"""The `com.microsoft` operators that onnxruntime's optimiser writes into transformers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT32
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.table import converts, in_dtype
from samediff.formats.onnx.node import OnnxNode
from samediff.ops import (
    activations,
    arithmetic,
    creation,
    indexing,
    layers,
    logic,
    products,
    shapes,
)
from samediff.ops.variable import Variable


def _plus(x: Any, bias: Variable | None) -> Any:
    return x if bias is None else x + bias


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(node: OnnxNode) -> Any:
    x = _plus(node.input(0), node.optional(1))
    return activations.gelu(x, approximate="tanh" if node.op_type == "FastGelu" else "none")


@converts("com.microsoft.QuickGelu")
def _quick_gelu(node: OnnxNode) -> Any:
    x = node.input(0)
    return x * activations.sigmoid(x * node.take("alpha", 1.702))


@converts("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(node: OnnxNode) -> tuple[Any, ...]:
    total, epsilon = (
        _plus(node.input(0) + node.input(1), node.optional(4)),
        node.take("epsilon", 1e-12),
    )
    result = layers.layer_norm(total, node.input(2), node.optional(3), [-1], epsilon=epsilon)
    if not any(node.output_names[1:3]):
        return result, None, None, total
    single = in_dtype(total, FLOAT32)
    scale = arithmetic.rsqrt(single.var(-1, keepdims=True) + epsilon)
    return result, single.mean(-1, keepdims=True), scale, total


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(node: OnnxNode) -> tuple[Any, ...]:
    # This says only whether the second output is used.
    node.take("mask_index_type", None)
    ids, segments, mask, positions = node.input(0), *map(node.optional, (1, 7, 8))
    if positions is None:
        positions = creation.arange(shapes.size_at(ids, 1))
    total = indexing.gather(node.input(2), ids) + indexing.gather(node.input(3), positions)
    if segments is not None:
        total = total + indexing.gather(node.input(4), segments)
    epsilon = node.take("epsilon", 1e-12)
    result = layers.layer_norm(total, node.input(5), node.input(6), [-1], epsilon=epsilon)
    visible = creation.zeros_like(ids) if mask is None else (mask == 1).astype(INT32)
    return result, in_dtype(visible.sum(1), INT32), total


def _visible_keys(mask: Variable, batch: Variable, keys: Variable) -> Any:
    """Bools that broadcast to (batch, heads, queries, keys)."""
    if mask.ndim == 1:
        # Where each row's keys end and then, in a mask of twice the length, where they start.
        bounds = shapes.reshape(mask, [-1, batch, 1, 1, 1])
        ends = shapes.broadcast_to(bounds, [2, batch, 1, 1, 1])[0]
        return (keys < ends) & (keys >= bounds[1:].sum(0))
    if mask.ndim not in (2, 3):
        raise UnsupportedError("the mask must be known to have 1, 2 or 3 axes")
    return shapes.expand_dims(mask > 0, [1, 2] if mask.ndim == 2 else 1)


def _projections(node: OnnxNode) -> list[Any]:
    """Queries, keys and values, each of shape (batch, heads, length, head size)."""
    packed = _plus(products.matmul(node.input(0), node.input(1)), node.optional(2))
    heads, widths = node.take("num_heads"), node.take("qkv_hidden_sizes", None)
    if heads < 1 or (widths and len(widths) != 3):
        raise FormatError("num_heads must be positive, and qkv_hidden_sizes have three entries")
    parts = shapes.split(packed, [widths[0], widths[0] + widths[1]] if widths else 3, -1)
    split = (shapes.reshape(x, [0, 0, heads, -1], copy_zeros=True) for x in parts)
    return [shapes.transpose(x, [0, 2, 1, 3]) for x in split]


@converts("com.microsoft.Attention")
def _attention(node: OnnxNode) -> tuple[Any, ...]:
    for name in ("do_rotary", "past_present_share_buffer"):
        if node.take(name, 0):
            raise UnsupportedError(f"{name} is not supported")
    node.take("rotary_embedding_dim", None)
    queries, keys, values = _projections(node)
    if (past := node.optional(4)) is not None:
        keys, values = shapes.concat([past[0], keys], 2), shapes.concat([past[1], values], 2)
    # The filter value of a mask need not fit a half type.
    wide = FLOAT64 if queries.dtype == FLOAT64 else FLOAT32
    scale = node.take("scale", 0.0) or arithmetic.rsqrt(shapes.size_at(queries, 3).astype(wide))
    scores = products.matmul(in_dtype(queries, wide), in_dtype(keys, wide), transpose_b=True)
    scores = _plus(scores * scale, node.optional(5))
    positions, hidden = (
        creation.arange(shapes.size_at(keys, 2)),
        node.take("mask_filter_value", -1e4),
    )
    if (mask := node.optional(3)) is not None:
        visible = _visible_keys(mask, shapes.size_at(queries, 0), positions)
        scores = scores + logic.where(visible, np.zeros((), wide), np.array(hidden, wide))
    if node.take("unidirectional", 0):
        length = shapes.size_at(keys, 2)
        own = creation.arange(length - shapes.size_at(queries, 2), length)
        scores = logic.where(positions <= own[:, None], scores, -math.inf)
    attended = products.matmul(in_dtype(activations.softmax(scores), values.dtype), values)
    result = shapes.reshape(shapes.transpose(attended, [0, 2, 1, 3]), [0, 0, -1], copy_zeros=True)
    return (result, shapes.stack([keys, values])) if any(node.output_names[1:]) else (result,)
