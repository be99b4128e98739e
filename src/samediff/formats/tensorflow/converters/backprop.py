"""The ops that TensorFlow's gradients are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.formats.backward import linear_transpose, vjp
from samediff.formats.operands import in_dtype, iota, length_of
from samediff.formats.tensorflow.converters.operands import channel_axis, conjugated, elements
from samediff.formats.tensorflow.converters.resizing import resize
from samediff.formats.tensorflow.converters.slicing import strided_slice
from samediff.formats.tensorflow.converters.windows import convolve, pool
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import activations, creation, layers, logic, ordering, shapes
from samediff.ops.activations import SELU_ALPHA, SELU_SCALE
from samediff.ops.einsum import einsum

# The derivative of each function, in terms of its result.
_DERIVATIVES: dict[str, Callable[[Any], Any]] = {
    "InvGrad": lambda y: -(y * y),
    "ReciprocalGrad": lambda y: -(y * y),
    "RsqrtGrad": lambda y: -0.5 * y * y * y,
    "SigmoidGrad": lambda y: y * (1 - y),
    "SqrtGrad": lambda y: 0.5 / y,
    "TanhGrad": lambda y: 1 - y * y,
}
# These take the gradient first. ELU and SELU are given their result, and the others their input.
_ACTIVATION_GRADIENTS: dict[str, Callable[[Any, Any], Any]] = {
    "EluGrad": lambda grad, y: logic.where(y < 0, grad * (y + 1), grad),
    "Relu6Grad": lambda grad, x: logic.where((x > 0) & (x < 6), grad, 0),
    "ReluGrad": lambda grad, x: logic.where(x > 0, grad, 0),
    "SeluGrad": lambda grad, y: grad * logic.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "SoftplusGrad": lambda grad, x: grad * activations.sigmoid(x),
    "SoftsignGrad": lambda grad, x: grad * activations.softsign_derivative(x),
}


@converts(*_DERIVATIVES)
def _elementwise_gradient(node: TensorFlowNode) -> Converted:
    return node.input(1) * _DERIVATIVES[node.op_type](conjugated(node.input(0)))


@converts(*_ACTIVATION_GRADIENTS)
def _of_activation(node: TensorFlowNode) -> Converted:
    return _ACTIVATION_GRADIENTS[node.op_type](node.input(0), node.input(1))


@converts("LeakyReluGrad")
def _of_leaky_relu(node: TensorFlowNode) -> Variable:
    return node.input(0) * activations.leaky_relu_derivative(node.input(1), node.take("alpha", 0.2))


@converts("BiasAddGrad")
def _of_bias(node: TensorFlowNode) -> Variable:
    grad, axis = node.input(0), channel_axis(node)
    channels_last = einsum("bc...->...bc", grad) if axis == 1 else grad
    return channels_last.reshape(-1, length_of(grad, axis)).sum(0)


@converts("BroadcastGradientArgs")
def _broadcast_axes(node: TensorFlowNode) -> Converted:
    """For each shape, the axes along which it may have been broadcast."""
    first, second, dtype = node.input(0), node.input(1), node.input(0).dtype
    ones = creation.ones_like(shapes.broadcast_dynamic_shape(first, second))
    padded = [shapes.broadcast_dynamic_shape(shape, ones) for shape in (first, second)]
    differ = (padded[0] != padded[1]).any() | (shapes.size_of(first) != shapes.size_of(second))
    return tuple(in_dtype(ordering.nonzero((x == 1) & differ)[0], dtype) for x in padded)


@converts("ConcatOffset")
def _concat_offsets(node: TensorFlowNode) -> Converted:
    node.ignore("shape_type")
    table = shapes.stack(node.inputs[1:])
    rank = length_of(table, 1)
    starts = table.cumsum(0, exclusive=True, dtype=table.dtype)
    offsets = logic.where(iota(node, rank) == node.input(0) % rank, starts, 0)
    return shapes.unstack(offsets, 0, len(node.inputs) - 1)


@converts("StridedSliceGrad")
def _of_slice(node: TensorFlowNode) -> Converted:
    return linear_transpose(functools.partial(strided_slice, node), node.input(4), node.input(0))


@converts("DepthwiseConv2dNativeBackpropInput")
def _of_depthwise_input(node: TensorFlowNode) -> Converted:
    forward = functools.partial(convolve, node, weights=node.input(1))
    return linear_transpose(forward, node.input(2), node.input(0))


@converts("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def _of_filter(node: TensorFlowNode) -> Converted:
    forward = functools.partial(convolve, node, node.input(0))
    return linear_transpose(forward, node.input(2), node.input(1))


@converts("AvgPoolGrad", "AvgPool3DGrad")
def _of_average_pool(node: TensorFlowNode) -> Converted:
    return linear_transpose(functools.partial(pool, node), node.input(1), node.input(0))


@converts("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def _of_max_pool(node: TensorFlowNode) -> Converted:
    return vjp(functools.partial(pool, node), node.input(2), node.input(0))


@converts("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def _of_resize(node: TensorFlowNode) -> Converted:
    grad, original = node.input(0), node.input(1)
    forward = functools.partial(resize, node, size=[length_of(grad, 1), length_of(grad, 2)])
    if "Nearest" not in node.op_type:
        return vjp(forward, grad, original)
    shape = [length_of(grad, 0), *elements(original, 2), length_of(grad, 3)]
    return linear_transpose(forward, grad, shape)


@converts("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def _of_batch_norm(node: TensorFlowNode) -> Converted:
    node.ignore("U")
    grad, x, scale, mean, variance = map(node.input, range(5))
    options = {"axis": channel_axis(node), "epsilon": node.take("epsilon", 1e-4)}
    running = () if node.take("is_training", True) else (mean, variance)

    def forward(*inputs: Variable) -> Any:
        return layers.fused_batch_norm(*inputs, *running, training=not running, **options)[0]

    unused = np.zeros(0, scale.dtype)
    return *vjp(forward, grad, x, scale, creation.zeros_like(scale)), unused, unused
