"""Capsule layers (Sabour et al., 2017), on tensors of shape (batch, capsules, dimensions)."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dl4j.converters.convolutions import windows_of
from samediff.formats.dl4j.layer import CONVERTERS, Dl4jLayer, converts
from samediff.formats.layers.activations import general_relu
from samediff.formats.layers.axes import extent
from samediff.graph_api.variable import Variable
from samediff.ops import activations, creation, norms
from samediff.ops.einsum import einsum

# Each one adds nodes to the graph. Three are usual.
_MOST_ROUTINGS = 32

CONVERTERS.update(CapsuleStrengthLayer=lambda layer: norms.norm2(layer.input(0), 2))


def _squashed(x: Variable) -> Variable:
    square = (x * x).sum(-1, keepdims=True)
    return x * square / ((square + 1) * (square + 1e-5) ** 0.5)


@converts("PrimaryCapsules")
def _primary_capsules(layer: Dl4jLayer) -> Variable:
    windows, dimensions = windows_of(layer, 2), layer.take("capsuleDimensions")
    outputs, leak = dimensions * layer.take("channels"), layer.take("leak", 0.0)
    kernel = layer.weight("weight", [*windows.size, layer.take("inputChannels"), outputs])
    y = windows.convolve(layer.input(0), kernel, layer.bias(outputs, "bias"))
    y = general_relu(y, leak) if layer.take("useRelu", False) else y
    layer.output_mask = None
    return _squashed(y.reshape([extent(y, 0), layer.take("capsules"), dimensions]))


@converts("CapsuleLayer")
def _capsules(layer: Dl4jLayer) -> Variable:
    inputs, input_size = layer.take("inputCapsules"), layer.take("inputCapsuleDimensions")
    count, size, routings = map(layer.take, ("capsules", "capsuleDimensions", "routings"))
    weights = layer.weight("weight", [1, inputs, count * size, input_size, 1])
    bias: Any = 0
    if layer.take("hasBias", False):
        bias = layer.weight("bias", [1, 1, count, size, 1]).reshape([count, size])
    weights = weights.reshape([inputs, count, size, input_size])
    votes = einsum("nik,ijdk->nijd", layer.input(0), weights)
    if not 1 <= routings <= _MOST_ROUTINGS:
        raise UnsupportedError(f"routings must be from 1 to {_MOST_ROUTINGS}, got {routings}")
    agreement = creation.zeros_like(votes[..., :1])
    for routing in range(routings, 0, -1):
        y = _squashed((activations.softmax(agreement, 2) * votes).sum(1) + bias)
        if routing > 1:
            agreement = agreement + (votes * y[:, None]).sum(-1, keepdims=True)
    layer.output_mask = None
    return y
