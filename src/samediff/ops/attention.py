"""Attention, on shapes (..., length, features).

Args:
    queries: A tensor of shape (..., query length, features).
    keys: A tensor of shape (..., key length, features).
    values: A tensor of shape (..., key length, value features).
    mask: Non-zero where a query may attend to a key. It broadcasts to (..., query length, key
        length). A query that may attend to no key gives zeros.
    scaled: Whether to divide the scores by the square root of the size of a query vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.activations import softmax
from samediff.ops.products import matmul
from samediff.primitives import Value
from samediff.shapes import guards, sizes


def _check_sequences(*sequences: Value) -> None:
    if any(x.ndim < 2 for x in sequences):
        raise ShapeError("queries, keys and values must have shapes (..., length, features)")


@op("dot_product_attention")
def dot_product_attention(
    queries: Value, keys: Value, values: Value, mask: Value | None = None, *, scaled: bool = True
) -> Value:
    """softmax(queries @ keys.T / sqrt(features)) @ values.

    Returns:
        A tensor of shape (..., query length, value features).

    Examples:
        >>> queries, keys, values = np.ones((1, 4)), np.ones((2, 4)), np.array([[1.0], [3.0]])
        >>> samediff.nn.dot_product_attention(queries, keys, values)
        array([[2.]])
    """
    _check_sequences(queries, keys, values)
    queries, keys, values = promote_to_float(queries, keys, values)
    scores = matmul(widen(queries), widen(keys), transpose_b=True)
    if scaled:
        features = p.cast(p.from_sizes(queries.shape[-1]), FLOAT64)
        scores = scores * p.cast(1 / p.sqrt(features), scores.dtype)
    if mask is None:
        return p.cast(matmul(softmax(scores), widen(values)), values.dtype)
    visible = p.cast(mask, BOOL)
    sees_any = p.reduce("max", visible, range(visible.ndim)[-1:])
    hidden = p.select(sees_any, p.constant(-math.inf, scores.dtype), 0)
    attended = matmul(softmax(p.select(visible, scores, hidden)), widen(values))
    return p.cast(p.select(sees_any, attended, 0), values.dtype)


@op("multi_head_dot_product_attention")
def multi_head_dot_product_attention(
    queries: Value,
    keys: Value,
    values: Value,
    wq: Value,
    wk: Value,
    wv: Value,
    wo: Value,
    mask: Value | None = None,
    *,
    scaled: bool = True,
) -> Value:
    """The sum over heads h of attention(queries @ wq[h], keys @ wk[h], values @ wv[h]) @ wo[h].

    Each head is a `dot_product_attention`, and all heads have the same mask.

    Args:
        wq: The query projections, of shape (heads, features, head size).
        wk: The key projections, of shape (heads, features, head size).
        wv: The value projections, of shape (heads, value features, head size).
        wo: The output projections, of shape (heads, head size, outputs).

    Returns:
        A tensor of shape (..., query length, outputs).
    """
    _check_sequences(queries, keys, values)
    if any(
        w.ndim != 3 or not guards.same_shape(w.shape[:1], wq.shape[:1]) for w in (wq, wk, wv, wo)
    ):
        raise ShapeError("wq, wk, wv and wo must have shapes (heads, inputs, outputs)")
    return in_heads(dot_product_attention, (queries, keys, values, wq, wk, wv, wo), mask, scaled)


def in_heads(
    attend: Callable[..., Value], tensors: Sequence[Value], mask: Value | None, scaled: bool
) -> Value:
    """Multi-head attention of the queries, keys, values and four projections."""
    inputs = promote_to_float(*tensors)
    queries, keys, values, wq, wk, wv, wo = map(widen, inputs)
    if mask is not None and mask.ndim > 2:
        mask = p.reshape(mask, (*mask.shape[:-2], 1, *mask.shape[-2:]))
    attended = attend(
        _projected(queries, wq), _projected(keys, wk), _projected(values, wv), mask, scaled=scaled
    )
    *batch, heads, length, size = attended.shape
    joined = p.reshape(_swap_heads(attended), (*batch, length, heads * size))
    result = matmul(joined, p.reshape(wo, (wo.shape[0] * wo.shape[1], wo.shape[2])))
    return p.cast(result, inputs[0].dtype)


def _projected(x: Value, weights: Value) -> Value:
    """(..., heads, length, head size), from one matrix product for all the heads."""
    heads, features, size = weights.shape
    product = matmul(x, p.reshape(_swap_heads(weights), (features, heads * size)))
    return _swap_heads(p.reshape(product, (*x.shape[:-1], heads, size)))


def _swap_heads(x: Value) -> Value:
    return p.transpose(x, (*range(x.ndim - 3), x.ndim - 2, x.ndim - 3, x.ndim - 1))


@op("rotary_embedding")
def rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """Rotate pairs of features by angles that depend on their position (RoPE).

    Args:
        x: Queries or keys, with the features of one head along the last axis.
        cos: The cosines of n angles, along the last axis. The other axes broadcast to those of x.
            Features from 2 * n on stay as they are.
        sin: Their sines.
        interleaved: Whether feature 2 * i pairs with 2 * i + 1, rather than i with i + n.

    Returns:
        A tensor in the shape of x.
    """
    x, cos, sin = promote_to_float(x, cos, sin)
    if not (x.ndim and cos.ndim and guards.at_most(2 * cos.shape[-1], x.shape[-1], assume=True)):
        raise ShapeError("x must have at least two features for each angle")
    (*leading, features), count, last = x.shape, cos.shape[-1], x.ndim - 1
    turned, rest = p.split(x, last, [2 * count, features - 2 * count])
    # Each pair lies along an axis of its own, so that a flip of that axis gives the partners.
    axis, pairs = (last + 1, (count, 2)) if interleaved else (last, (2, count))
    paired = p.reshape(widen(turned), (*leading, *pairs))
    unpaired = [1 if i == axis else size for i, size in enumerate(paired.shape)]
    cos, sin = (
        p.reshape(p.broadcast_to(widen(t), (*leading, count)), unpaired) for t in (cos, sin)
    )
    signs = p.cast(p.positions_along(2, axis, paired.ndim) * 2 - 1, paired.dtype)
    rotated = paired * cos + p.narrow(paired, axis, 1, 2, -1) * (sin * signs)
    result = p.cast(p.reshape(rotated, turned.shape), x.dtype)
    return result if rest.shape[-1] == 0 else p.concat([result, rest], last)


@op("causal_attention")
def causal_attention(
    queries: Value,
    keys: Value,
    values: Value,
    *,
    scale: float | None = None,
    window: int | None = None,
    cap: float | None = None,
) -> Value:
    """A decoder's attention, in which each query sees the keys up to its own position.

    The queries are at the last positions of the keys, so the keys may start with a KV cache.

    Args:
        queries: A tensor of shape (..., heads, query length, features).
        keys: A tensor of shape (..., groups, key length, features). Adjacent heads share a group.
        values: A tensor of shape (..., groups, key length, value features).
        scale: The factor on the scores; by default 1 / sqrt(features).
        window: How many keys a query sees, its own included; by default all.
        cap: If given, a score s becomes cap * tanh(s / cap).

    Returns:
        A tensor of shape (..., heads, query length, value features).
    """
    if min(queries.ndim, keys.ndim, values.ndim) < 3:
        raise ShapeError("queries, keys and values must have shapes (..., heads, length, features)")
    if window is not None and (type(window) is not int or window < 1):
        raise ArgumentError(f"the window must be a positive integer, got {window!r}")
    queries, keys, values = promote_to_float(queries, keys, values)
    (*batch, heads, length, features), (groups, seen) = queries.shape, keys.shape[-3:-1]
    each = heads // sizes.maximum(groups, 1)
    if not (
        guards.equal(each * groups, heads, assume=True)
        and guards.at_most(length, seen, assume=True)
    ):
        raise ShapeError("the heads must fill whole groups, and there must be a key for each query")
    # The heads of a group are rows of one product with its keys, position by position.
    by_position = _swap_heads(p.reshape(widen(queries), (*batch, groups, each, length, features)))
    rows = p.reshape(by_position, (*batch, groups, length * each, features))
    scores = matmul(rows, widen(keys), transpose_b=True)
    factor = (
        1 / p.sqrt(p.cast(p.from_sizes(features), FLOAT64))
        if scale is None
        else p.constant(scale, FLOAT64)
    )
    if cap:
        scores = p.tanh(scores * p.cast(factor / cap, scores.dtype)) * cap
    else:
        scores = scores * p.cast(factor, scores.dtype)
    own = p.broadcast_to(p.positions_along(length, 0, 2), (length, each))
    positions = p.reshape(own, (length * each, 1)) + p.from_sizes(seen - length)
    visible = p.iota(seen) <= positions
    if window is not None:
        visible = visible & (p.iota(seen) > positions - window)
    attended = matmul(softmax(p.select(visible, scores, -math.inf)), widen(values))
    size = attended.shape[-1]
    by_head = _swap_heads(p.reshape(attended, (*batch, groups, length, each, size)))
    return p.cast(p.reshape(by_head, (*batch, heads, length, size)), values.dtype)
