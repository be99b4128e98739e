"""Attention layers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

from samediff.core.dtypes import BOOL
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.activations import masked_softmax, softmax_zeroes_masked
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import noise
from samediff.formats.layers.axes import extent, extents, fixed_size
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import activations, logic, products, searching, shapes, special


def _all_of(masks: Iterable[Variable | None]) -> Variable | None:
    present = [in_dtype(mask, BOOL) for mask in masks if mask is not None]
    return functools.reduce(operator.and_, present) if present else None


def _distances(query: Variable, value: Variable) -> Variable:
    """How far each query's position lies after each value's."""
    return iota(query, extent(query, 1))[:, None] - iota(value, extent(value, 1))


def _with_scores(layer: KerasLayer, result: Variable, scores: Variable) -> Any:
    return (result, scores) if layer.argument(None, "return_attention_scores", False) else result


def _scores(layer: KerasLayer, query: Variable, key: Variable) -> Variable:
    is_additive = layer.op_type == "AdditiveAttention"
    scale = layer.weight("scale") if layer.take("use_scale", is_additive) else 1
    if layer.take("score_mode", "dot") == "dot" and not is_additive:
        return products.matmul(query, key, transpose_b=True) * scale
    sums = query[..., None, :] + key[..., None, :, :]
    if is_additive:
        return (scale * special.tanh(sums)).sum(-1)
    return layer.weight("concat_score_weight") * special.tanh(scale * sums).sum(-1)


@converts("Attention", "AdditiveAttention")
def _attention(layer: KerasLayer) -> Any:
    query, value, key = layer.input(0), layer.input(1), layer.input(-1)
    query_mask, value_mask = [*layer.masks, None][:2]
    is_causal = layer.take("causal", False) | layer.argument(None, "use_causal_mask", False)
    causal = _distances(query, value) >= 0 if is_causal else None
    mask = _all_of([None if value_mask is None else value_mask[..., None, :], causal])
    weights = masked_softmax(layer, _scores(layer, query, key), -1, mask, layer.version >= (3, 16))
    weights = noise.dropout(weights, layer.take("dropout", 0), training=layer.training)
    result = weights @ value
    if query_mask is not None:
        result = logic.where(query_mask[..., None], result, 0)
    layer.output_mask = query_mask
    return _with_scores(layer, result, weights)


def _projection(layer: KerasLayer, name: str, x: Variable, heads: int, width: int) -> Variable:
    """(..., features) to (..., heads, width)."""
    kernel = layer.weight(f"{name}/kernel", (fixed_size(x, -1), heads, width))
    y = (x @ kernel.reshape([-1, heads * width])).reshape([*extents(x)[:-1], heads, width])
    bias = layer.weight_if("use_bias", f"{name}/bias", (heads, width))
    return y if bias is None else y + bias


def _output_projection(layer: KerasLayer, x: Variable) -> Variable:
    layer.ignore("output_shape")  # the kernel's shape gives it
    *outer, heads, width = extents(x)
    kernel = layer.weight("attention_output/kernel")
    y = x.reshape([*outer, heads * width]) @ kernel.reshape([heads * width, -1])
    y = y.reshape([*outer, *extents(kernel)[2:]]) if kernel.ndim != 3 else y
    bias = layer.weight_if("use_bias", "attention_output/bias", None)
    return y if bias is None else y + bias


def _uses_masks(layer: KerasLayer) -> bool:
    """Before Keras 2.10, multi-head attention takes only the mask that its call gives."""
    return layer.version >= (2, 10)


def _attention_mask(layer: KerasLayer, *sequences: Variable) -> Variable | None:
    """(batch, queries, values), or whatever broadcastable shape the call gives."""
    masks = [layer.argument(None, "attention_mask", None)]
    for name, x in zip(("query", "value", "key"), sequences, strict=True):
        given = layer.argument(None, f"{name}_mask", None)
        implied = layer.mask_of(x) if _uses_masks(layer) else None
        if (mask := implied if given is None else given) is not None:
            masks.append(mask[..., None] if name == "query" else mask[..., None, :])
    if layer.argument(None, "use_causal_mask", False):
        masks.append(_distances(*sequences[:2]) >= 0)
    if (window := layer.take("sliding_window", None)) is not None:
        masks.append(abs(_distances(*sequences[:2])) < window)
    return _all_of(masks)


@converts("MultiHeadAttention", "GroupedQueryAttention")
def _multi_head_attention(layer: KerasLayer) -> Any:
    layer.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
    if len(layer.args) > 3:
        raise UnsupportedError("only the query, value and key may be given by position")
    query, value = layer.argument(0, "query"), layer.argument(1, "value")
    key = value if (given := layer.argument(2, "key", None)) is None else given
    mask = _attention_mask(layer, query, value, key)
    layer.output_mask = layer.mask_of(query) if _uses_masks(layer) else None
    if layer.op_type == "MultiHeadAttention":
        heads = groups = layer.take("num_heads")
        key_width = layer.take("key_dim")
        value_width = layer.take("value_dim", None) or key_width
    else:
        heads, groups = layer.take("num_query_heads"), layer.take("num_key_value_heads")
        key_width = value_width = layer.take("head_dim")
    queries = _projection(layer, "query", query, heads, key_width)
    keys = _projection(layer, "key", key, groups, key_width)
    has_gate = layer.take("use_gate", False)
    gate = _projection(layer, "gate", query, heads, value_width) if has_gate else None
    values = _projection(layer, "value", value, groups, value_width)
    if groups != heads:
        keys, values = (searching.repeat(x, heads // groups, -2) for x in (keys, values))
    result, weights = _attend(layer, queries / math.sqrt(key_width), keys, values, mask)
    result = result if gate is None else result * activations.sigmoid(gate)
    return _with_scores(layer, _output_projection(layer, result), weights)


def _attend(
    layer: KerasLayer, queries: Variable, keys: Variable, values: Variable, mask: Variable | None
) -> tuple[Variable, Variable]:
    """The attended values, laid out as the queries, and the weights."""
    rank = rank_of(queries)
    given = layer.take("attention_axes", None)
    given = range(1, rank - 2) if given is None else [given] if isinstance(given, int) else given
    axes = [axis if axis >= 0 else rank - 1 + axis for axis in given]
    outer = [axis for axis in range(rank - 1) if axis not in axes]
    order = [*outer, *axes, rank - 1]

    def as_matrices(x: Variable) -> Variable:
        """The axes of attention become one, after the other axes and the heads."""
        shape = [*extents(x, outer), math.prod(extents(x, axes)), extent(x, -1)]
        return x.transpose(order).reshape(shape) if len(axes) > 1 else x.transpose(order)

    scores = flat = products.matmul(as_matrices(queries), as_matrices(keys), transpose_b=True)
    if len(axes) > 1:
        scores = flat.reshape([*extents(queries, outer + axes), *extents(keys, axes)])
    while mask is not None and 2 * len(axes) < rank_of(mask) < rank_of(scores):
        mask = shapes.expand_dims(mask, -2 * len(axes) - 1)
    rate = layer.take("dropout", 0)
    # Keras takes a fused kernel where it can, which gives a masked query equal weights.
    has_scores = layer.argument(None, "return_attention_scores", False)
    is_fused = layer.version >= (3, 7) and rank == 4 and not (rate or has_scores)
    zeroes = softmax_zeroes_masked(layer) and not is_fused
    weights = masked_softmax(layer, scores, range(-len(axes), 0), mask, zeroes, is_fused)
    dropped = noise.dropout(weights, rate, training=layer.training)
    if len(axes) == 1:
        result = dropped @ as_matrices(values)
    else:
        result = dropped.reshape(extents(flat)) @ as_matrices(values)
        result = result.reshape([*extents(queries, outer + axes), extent(values, -1)])
    return result.transpose([order.index(axis) for axis in range(rank)]), weights
