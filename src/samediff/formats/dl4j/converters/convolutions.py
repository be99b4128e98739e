"""Convolutions of every kind, and locally connected layers."""

from __future__ import annotations

import dataclasses
import math

from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first, from_channels_last, to_channels_last
from samediff.formats.layers.axes import aligned, extent
from samediff.formats.layers.windows import Windows, zero_pad
from samediff.formats.operands import choice, in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.checks import checked
from samediff.ops.einsum import einsum

_SPATIAL_AXES = {"Convolution1DLayer": 1, "ConvolutionLayer": 2, "Convolution3D": 3}


def windows_of(layer: Dl4jLayer, count: int) -> Windows:
    """Take the windows of a layer with `count` spatial axes."""
    # `mode` is a field of Convolution3D that nothing reads.
    layer.ignore("convolutionType", "mode")
    mode = choice(layer, "convolutionMode", "Truncate", "Strict", "Same", "Causal")
    margins = [(each, each) for each in layer.integers("padding", count, 0)]
    return Windows(
        layer.integers("kernelSize", count),
        layer.integers("stride", count, 1),
        mode.lower() if mode in ("Same", "Causal") else margins,
        layer.integers("dilation", count, 1),
        channels_first(layer),
    )


def pass_mask(layer: Dl4jLayer, windows: Windows) -> None:
    """A window is padding if all its elements are."""
    mask, count = layer.mask, len(windows.size)
    if mask is None or mask.ndim == 1:
        return
    keeps_size = isinstance(windows.padding, str) and set(windows.stride) == {1}
    if not keeps_size:
        image = aligned(mask, 3).transpose(0, 2, 1) if count == 1 else mask
        pooled = dataclasses.replace(windows, channels_first=True).pool(
            in_dtype(image, layer.model.dtype), "max"
        )
        # A window that lies wholly in the layer's own padding gives -inf, and counts as data.
        layer.output_mask = (pooled[:, 0] if count == 1 else pooled) != 0


@converts(*_SPATIAL_AXES)
def _convolution(layer: Dl4jLayer) -> Variable:
    windows = windows_of(layer, _SPATIAL_AXES[layer.op_type])
    inputs, outputs, layout = layer.take("nin"), layer.take("nout"), "OIS"
    bias, shape = layer.bias(outputs), [outputs, inputs, *windows.size]
    if len(windows.size) == 1:
        kernel = layer.weight("W", [*shape, 1])
        if not layer.is_before_m1("rnnDataFormat"):
            shape, layout = shape[::-1], "SIO"
        kernel = kernel.reshape(shape)
    else:
        kernel = layer.weight("W", shape)
    pass_mask(layer, windows)
    return layer.activation()(windows.convolve(layer.dropped_input(), kernel, bias, layout=layout))


@converts("Deconvolution2D", "Deconvolution3D")
def _deconvolution(layer: Dl4jLayer) -> Variable:
    windows = windows_of(layer, 2 if layer.op_type == "Deconvolution2D" else 3)
    inputs, outputs = layer.take("nin"), layer.take("nout")
    shape, layout = [inputs, outputs, *windows.size], "IOS"
    if len(windows.size) == 3:
        shape, layout = [*windows.size, outputs, inputs], "SOI"
    bias, kernel = layer.bias(outputs), layer.weight("W", shape)
    y = windows.convolve_transposed(layer.dropped_input(), kernel, bias, layout=layout)
    if layer.mask is not None and layer.mask.ndim != 1:
        layer.output_mask = None
    return layer.activation()(y)


@converts("DepthwiseConvolution2D")
def _depthwise(layer: Dl4jLayer) -> Variable:
    windows, inputs = windows_of(layer, 2), layer.take("nin")
    multiplier = layer.take("depthMultiplier", 1)
    bias = layer.bias(layer.take("nout"))
    kernel = layer.weight("W", [*windows.size, inputs, multiplier])
    pass_mask(layer, windows)
    return layer.activation()(windows.convolve_depthwise(layer.dropped_input(), kernel, bias))


@converts("SeparableConvolution2D")
def _separable(layer: Dl4jLayer) -> Variable:
    windows, inputs, outputs = windows_of(layer, 2), layer.take("nin"), layer.take("nout")
    multiplier = layer.take("depthMultiplier", 1)
    bias = layer.bias(outputs)
    depthwise = layer.weight("W", [multiplier, inputs, *windows.size])
    pointwise = layer.weight("pW", [outputs, inputs * multiplier, 1, 1])
    pass_mask(layer, windows)
    y = windows.convolve_depthwise(layer.dropped_input(), depthwise, layout="OIS")
    return layer.activation()(windows.convolve_pointwise(y, pointwise, bias, layout="OIS"))


@converts("LocallyConnected1D", "LocallyConnected2D")
def _locally_connected(layer: Dl4jLayer) -> Variable:
    """Java ignores the dilation, except in the number of positions."""
    count = 1 if layer.op_type == "LocallyConnected1D" else 2
    layer.ignore("dilation", "featureDim", "paddingR", "paddingBr")
    size, stride, before, input_size, positions = (
        layer.integers(name, count)
        for name in ("kernel", "stride", "padding", "inputSize", "outputSize")
    )
    after = before
    if choice(layer, "cm", "Same", "Truncate", "Strict") == "Same":
        after = layer.integers("paddingR" if count == 1 else "paddingBr", count, 0)
    inputs, outputs, x = layer.take("nin"), layer.take("nout"), layer.input(0)
    kernel = layer.weight("W", [math.prod(positions), inputs * math.prod(size), outputs])
    bias, batch = layer.bias(outputs), extent(x, 0)

    x = to_channels_last(layer, x)
    x = checked(x, shapes.shape_of(x)[1:-1] == input_size, f"its input's size must be {input_size}")
    x = zero_pad(
        x.reshape([batch, *input_size, inputs]), list(zip(before, after, strict=True)), False
    )
    patches = Windows(size, stride, "valid", [1] * count, False).patches(x)
    patches = patches[(slice(None), *map(slice, positions))].swapaxes(-1, -2)
    if count == 2 and not layer.is_before_m1("format"):
        # Java lists the windows column by column, and lays the results out row by row.
        patches = patches.swapaxes(1, 2)
    y = einsum("npi,pio->npo", patches.reshape([batch, *(kernel.shape or ())[:2]]), kernel)
    y = y.reshape([batch, *positions, outputs])
    layer.output_mask = None
    return layer.activation()(from_channels_last(layer, y if bias is None else y + bias))
