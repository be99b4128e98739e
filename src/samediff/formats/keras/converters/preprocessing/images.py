"""Layers that resize and crop images, or stretch their contrast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters import imaging
from samediff.formats.keras.converters.ops.images import resize
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import extents
from samediff.formats.operands import in_dtype
from samediff.formats.tensorflow.converters.operands import larger, smaller
from samediff.graph_api.variable import Variable
from samediff.ops import logic

_RESIZING = (
    *("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"),
    *("fill_mode", "fill_value"),
)


def on_images(layer: KerasLayer, function: Callable[[Variable], Any]) -> Variable:
    """The layer's result, from a function of a batch that has its channels last."""
    if not isinstance(layer.argument(0, "data"), Variable):
        raise UnsupportedError("it must be called on images alone, without labels or boxes")
    layer.ignore("bounding_box_format", "rng_type")
    return in_dtype(imaging.on_batch(function, layer.x, layer.channels_first), layer.dtype)


def target_size(layer: KerasLayer) -> list[int]:
    return [layer.take("height"), layer.take("width")]


def fitted(x: Variable, size: list[int]) -> Variable:
    """x at this size, without resampling if it has that already."""
    is_same = all(isinstance(n, int) for n in extents(x, (1, 2))) and extents(x, (1, 2)) == size
    return x if is_same else imaging.resize(x, size, "bilinear")


def crop_size(x: Variable, size: list[int]) -> list[Any]:
    """`size` if that fits within x, and otherwise the largest box of its proportions."""
    spare = smaller(*(old - new for old, new in zip(extents(x, (1, 2)), size, strict=True)))
    fits = larger(smaller(spare + 1, 1), 0)
    pairs = zip(size, imaging.largest_box(x, size), strict=True)
    return [fits * asked + (1 - fits) * largest for asked, largest in pairs]


@converts("Resizing")
def _resizing(layer: KerasLayer) -> Variable:
    settings = {key: layer.take(key) for key in _RESIZING if layer.has(key)}
    return on_images(layer, lambda x: resize(x, target_size(layer), **settings))


@converts("CenterCrop")
def _center_crop(layer: KerasLayer) -> Variable:
    def crop(x: Variable) -> Variable:
        inner = crop_size(x, size := target_size(layer))
        return fitted(imaging.box(x, imaging.margins_around(x, inner), inner), size)

    return on_images(layer, crop)


@converts("AutoContrast")
def _auto_contrast(layer: KerasLayer) -> Variable:
    """Stretch each channel over the whole range. One that has a single value keeps it."""
    low, high = layer.take("value_range", (0, 255))
    if layer.channels_first:
        raise UnsupportedError("channels_first is not supported")

    def stretch(x: Variable) -> Variable:
        least = x.min((1, 2), keepdims=True)
        span = x.max((1, 2), keepdims=True) - least
        unit = (x - least) / logic.where(span == 0, 1, span)
        return logic.where(span == 0, x, low + unit * (high - low))

    return on_images(layer, stretch)
