"""Convolution and pooling."""

from __future__ import annotations

import dataclasses
import math

from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.activations import activation
from samediff.formats.keras.converters.core import require_plain_weights
from samediff.formats.keras.converters.reshaping import per_axis, rank_in_name
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import windows
from samediff.formats.layers.axes import extents, fixed_size, move_axis
from samediff.formats.layers.windows import Windows
from samediff.formats.operands import choice
from samediff.graph_api.variable import Variable
from samediff.ops import einsum, shapes


def _ranks(pattern: str, most: int = 3) -> list[str]:
    return [pattern.format(f"{rank}D") for rank in range(1, most + 1)]


def windows_of(layer: KerasLayer, rank: int) -> Windows:
    size = per_axis(layer, "kernel_size", rank)
    stride, dilation = (per_axis(layer, key, rank, 1) for key in ("strides", "dilation_rate"))
    mode = choice(layer, "padding", "valid", "same", "causal", "full")
    spans = [(taps - 1) * gap for taps, gap in zip(size, dilation, strict=True)]
    padding: str | windows.Margins = mode
    if mode == "full":
        padding = [(span, span) for span in spans]
    elif mode == "same" and layer.conversion.file.is_theano:
        padding = [(span - span // 2, span // 2) for span in spans]
    return Windows(size, stride, padding, dilation, layer.channels_first)


def _channels(layer: KerasLayer) -> int | None:
    return fixed_size(layer.x, 1 if layer.channels_first else -1)


@converts(*_ranks("Conv{}"))
def _convolution(layer: KerasLayer) -> Variable:
    require_plain_weights(layer)
    window, filters = windows_of(layer, rank_in_name(layer)), layer.take("filters")
    kernel = layer.weight("kernel", (*window.size, None, filters))
    bias = layer.weight_if("use_bias", "bias", (filters,))
    x, outer = layer.x, extents(layer.x)[: -len(window.size) - 1]
    if len(outer) > 1:
        # Keras 2 takes several batch axes.
        x = x.reshape([math.prod(outer), *extents(x)[len(outer) :]])
    y = window.convolve(x, kernel, bias, groups=layer.take("groups", 1))
    return activation(layer)(y.reshape([*outer, *extents(y)[1:]]) if len(outer) > 1 else y)


@converts(*_ranks("Conv{}Transpose"))
def _transposed_convolution(layer: KerasLayer) -> Variable:
    window, filters = windows_of(layer, rank := rank_in_name(layer)), layer.take("filters")
    layer.ignore("groups")  # Keras 2 saves it, and does not use it
    kernel = layer.weight("kernel", (*window.size, filters, _channels(layer)))
    bias = layer.weight_if("use_bias", "bias", (filters,))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(window.size, window.dilation, strict=True)]
    if layer.take("output_padding", None) is not None:
        extra = per_axis(layer, "output_padding", rank)
        if window.padding == "same":
            # As TensorFlow pads the convolution of which this is the gradient.
            befores = [max(n - n % 2 - e, 0) // 2 for n, e in zip(spans, extra, strict=True)]
            margins = [(b, n - n % 2 - b) for b, n in zip(befores, spans, strict=True)]
            window = dataclasses.replace(window, padding=margins)
    elif window.padding == "valid":
        extra = [max(stride - span, 0) for stride, span in zip(window.stride, spans, strict=True)]
    else:
        extra = [0] * rank
    y = window.convolve_transposed(layer.x, kernel, bias, output_padding=extra)
    return activation(layer)(y)


def _depthwise_kernel(layer: KerasLayer, window: Windows, name: str) -> Variable:
    layer.ignore("groups")
    return layer.weight(name, (*window.size, _channels(layer), layer.take("depth_multiplier", 1)))


@converts(*_ranks("DepthwiseConv{}", 2))
def _depthwise_convolution(layer: KerasLayer) -> Variable:
    window = windows_of(layer, rank_in_name(layer))
    name = "depthwise_kernel" if layer.version.major < 3 else "kernel"
    kernel = _depthwise_kernel(layer, window, name)
    bias = layer.weight_if("use_bias", "bias", None)
    return activation(layer)(window.convolve_depthwise(layer.x, kernel, bias))


@converts(*_ranks("SeparableConv{}", 2))
def _separable_convolution(layer: KerasLayer) -> Variable:
    window, filters = windows_of(layer, rank := rank_in_name(layer)), layer.take("filters")
    y = window.convolve_depthwise(layer.x, _depthwise_kernel(layer, window, "depthwise_kernel"))
    kernel = layer.weight("pointwise_kernel", (*[1] * rank, None, filters))
    bias = layer.weight_if("use_bias", "bias", (filters,))
    return activation(layer)(window.convolve_pointwise(y, kernel, bias))


@converts(*_ranks("LocallyConnected{}", 2))
def _locally_connected(layer: KerasLayer) -> Variable:
    window, filters = windows_of(layer, rank_in_name(layer)), layer.take("filters")
    if layer.take("implementation", 1) != 1 or window.padding != "valid":
        raise UnsupportedError("only implementation 1 is supported")
    patches = window.patches(layer.x)
    batch, *positions, taps, channels = extents(patches)
    patches = patches.swapaxes(-1, -2) if window.channels_first else patches
    rows = patches.reshape([batch, math.prod(positions), taps * channels])
    kernel = layer.weight("kernel", (*(rows.shape or ())[1:], filters))
    y = einsum.einsum("bpi,pio->bpo", rows, kernel).reshape([batch, *positions, filters])
    y = move_axis(y, -1, 1) if window.channels_first else y
    if (bias := layer.weight_if("use_bias", "bias", None)) is not None:
        # With channels first, Keras reshapes the bias where it should transpose it.
        y = y + bias.reshape(extents(y)[1:])
    return activation(layer)(y)


def _pooling_kind(layer: KerasLayer) -> windows.Pooling:
    return "max" if "Max" in layer.op_type else "average"


@converts(*_ranks("MaxPooling{}"), *_ranks("AveragePooling{}"))
def _pooling(layer: KerasLayer) -> Variable:
    size = per_axis(layer, "pool_size", rank := rank_in_name(layer))
    stride, mode = per_axis(layer, "strides", rank, size), choice(layer, "padding", "valid", "same")
    if mode == "same" and layer.conversion.file.is_theano:
        raise UnsupportedError("Theano's pooling with the padding 'same' is not supported")
    window = Windows(size, stride, mode, [1] * rank, layer.channels_first)
    return window.pool(layer.x, _pooling_kind(layer))


@converts(*_ranks("GlobalMaxPooling{}"), *_ranks("GlobalAveragePooling{}"))
def _global_pooling(layer: KerasLayer) -> Variable:
    axes = windows.spatial_axes(layer.x, layer.channels_first)
    mask = layer.mask if layer.op_type == "GlobalAveragePooling1D" else None
    mask = mask[:, None] if mask is not None and layer.channels_first else mask
    keepdims = layer.take("keepdims", False)
    return windows.global_pool(layer.x, _pooling_kind(layer), axes, mask, keepdims=keepdims)


@converts(*_ranks("AdaptiveMaxPooling{}"), *_ranks("AdaptiveAveragePooling{}"))
def _adaptive_pooling(layer: KerasLayer) -> Variable:
    x, counts = layer.x, per_axis(layer, "output_size", rank_in_name(layer))
    for axis, count in zip(windows.spatial_axes(x, layer.channels_first), counts, strict=True):
        if not 0 < count <= (size := fixed_size(x, axis) or 0):
            raise UnsupportedError(
                "the input must have a fixed size, and no less than the output's"
            )
        bins = [slice(k * size // count, -(-(k + 1) * size // count)) for k in range(count)]
        parts = [x[(*[slice(None)] * axis, each)] for each in bins]
        x = shapes.stack(
            [windows.global_pool(y, _pooling_kind(layer), [axis]) for y in parts], axis
        )
    return x
