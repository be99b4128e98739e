"""The attention operators of `com.microsoft`. Heads are held as (batch, heads, length, size)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.microsoft import add_optional, refuse_inputs
from samediff.formats.onnx.converters.microsoft_quantized import scaled_product
from samediff.formats.onnx.converters.operands import fixed_size, sizes_in
from samediff.formats.onnx.converters.softmax import safe_softmax
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype, iota, rank_of, with_last_size
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, indexing, logic, products, shapes
from samediff.ops.attention import rotary_embedding
from samediff.ops.padding import pad
from samediff.ops.shapes import size_at


def _head_count(node: OnnxNode, name: str = "num_heads") -> int:
    count: int = node.take(name)
    if count < 1:
        raise FormatError(f"{name} must be positive, got {count}")
    return count


def _refuse_flags(node: OnnxNode, *names: str) -> None:
    for name in names:
        if node.take(name, 0) > 0:
            raise UnsupportedError(f"{name} is not supported")


def _split_heads(x: Variable, heads: int | Variable) -> Variable:
    if rank_of(x) != 3:
        raise UnsupportedError(f"{x.name!r} must be (batch, length, width), got rank {x.ndim}")
    batch, length, width = sizes_in(x)
    return x.reshape([batch, length, heads, width // heads]).transpose(0, 2, 1, 3)


def _merge_heads(x: Variable) -> Variable:
    batch, heads, length, size = sizes_in(x)
    return x.transpose(0, 2, 1, 3).reshape([batch, length, heads * size])


def _scores(node: OnnxNode, queries: Variable, keys: Variable) -> Variable:
    # The filter value of a mask need not fit a half type.
    wide = FLOAT64 if queries.dtype == FLOAT64 else FLOAT32
    scale = node.take("scale", 0.0) or arithmetic.rsqrt(size_at(queries, -1).astype(wide))
    return products.matmul(in_dtype(queries, wide), in_dtype(keys, wide), transpose_b=True) * scale


def _weighted(scores: Variable, values: Variable, *, may_mask_rows: bool) -> Variable:
    """A query that sees no key gives zeros, as in the standard's Attention."""
    weights = safe_softmax(scores, -1) if may_mask_rows else activations.softmax(scores)
    return products.matmul(in_dtype(weights, values.dtype), values)


def _visible_keys(mask: Variable, batch: Variable, keys: Variable) -> Variable:
    """Bools that broadcast to (batch, heads, queries, keys)."""
    if mask.ndim == 1:
        # Where each row's keys end and then, in a mask of twice the length, where they start. In
        # one of 3 * batch + 2, offsets into packed batches follow instead.
        count = logic.where(size_at(mask, 0) == batch * 3 + 2, batch, size_at(mask, 0))
        bounds = shapes.reshape(mask[:count], [-1, batch, 1, 1, 1])
        ends = shapes.broadcast_to(bounds, [2, batch, 1, 1, 1])[0]
        return (keys < ends) & (keys >= bounds[1:].sum(0))
    if mask.ndim not in (2, 3):
        raise UnsupportedError("the mask must be known to have 1, 2 or 3 axes")
    return shapes.expand_dims(mask > 0, [1, 2] if mask.ndim == 2 else 1)


def _attend(
    node: OnnxNode, heads: list[Variable], past: Any, mask: Variable | None, bias: Variable | None
) -> tuple[Any, ...]:
    """The attention output, and all keys and values. `past` holds earlier ones, or is None."""
    queries, keys, values = heads
    if past is not None:
        keys, values = shapes.concat([past[0], keys], 2), shapes.concat([past[1], values], 2)
    scores = add_optional(_scores(node, queries, keys), bias)
    positions, mask_value = iota(keys, size_at(keys, 2)), node.take("mask_filter_value", -1e4)
    if mask is not None:
        visible = _visible_keys(mask, size_at(queries, 0), positions)
        wide = scores.dtype
        scores = scores + logic.where(visible, np.zeros((), wide), np.array(mask_value, wide))
    if node.take("unidirectional", 0):
        count, earlier = size_at(queries, 2), size_at(keys, 2) - size_at(heads[1], 2)
        query_positions = iota(keys, count)[:, None]
        # In onnxruntime the last query sees every key, even if there are more keys than queries.
        is_visible = (positions <= query_positions + earlier) | (query_positions == count - 1)
        scores = logic.where(is_visible, scores, -math.inf)
    attended = _weighted(scores, values, may_mask_rows=bias is not None or mask_value == -math.inf)
    return _merge_heads(attended), keys, values


@converts("com.microsoft.Attention", "com.microsoft.QAttention")
def _attention(node: OnnxNode) -> tuple[Any, ...]:
    _refuse_flags(node, "do_rotary", "past_present_share_buffer")
    node.take("rotary_embedding_dim", None)
    x, weights = node.input(0), node.input(1)
    if node.op_type == "QAttention":
        zeros = node.optional(6), node.optional(7)
        packed = scaled_product(x, weights, node.input(3), node.input(4), *zeros)
        mask, past, bias = node.optional(5), node.optional(8), None
    else:
        packed = products.matmul(x, weights)
        mask, past, bias = map(node.optional, (3, 4, 5))
    count, widths = _head_count(node), node.take("qkv_hidden_sizes", None)
    if widths and len(widths) != 3:
        raise FormatError("qkv_hidden_sizes must have three entries")
    cuts = [widths[0], widths[0] + widths[1]] if widths else 3
    parts = shapes.split(add_optional(packed, node.optional(2)), cuts, -1)
    heads = [_split_heads(part, count) for part in parts]
    result, *present = _attend(node, heads, past, mask, bias)
    return (result, shapes.stack(present)) if any(node.output_names[1:]) else (result,)


@converts("com.microsoft.MultiHeadAttention")
def _multi_head_attention(node: OnnxNode) -> tuple[Any, ...]:
    refuse_inputs(node, past_sequence_length=8, cache_indirection=9)
    if node.optional(2) is None or any(node.output_names[3:]):
        raise UnsupportedError("packed inputs, and the scores as an output, are not supported")
    count, parts = _head_count(node), [node.input(i) for i in range(3)]
    biases = [None] * 3
    if (bias := node.optional(3)) is not None:
        width = size_at(parts[0], 2)
        biases = shapes.split(bias, [width, width * 2])
    # Keys and values that are already split into heads come from a cache, and include their bias.
    heads = [
        x if i and x.ndim == 4 else _split_heads(add_optional(x, bias), count)
        for i, (x, bias) in enumerate(zip(parts, biases, strict=True))
    ]
    past = None if node.optional(6) is None else (node.input(6), node.input(7))
    return _attend(node, heads, past, node.optional(4), node.optional(5))


def _rotate(x: Variable, positions: Any, cos: Variable, sin: Variable, interleaved: int) -> Any:
    """Rotary embedding: rotate each head's leading pairs by `positions` (batch or 1, length)."""
    cos, sin = (indexing.gather(table, positions)[:, None] for table in (cos, sin))
    return rotary_embedding(x, cos, sin, interleaved=bool(interleaved))


@converts("com.microsoft.RotaryEmbedding")
def _rotary_embedding(node: OnnxNode) -> Converted:
    _refuse_flags(node, "is_packed_batching")
    if node.take("scale", 1.0) != 1:
        raise UnsupportedError("a scale is not supported")
    x, positions, cos, sin = map(node.input, range(4))
    count, width = node.take("num_heads", 0), node.take("rotary_embedding_dim", 0)
    if width:
        # onnxruntime would read wider tables as if their rows had this length.
        cos, sin = with_last_size(cos, width // 2), with_last_size(sin, width // 2)
        if fixed_size(cos, -1) != width // 2:
            raise UnsupportedError("the tables must have rotary_embedding_dim / 2 columns")
    is_flat = rank_of(x) == 3
    heads = _split_heads(x, count or size_at(x, 2) // (size_at(cos, 1) * 2)) if is_flat else x
    if rank_of(positions) < 2:
        # One number is the position of the first token.
        positions = (positions.reshape(()) + iota(x, size_at(heads, 2)))[None]
    result = _rotate(heads, positions, cos, sin, node.take("interleaved", 0))
    return _merge_heads(result) if is_flat else result


def _update_cache(past: Variable | None, new: Variable, starts: Any, total: Any) -> Any:
    """The updated KV cache: for each row, the past up to its start, the new entries, then zeros."""
    if past is None:
        return new
    past_length, count = size_at(past, 2), size_at(new, 2)
    places = iota(new, arithmetic.maximum(past_length, total))
    sources = logic.where(places < starts, places, places - starts + past_length)
    is_filled = sources < past_length + count
    by_position = shapes.concat([past, new], 2).transpose(0, 2, 1, 3)
    picked = by_position[iota(new, size_at(new, 0))[:, None], logic.where(is_filled, sources, 0)]
    return logic.where(is_filled[..., None, None], picked, 0).transpose(0, 2, 1, 3)


@converts("com.microsoft.GroupQueryAttention")
def _group_query_attention(node: OnnxNode) -> tuple[Any, ...]:
    _refuse_flags(node, "qk_output", "sliding_window_cache")
    refuse_inputs(
        node, k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15, query_seqlens=16
    )
    count, groups = _head_count(node), _head_count(node, "kv_num_heads")
    if count % groups:
        raise FormatError(f"{count} heads cannot be in {groups} groups")
    if node.optional(1) is None:
        packed = _split_heads(node.input(0), count + 2 * groups)
        queries, keys, values = shapes.split(packed, [count, count + groups], 1)
    else:
        queries = _split_heads(node.input(0), count)
        keys, values = _split_heads(node.input(1), groups), _split_heads(node.input(2), groups)
    batch, _, length, size = sizes_in(queries)
    ends = in_dtype(node.input(5), INT64).reshape(-1, 1) + 1
    total = in_dtype(node.input(6), INT64).reshape(())
    # A first prompt is padded on the right. Later, each row goes on from its own end.
    is_first = total == length
    starts = logic.where(is_first, 0, ends - length)
    query_positions = starts + iota(queries, length)
    interleaved = node.take("rotary_interleaved", 0)
    if node.take("do_rotary", 0):
        positions = query_positions
        if (given := node.optional(9)) is not None:
            # A first prompt counts on from the first of these, and ignores the others.
            positions = logic.where(is_first, given.flatten()[0] + query_positions, given)
        rotation = positions, node.input(7), node.input(8), interleaved
        queries, keys = _rotate(queries, *rotation), _rotate(keys, *rotation)
    keys = _update_cache(node.optional(3), keys, starts, total)
    values = _update_cache(node.optional(4), values, starts, total)
    # The heads of a group are rows of one product with its keys.
    rows, places = count // groups * length, size_at(keys, 2)
    scores = _scores(node, queries.reshape([batch, groups, rows, size]), keys)
    if cap := node.take("softcap", 0.0):
        scores = execute("tanh", scores / cap) * cap
    if (bias := node.optional(10)) is not None:
        # A cache may have room for more keys than the bias covers.
        bias = pad(bias, [(0, places - size_at(bias, -1))], axes=-1)
        by_head = scores.reshape([batch, count, length, places])
        scores = (by_head + bias).reshape([batch, groups, rows, places])
    row_positions = starts + iota(queries, rows) % arithmetic.maximum(length, 1)
    distances = row_positions[:, None, :, None] - iota(keys, places)
    is_visible = iota(keys, places) < ends[:, None, None]
    if node.take("causal", 1):
        is_visible = is_visible & (distances >= 0)
    if (window := node.take("local_window_size", -1)) >= 0:
        is_visible = is_visible & (distances < window)
    scores = logic.where(is_visible, scores, -math.inf)
    attended = _weighted(scores, values, may_mask_rows=True)
    if node.take("smooth_softmax", 0) > 0 or node.optional(11) is not None:
        # A sink is one more score for each head, whose value is 0. Smoothing is a sink of 0.
        sinks = 0 if node.optional(11) is None else node.input(11).reshape(count, 1, 1)
        total = execute("log_sum_exp", scores, -1, keepdims=True).reshape([batch, count, length, 1])
        share = in_dtype(activations.sigmoid(total - sinks), attended.dtype)
        attended = attended.reshape([batch, count, length, size]) * share
    return _merge_heads(attended.reshape([batch, count, length, size])), keys, values
