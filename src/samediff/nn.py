"""Activations and layers."""

from samediff.graph_api import hints as _hints
from samediff.ops.activations import (
    crelu,
    elu,
    gelu,
    hard_sigmoid,
    hard_tanh,
    hard_tanh_derivative,
    leaky_relu,
    leaky_relu_derivative,
    log_sigmoid,
    log_softmax,
    precise_gelu,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    sigmoid_derivative,
    softmax,
    softmax_derivative,
    softplus,
    softsign,
    softsign_derivative,
    swish,
)
from samediff.ops.attention import (
    causal_attention,
    dot_product_attention,
    multi_head_dot_product_attention,
    rotary_embedding,
)
from samediff.ops.dropout import dropout, in_train_phase
from samediff.ops.layers import (
    batch_norm,
    bias_add,
    fused_batch_norm,
    layer_norm,
    linear,
    relu_layer,
    rms_norm,
)
from samediff.ops.padding import pad
from samediff.ops.quantization import fake_quant_with_min_max_vars_per_channel
from samediff.ops.quantized import (
    dequantize_blocks,
    dequantize_linear,
    dequantize_n_bits,
    dynamic_quantize_linear,
    quantize_linear,
)
from samediff.ops.special import tanh

__all__ = [
    "batch_norm",
    "bias_add",
    "causal_attention",
    "crelu",
    "dequantize_blocks",
    "dequantize_linear",
    "dequantize_n_bits",
    "dot_product_attention",
    "dropout",
    "dynamic_quantize_linear",
    "elu",
    "fake_quant_with_min_max_vars_per_channel",
    "fused_batch_norm",
    "gelu",
    "hard_sigmoid",
    "hard_tanh",
    "hard_tanh_derivative",
    "in_train_phase",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_derivative",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "multi_head_dot_product_attention",
    "pad",
    "precise_gelu",
    "prelu",
    "quantize_linear",
    "relu",
    "relu6",
    "relu_layer",
    "rms_norm",
    "rotary_embedding",
    "selu",
    "sigmoid",
    "sigmoid_derivative",
    "softmax",
    "softmax_derivative",
    "softplus",
    "softsign",
    "softsign_derivative",
    "swish",
    "tanh",
]

_hints.add_to_namespace(__name__)
