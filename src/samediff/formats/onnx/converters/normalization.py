"""Normalisation and dropout."""

from __future__ import annotations

import functools
from typing import Any

from samediff.core.dtypes import BOOL, FLOAT32, working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.operands import axes_from, widened
from samediff.formats.onnx.converters.sources import seed_of
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, layers
from samediff.ops.cnn import pooling
from samediff.ops.dropout import dropout


@converts("LayerNormalization")
def _layer_normalization(node: OnnxNode) -> Converted:
    # The statistics are taken in float32 or better, whichever type this asks for.
    node.take("stash_type", None)
    x = node.input(0)
    axes, epsilon = axes_from(node.take("axis", -1), x), node.take("epsilon", 1e-5)
    result = layers.layer_norm(x, node.input(1), node.optional(2), axes, epsilon=epsilon)
    if not any(node.output_names[1:]):
        return result
    single = in_dtype(x, FLOAT32)
    variance = single.var(axes, keepdims=True)
    return result, single.mean(axes, keepdims=True), arithmetic.rsqrt(variance + epsilon)


# The second is onnxruntime's, although it is in the default domain. Only it gives a statistic.
@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(node: OnnxNode) -> Converted:
    node.take("stash_type", None)
    x, gain = node.input(0), node.input(1)
    axes, epsilon = axes_from(node.take("axis", -1), x), node.take("epsilon", 1e-5)
    result = in_dtype(layers.rms_norm(x, gain, axes, epsilon=epsilon), gain.dtype)
    if node.op_type == "RMSNormalization" or not any(node.output_names[1:]):
        return result
    single = in_dtype(x, FLOAT32)
    return result, arithmetic.rsqrt((single * single).mean(axes, keepdims=True) + epsilon)


@converts("BatchNormalization")
def _batch_normalization(node: OnnxNode) -> Converted:
    x, gain, bias, mean, variance = map(node.input, range(5))
    epsilon, momentum = node.take("epsilon", 1e-5), node.take("momentum", 0.9)
    channels = 1 if node.take("spatial", 1) else axes_from(1, x)

    def normalized(mean: Variable, variance: Variable) -> Variable:
        result = layers.batch_norm(x, mean, variance, gain, bias, channels, epsilon=epsilon)
        return in_dtype(result, x.dtype)

    def moved(running: Variable, batch: Variable) -> Variable:
        return in_dtype(widened(running) * momentum + batch * (1 - momentum), running.dtype)

    if not node.take("training_mode", 0):
        if any(node.output_names[1:]):
            raise UnsupportedError("statistics are given only with training_mode, from opset 14")
        return normalized(mean, variance)
    wide, others = widened(x), [0, *range(2, rank_of(x))]
    centre, spread = wide.mean(others), wide.var(others)
    return normalized(centre, spread), moved(mean, centre), moved(variance, spread)


@converts("InstanceNormalization")
def _instance_normalization(node: OnnxNode) -> Variable:
    x = node.input(0)
    spatial = list(range(2, rank_of(x)))
    gain, bias = (node.input(i)[(..., *[None] * len(spatial))] for i in (1, 2))
    return layers.layer_norm(x, gain, bias, spatial, epsilon=node.take("epsilon", 1e-5))


@converts("LpNormalization")
def _lp_normalization(node: OnnxNode) -> Variable:
    x, order = node.input(0), node.take("p", 2)
    if order not in (1, 2):
        raise FormatError(f"p must be 1 or 2, got {order}")
    wide = widened(x)
    norm = get_op(onnx=f"ReduceL{order}")(wide, node.take("axis", -1), keepdims=True)
    return in_dtype(arithmetic.divide_no_nan(wide, norm), x.dtype)


@converts("LRN")
def _lrn(node: OnnxNode) -> Variable:
    size = node.take("size")
    if size < 1:
        raise FormatError(f"the size must be positive, got {size}")
    return pooling.local_response_normalization(
        node.input(0),
        ((size - 1) // 2, size // 2),
        bias=node.take("bias", 1.0),
        alpha=node.take("alpha", 1e-4) / size,
        beta=node.take("beta", 0.75),
    )


@converts("Dropout")
def _dropout(node: OnnxNode) -> Converted:
    x, rate, training = node.input(0), node.moved("ratio", 1, 12, 0.5), node.optional(2)
    wants_mask = any(node.output_names[1:])
    if training is None:
        node.take("seed", None)
        mask_type = BOOL if node.opset >= 10 else x.dtype
        return (x, creation.ones_like(x, mask_type)) if wants_mask else x
    drop: Any = functools.partial(dropout, rate=rate, training=training, seed=seed_of(node))
    if not wants_mask:
        return drop(x)
    factors = drop(creation.ones_like(x, working_type(x.dtype)))
    return in_dtype(x * factors, x.dtype), factors != 0
