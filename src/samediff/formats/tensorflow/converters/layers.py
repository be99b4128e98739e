"""Biases, normalisation, losses, simulated quantisation and recurrent cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.formats.operands import in_dtype, length_of
from samediff.formats.tensorflow.converters.direct import converts_directly
from samediff.formats.tensorflow.converters.operands import channel_axis, with_gradient_of
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import activations, layers, logic, lookups, losses, shapes
from samediff.ops.cnn.pooling import local_response_normalization
from samediff.ops.quantization import fake_quant_with_min_max_vars_per_channel as fake_quant
from samediff.ops.recurrent.cells import gru_cell, lstm_cell
from samediff.ops.recurrent.layers import lstm_block

converts_directly("BiasAddV1 L2Loss")


@converts("BiasAdd")
def _bias_add(node: TensorFlowNode) -> Variable:
    return layers.bias_add(*node.inputs, axis=channel_axis(node))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(node: TensorFlowNode) -> Converted:
    node.ignore("U")
    x, scale, offset, mean, variance = map(node.input, range(5))
    axis, epsilon = channel_axis(node), node.take("epsilon", 1e-4)
    momentum = node.take("exponential_avg_factor", 1.0)
    if not node.take("is_training", True):
        result = layers.batch_norm(x, mean, variance, scale, offset, axis, epsilon=epsilon)
        statistics = [mean, variance] * 2
    else:
        result, *batch = layers.fused_batch_norm(x, scale, offset, axis=axis, epsilon=epsilon)
        pairs = zip((mean, variance), batch, strict=True)
        moved = batch if momentum == 1 else [old + (new - old) * momentum for old, new in pairs]
        # What is reserved for the gradient has the variance without Bessel's correction.
        bessel_inverse = in_dtype(1 - shapes.size_of(scale) / shapes.size_of(x), scale.dtype)
        statistics = [*moved, batch[0], batch[1] * bessel_inverse]
    reserved = [np.zeros((), scale.dtype)] if node.op_type.endswith("V3") else []
    return in_dtype(result, x.dtype), *statistics, *reserved


@converts("BatchNormWithGlobalNormalization")
def _global_batch_norm(node: TensorFlowNode) -> Variable:
    x, mean, variance, offset, scale = map(node.input, range(5))
    gain = scale if node.take("scale_after_normalization") else None
    return layers.batch_norm(x, mean, variance, gain, offset, epsilon=node.take("variance_epsilon"))


@converts("LRN")
def _lrn(node: TensorFlowNode) -> Variable:
    options = {k: node.take(k, v) for k, v in {"bias": 1.0, "alpha": 1.0, "beta": 0.5}.items()}
    radius = node.take("depth_radius", 5)
    return local_response_normalization(node.input(0), radius, axis=-1, **options)


@converts("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(node: TensorFlowNode) -> Converted:
    logits, labels = node.input(0), node.input(1)
    loss = (labels * -activations.log_softmax(logits)).sum(-1)
    return loss, activations.softmax(logits) - labels


@converts("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(node: TensorFlowNode) -> Converted:
    logits, labels = node.input(0), node.input(1)
    hot = lookups.one_hot(labels, length_of(logits, -1), dtype=logits.dtype)
    return losses.sparse_softmax_cross_entropy(logits, labels), activations.softmax(logits) - hot


@converts("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quant(node: TensorFlowNode) -> Variable:
    bounds = node.inputs[1:] or [node.take("min", -6.0), node.take("max", 6.0)]
    num_bits, narrow = node.take("num_bits", 8), node.take("narrow_range", False)
    x, is_per_tensor = node.input(0), node.op_type == "FakeQuantWithMinMaxVars"
    result = fake_quant(x, *bounds, num_bits=num_bits, narrow_range=narrow, divide=is_per_tensor)
    if not is_per_tensor or np.any(node.known(2)):
        return result
    # Bounds that are both still 0 give 0, but let the whole gradient through.
    is_unset = (node.input(1) == 0) & (node.input(2) == 0)
    return logic.where(is_unset, with_gradient_of(0, x), result)


@converts("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def _lstm(node: TensorFlowNode) -> Converted:
    *leading, weights, to_i, to_f, to_o, bias = map(node.input, range(8 + (node.op_type[0] == "B")))
    is_first_version = node.op_type != "BlockLSTMV2"
    if not is_first_version:
        weights, bias = map(_swap_middle_gates, (weights, bias))
    clip = node.take("cell_clip", 3.0 if is_first_version else 0.0)
    return (lstm_cell if node.op_type == "LSTMBlockCell" else lstm_block)(
        *leading,
        weights,
        bias,
        shapes.concat([to_i, to_f, to_o]) if node.take("use_peephole", False) else None,
        forget_bias=node.take("forget_bias", 1.0) if is_first_version else 0.0,
        cell_clip=clip if clip > 0 else None,
        return_gates=True,
    )


def _swap_middle_gates(x: Variable) -> Any:
    i, f, g, o = shapes.split(x, 4, -1)
    return shapes.concat([i, g, f, o], -1)


@converts("GRUBlockCell")
def _gru(node: TensorFlowNode) -> Converted:
    return gru_cell(*node.inputs, return_gates=True)
