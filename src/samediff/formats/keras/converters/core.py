"""Dense layers, embeddings and masks."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOATS, INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.activations import activation
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import noise
from samediff.formats.layers.axes import extent, fixed_size
from samediff.graph_api.variable import Variable
from samediff.ops import einsum, indexing, layers, logic


def require_plain_weights(layer: KerasLayer) -> None:
    """Keras saves a LoRA's update merged into its weight, and freezes that weight."""
    layer.ignore("lora_alpha", "gptq_unpacked_column_size")
    if layer.take("quantization_config", None):
        raise UnsupportedError("it is quantised by Keras; save the model before that")
    if layer.take("lora_rank", None):
        layer.refuse_training("has Keras's LoRA, which its file holds merged")


@converts("Dense")
def _dense(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    require_plain_weights(layer)
    units = layer.take("units")
    kernel = layer.weight("kernel", (fixed_size(layer.x, -1), units))
    bias = layer.weight_if("use_bias", "bias", (units,))
    return activation(layer)(layers.linear(layer.x, kernel, bias))


@converts("EinsumDense")
def _einsum_dense(layer: KerasLayer) -> Variable:
    require_plain_weights(layer)
    layer.ignore("output_shape")  # the kernel's shape gives it
    y = einsum.einsum(layer.take("equation"), layer.x, layer.weight("kernel"))
    if layer.take("bias_axes", None) is not None:
        y = y + layer.weight("bias")
    return activation(layer)(y)


@converts("Embedding")
def _embedding(layer: KerasLayer) -> Variable:
    require_plain_weights(layer)
    layer.ignore("input_length", "sparse", "use_one_hot_matmul")
    ids = layer.input(0)
    table = layer.weight("embeddings", (layer.take("input_dim"), layer.take("output_dim")))
    layer.output_mask = ids != 0 if layer.take("mask_zero", False) else None
    if rate := layer.take("dropout", 0):
        # Keras 1 drops whole rows of the table.
        table = table * noise.dropout_factors(table, [extent(table, 0), 1], rate, layer.training)
    return indexing.gather(table, ids.astype(INT64) if ids.dtype in FLOATS else ids)


@converts("Masking")
def _masking(layer: KerasLayer) -> Variable:
    x = layer.input(0)
    layer.output_mask = (x != layer.take("mask_value", 0)).any(-1)
    return logic.where(layer.output_mask[..., None], x, 0)


@converts("Identity", "ActivityRegularization")
def _identity(layer: KerasLayer) -> Any:
    layer.ignore("l1", "l2")  # they are terms of the loss
    layer.output_mask = layer.masks
    return layer.inputs


@converts("AddLoss")
def _add_loss(layer: KerasLayer) -> Variable:
    layer.ignore("unconditional")
    layer.conversion.losses.append(layer.input(0))
    return layer.input(0)


@converts("LayerScale")
def _layer_scale(layer: KerasLayer) -> Variable:
    """A layer of keras.applications' ConvNeXt."""
    layer.ignore("init_values")
    return layer.x * layer.weight("gamma", (layer.take("projection_dim"),))


@converts("CustomScaleLayer")
def _scaled_sum(layer: KerasLayer) -> Variable:
    """A layer of keras.applications' InceptionResNetV2."""
    return layer.input(0) + layer.input(1) * layer.take("scale")
