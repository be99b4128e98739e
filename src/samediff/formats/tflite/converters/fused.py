"""What operators do around their main work: rounding float data, and an activation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from samediff.formats.tflite.node import LiteNode
from samediff.formats.tflite.quantisation import quantisation_of
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import activations
from samediff.ops.quantized import dequantize_linear, dynamic_quantize_linear

# By their numbers in a file.
_NAMES = "NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"
ACTIVATIONS: dict[str, Callable[[Variable], Variable]] = {
    "NONE": lambda x: x,
    "RELU": activations.relu,
    "RELU6": activations.relu6,
    "RELU_0_TO_1": lambda x: x.clip(0, 1),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "TANH": lambda x: execute("tanh", x),
}
_RANGES = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def activation_of(node: LiteNode) -> Callable[[Variable], Variable]:
    return ACTIVATIONS[node.take_one_of("activation", *_NAMES)]


def activated(node: LiteNode, x: Variable) -> Variable:
    """x after the node's activation, which is left out where rounding the result does its work."""
    name, quantisation = node.take_one_of("activation", *_NAMES), quantisation_of(node.result())
    if quantisation and name in _RANGES and quantisation.saturates_within(*_RANGES[name]):
        return x
    return ACTIVATIONS[name](x)


def rounded_to_bytes(x: Variable, axis: int | Sequence[int], *, asymmetric: bool) -> Variable:
    """Float data as a dynamic-range operator rounds it, with a range for each row or image."""
    codes, scale, zero = dynamic_quantize_linear(x, axis, symmetric=not asymmetric)
    rounded: Variable = dequantize_linear(codes, scale, zero)
    return rounded
