"""Padding, cropping, upsampling and other layers that only move elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first, from_channels_last, to_channels_last
from samediff.formats.layers.axes import extent
from samediff.formats.layers.windows import crop, upsample, zero_pad
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.cnn import blocks

_PADDINGS = {"ZeroPadding1DLayer": 1, "ZeroPaddingLayer": 2, "ZeroPadding3DLayer": 3}
_CROPPINGS = {"Cropping1D": 1, "Cropping2D": 2, "Cropping3D": 3}
_UPSAMPLINGS = {"Upsampling1D": 1, "Upsampling2D": 2, "Upsampling3D": 3}


def _margins(layer: Dl4jLayer, name: str, count: int) -> list[tuple[int, int]]:
    amounts = layer.integers(name, 2 * count)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def _resized(
    layer: Dl4jLayer, x: Variable, resize: Callable[[Variable, Any, bool], Variable], amounts: Any
) -> Variable:
    """Java leaves a mask as it is, and then fails on it. Here what is added counts as data."""
    if (mask := layer.mask) is not None and mask.ndim == 2:
        layer.output_mask = ~resize(shapes.expand_dims(~mask, 1), amounts, True)[:, 0]
    elif mask is not None and mask.ndim == 4:
        layer.output_mask = ~resize(~mask, amounts, True)
    return resize(x, amounts, channels_first(layer))


@converts(*_PADDINGS)
def _zero_padding(layer: Dl4jLayer) -> Variable:
    margins = _margins(layer, "padding", _PADDINGS[layer.op_type])
    return _resized(layer, layer.input(0), zero_pad, margins)


@converts(*_CROPPINGS)
def _cropping(layer: Dl4jLayer) -> Variable:
    margins = _margins(layer, "cropping", _CROPPINGS[layer.op_type])
    return _resized(layer, layer.input(0), crop, margins)


@converts(*_UPSAMPLINGS)
def _upsampling(layer: Dl4jLayer) -> Variable:
    factors = layer.integers("size", _UPSAMPLINGS[layer.op_type])
    return _resized(layer, layer.dropped_input(), upsample, factors)


@converts("PoolHelperVertex")
def _without_first_row_and_column(layer: Dl4jLayer) -> Variable:
    return _resized(layer, layer.input(0), crop, [(1, 0), (1, 0)])


@converts("SpaceToDepthLayer")
def _space_to_depth(layer: Dl4jLayer) -> Variable:
    layer.output_mask, layout = None, "NCHW" if channels_first(layer) else "NHWC"
    return blocks.space_to_depth(layer.dropped_input(), layer.take("blockSize"), data_format=layout)


@converts("SpaceToBatchLayer")
def _space_to_batch(layer: Dl4jLayer) -> Variable:
    layer.output_mask, x = None, to_channels_last(layer, layer.dropped_input())
    y = blocks.space_to_batch(x, layer.integers("blocks", 2), layer.take("padding", 0))
    return from_channels_last(layer, y)


@converts("RepeatVector")
def _repeat(layer: Dl4jLayer) -> Variable:
    layer.output_mask, x = None, layer.dropped_input()
    shape = [extent(x, 0), layer.take("n"), extent(x, 1)]
    return from_channels_last(layer, shapes.broadcast_to(shapes.expand_dims(x, 1), shape))
