"""The building blocks of a transformer."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64
from samediff.core.errors import ShapeError
from samediff.ops.activations import softmax
from samediff.ops.arithmetic import add
from samediff.ops.products import matmul
from samediff.ops.promotion import promote_to_float, widen
from samediff.ops.reductions import average
from samediff.ops.registry import op
from samediff.ops.settings import Axes, read_axes
from samediff.primitives import Value


@op("xw_plus_b", "linear")
def linear(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """x @ weights + bias, with weights of shape (inputs, outputs)."""
    product = matmul(x, weights)
    return product if bias is None else add(product, bias)


@op("layer_norm", onnx="LayerNormalization")
def layer_norm(
    x: Value,
    gain: Value | None = None,
    bias: Value | None = None,
    axis: Axes = -1,
    *,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gain + bias. Gain and bias broadcast to x."""
    dtype = promote_to_float(*(each for each in (x, gain, bias) if each is not None))[0].dtype

    def fitted(value: Value) -> Value:
        return p.broadcast_to(widen(p.cast(value, dtype)), x.shape)

    axes, wide = read_axes(axis, x.ndim), fitted(x)
    centred = wide - average(wide, axes)
    result = centred * (1 / p.sqrt(average(centred * centred, axes) + epsilon))
    if gain is not None:
        result = result * fitted(gain)
    if bias is not None:
        result = result + fitted(bias)
    return p.cast(result, dtype)


@op("dot_product_attention")
def dot_product_attention(
    queries: Value, keys: Value, values: Value, mask: Value | None = None, *, scaled: bool = True
) -> Value:
    """softmax(queries @ keys.T / sqrt(features)) @ values, on shapes (..., length, features).

    The mask broadcasts to (..., queries, keys), and is non-zero where a query may see a key.
    A query that may see none gives zeros.
    """
    if min(queries.ndim, keys.ndim, values.ndim) < 2:
        raise ShapeError("queries, keys and values must have shapes (..., length, features)")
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
