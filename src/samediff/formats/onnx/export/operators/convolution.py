"""Convolutions: plain, grouped, depthwise, separable and transposed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from samediff import primitives as p
from samediff.formats.onnx.export.operators.integer_operands import as_uint8
from samediff.formats.onnx.export.operators.operands import (
    UP_TO_FLOAT32,
    cast_like,
    fixed,
    on_images,
)
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.settings import Sizes, read_size
from samediff.ops.cnn import convolution
from samediff.ops.cnn.layout import Layout, reorder
from samediff.ops.cnn.window import Padding, Window
from samediff.primitives import Value

_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def layout_of(data_format: str) -> Layout:
    return Layout(data_format.strip("NC"), data_format)


def window_attributes(window: Window, padding: Padding) -> dict[str, Any] | None:
    """A window's attributes, or None if ONNX cannot express its dynamic kernel or padding."""
    slides, kernel = window.slides, fixed(window.kernel)
    pads = fixed([*(x.before for x in slides), *(x.after for x in slides)])
    if kernel is None:
        return None
    is_dilated = any(x.dilation > 1 for x in slides)
    attributes = {
        "kernel_shape": kernel,
        "strides": [x.stride for x in slides],
        "dilations": [x.dilation for x in slides] if is_dilated else None,
    }
    if pads is not None:
        return attributes | {"pads": pads}
    # Where windows leave gaps, the standard's formula gives a negative padding.
    has_gaps = any(x.stride > taps for x, taps in zip(slides, kernel, strict=True))
    if not isinstance(padding, str) or padding not in _AUTO_PAD or is_dilated or has_gaps:
        return None
    return attributes | {"auto_pad": _AUTO_PAD[padding]}


def _bias(result: Value, bias: Value | None) -> Value | None:
    return None if bias is None else p.reshape(p.cast(bias, result.dtype), bias.shape[-1:])


@writes(convolution.conv1d, convolution.conv2d, convolution.conv3d)
def _conv(
    result: Value,
    x: Value,
    weights: Value,
    bias: Value | None,
    groups: Sizes,
    data_format: str,
    weights_format: str,
    **geometry: Any,
) -> Value | None:
    layout = layout_of(data_format)
    x, filters = cast_like(result, x, reorder(weights, weights_format, f"OI{layout.spatial}"))
    window = Window.over(layout.image(x), filters.shape[2:], **geometry)
    attributes = window_attributes(window, geometry["padding"])
    if attributes is None:
        x = window.pad(x, layout.start)
        unpadded = Window([replace(slide, before=0, after=0) for slide in window.slides])
        attributes = window_attributes(unpadded, "valid")
    group = read_size(groups, "groups")
    if attributes is None or not isinstance(group, int):
        return None
    if result.dtype not in UP_TO_FLOAT32:
        pixels, taps = as_uint8(x), as_uint8(filters)
        if pixels is None or taps is None or bias is not None:
            return None
        quantized = pixels[0], taps[0], pixels[1], taps[1]
        return on_images(result, layout, "ConvInteger", *quantized, group=group, **attributes)
    inputs = x, filters, _bias(result, bias)
    return on_images(result, layout, "Conv", *inputs, group=group, **attributes)


@writes(convolution.depth_wise_conv2d)
def _depthwise(
    result: Value,
    x: Value,
    weights: Value,
    bias: Value | None,
    weights_format: str,
    **settings: Any,
) -> Value | None:
    filters = reorder(weights, weights_format, "IOHW")
    channels, multiplier, *kernel = filters.shape
    filters = p.reshape(filters, (channels * multiplier, 1, *kernel))
    return _conv(result, x, filters, bias, groups=channels, weights_format="OIHW", **settings)


@writes(convolution.separable_conv2d)
def _separable(
    result: Value,
    x: Value,
    depth_weights: Value,
    point_weights: Value,
    bias: Value | None,
    **settings: Any,
) -> Value | None:
    x, depth_weights = cast_like(result, x, depth_weights)
    expanded = convolution.depth_wise_conv2d(x, depth_weights, **settings)
    depthwise = _depthwise(expanded, x, depth_weights, None, **settings)
    settings |= {"stride": 1, "padding": "valid", "dilation": 1, "groups": 1}
    return None if depthwise is None else _conv(result, depthwise, point_weights, bias, **settings)


@writes(convolution.deconv1d, convolution.deconv2d, convolution.deconv3d)
def _conv_transpose(
    result: Value,
    x: Value,
    weights: Value,
    bias: Value | None,
    groups: Sizes,
    data_format: str,
    weights_format: str,
    **geometry: Any,
) -> Value | None:
    layout = layout_of(data_format)
    x, filters = cast_like(result, x, reorder(weights, weights_format, f"IO{layout.spatial}"))
    slides = Window.giving(layout.image(x), filters.shape[2:], **geometry).slides
    # How much is cropped from the end of the full output. A negative amount is output padding.
    cuts = fixed(
        (s.count - 1) * s.stride + (s.taps - 1) * s.dilation + 1 - s.before - s.length
        for s in slides
    )
    if result.dtype not in UP_TO_FLOAT32 or cuts is None:
        return None
    pairs = list(zip(slides, cuts, strict=True))
    attributes = window_attributes(Window([replace(s, after=max(n, 0)) for s, n in pairs]), "valid")
    if attributes is None or any(-cut >= slide.stride for slide, cut in pairs):
        return None
    attributes["output_padding"] = [max(-cut, 0) for cut in cuts] if min(cuts) < 0 else None
    attributes["group"] = read_size(groups, "groups")
    return on_images(result, layout, "ConvTranspose", x, filters, _bias(result, bias), **attributes)
