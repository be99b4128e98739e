"""Activations and layers."""

from samediff.ops.activations import gelu, log_softmax, relu, sigmoid, softmax, swish
from samediff.ops.layers import dot_product_attention, layer_norm, linear
from samediff.ops.special import tanh

__all__ = [
    "dot_product_attention",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "sigmoid",
    "softmax",
    "swish",
    "tanh",
]
