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
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.activations import softmax
from samediff.ops.products import matmul
from samediff.primitives import Value
from samediff.shapes import guards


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
