"""Layers that change images at random in training. In inference only RandomCrop does anything."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import FLOAT32, INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters import imaging
from samediff.formats.keras.converters.preprocessing.images import (
    crop_size,
    fitted,
    on_images,
    target_size,
)
from samediff.formats.keras.layer import CONVERTERS, KerasLayer, converts
from samediff.formats.layers.axes import extent, extents
from samediff.formats.layers.noise import in_training
from samediff.formats.operands import choice, in_dtype, iota
from samediff.formats.tensorflow.converters.operands import larger
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, logic, rearranging, shapes, trigonometry
from samediff.ops.sampling import continuous

# These run in inference, but their changes in training are not implemented.
_INFERENCE_ONLY = """
    AugMix CutMix Equalization MixUp RandAugment RandomColorDegeneration RandomColorJitter
    RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomHeight RandomHue
    RandomInvert RandomPerspective RandomPosterization RandomSaturation RandomSharpness RandomShear
    RandomWidth Solarization
"""
_FLIPPED_AXES = {"horizontal_and_vertical": (2, 1), "horizontal": (2,), "vertical": (1,)}


def _draw(x: Variable, low: float, high: float, *, is_shared: bool = False) -> Variable:
    """A uniform number for each image, or one for all, in the shape (batch, 1, 1)."""
    shape = shapes.shape_of(x[:1, :1, :1, 0] if is_shared else x[:, :1, :1, 0])
    return low + (high - low) * continuous.uniform(shape=shape, dtype=FLOAT32)


def _bounds(layer: KerasLayer, key: str) -> Sequence[float]:
    factor = layer.take(key)
    return factor if isinstance(factor, list | tuple) else (-factor, factor)


def _flip(layer: KerasLayer, x: Variable) -> Variable:
    is_flipped = None
    for axis in _FLIPPED_AXES[choice(layer, "mode", *_FLIPPED_AXES)]:
        # From Keras 3.6 on, an image is flipped both ways or not at all.
        if is_flipped is None or layer.version < (3, 6):
            is_flipped = _draw(x, 0, 1)[..., None] < 0.5
        x = logic.where(is_flipped, rearranging.reverse(x, axis), x)
    return x


def _warped(layer: KerasLayer, x: Variable, move: Callable[..., Sequence[Variable]]) -> Variable:
    """`move` takes a pixel's row and column, counted from the centre, to those of its source."""
    centre = [(size - 1) / 2 for size in _float_sizes(x)]
    row, column = imaging.pixel_grid(x)
    sources = [
        at + c for at, c in zip(move(row - centre[0], column - centre[1]), centre, strict=True)
    ]
    fill = layer.take("fill_mode", "reflect"), layer.take("fill_value", 0)
    return imaging.warp(x, sources, layer.take("interpolation", "bilinear"), *fill)


def _float_sizes(x: Variable) -> list[Any]:
    return [n if isinstance(n, int) else n.astype(FLOAT32) for n in extents(x, (1, 2))]


def _rotate(layer: KerasLayer, x: Variable) -> Variable:
    layer.ignore("value_range")  # early versions of Keras 3 save it, and do not use it
    angle = _draw(x, *_bounds(layer, "factor")) * (2 * math.pi)
    sin, cos = trigonometry.sin(angle), trigonometry.cos(angle)
    return _warped(
        layer, x, lambda row, column: (cos * row + sin * column, cos * column - sin * row)
    )


def _zoom(layer: KerasLayer, x: Variable) -> Variable:
    down = across = 1 + _draw(x, *_bounds(layer, "height_factor"))
    if layer.take("width_factor", None) is not None:
        across = 1 + _draw(x, *_bounds(layer, "width_factor"))
    return _warped(layer, x, lambda row, column: (down * row, across * column))


def _translate(layer: KerasLayer, x: Variable) -> Variable:
    height, width = _float_sizes(x)
    down = _draw(x, *_bounds(layer, "height_factor")) * height
    across = _draw(x, *_bounds(layer, "width_factor")) * width
    return _warped(layer, x, lambda row, column: (row - down, column - across))


def _contrast(layer: KerasLayer, x: Variable) -> Variable:
    lower, upper = map(abs, _bounds(layer, "factor"))
    factor = _draw(x, 1 - lower, 1 + upper, is_shared=layer.version.major < 3)[..., None]
    mean = x.mean((1, 2), keepdims=True)
    return ((x - mean) * factor + mean).clip(*layer.take("value_range", (0, 255)))


def _brightness(layer: KerasLayer, x: Variable) -> Variable:
    low, high = layer.take("value_range", (0, 255))
    return (x + _draw(x, *_bounds(layer, "factor"))[..., None] * (high - low)).clip(low, high)


def _augment(change: Callable[[KerasLayer, Variable], Variable], layer: KerasLayer) -> Variable:
    return on_images(
        layer, lambda x: in_training(in_dtype(change(layer, x), x.dtype), x, layer.training)
    )


CONVERTERS.update(
    RandomBrightness=functools.partial(_augment, _brightness),
    RandomContrast=functools.partial(_augment, _contrast),
    RandomFlip=functools.partial(_augment, _flip),
    RandomRotation=functools.partial(_augment, _rotate),
    RandomTranslation=functools.partial(_augment, _translate),
    RandomZoom=functools.partial(_augment, _zoom),
)


def _only_in_inference(layer: KerasLayer, reason: str) -> None:
    if layer.training:
        raise UnsupportedError(f"it is called with training=True, and {reason}")
    if layer.training is None:
        layer.refuse_training(reason)


@converts(*_INFERENCE_ONLY.split())
def _unchanged(layer: KerasLayer) -> Variable:
    if layer.op_type == "Solarization" and layer.version < (3, 8):
        raise UnsupportedError("before Keras 3.8 it acts in inference too, which is not supported")
    _only_in_inference(layer, "augments images in a way that is not implemented")
    result = on_images(layer, lambda x: x)
    layer.ignore(*layer.config)  # they act only in training
    return result


def _crop_in_inference(layer: KerasLayer, x: Variable, size: list[int]) -> Variable:
    if layer.version < (2, 7):
        height, width = extents(x, (1, 2))
        cover = (
            larger(size[1] * height // width, size[0]),
            larger(size[0] * width // height, size[1]),
        )
        x = imaging.resize(x, cover, "bilinear")
        return fitted(imaging.box(x, imaging.margins_around(x, size), size), size)
    # Keras 3.6 and 3.7 start at the corner of the largest box, but do not take its size.
    largest = imaging.largest_box(x, size)
    inner = largest if layer.version < (3, 6) else size
    return fitted(imaging.box(x, imaging.margins_around(x, largest), inner), size)


def _crop_in_training(x: Variable, size: list[int]) -> Variable:
    """The whole batch has one box. One that does not fit is shrunk, and stays at the centre."""
    inner = crop_size(x, size)
    fits = (inner[0] == size[0]) & (inner[1] == size[1])
    for axis, (centre, count) in enumerate(
        zip(imaging.margins_around(x, inner), inner, strict=True), 1
    ):
        places = extent(x, axis) - count + 1
        drawn = (_draw(x, 0, 1, is_shared=True).sum() * places).astype(INT64).clip(max=places - 1)
        x = indexing.gather(x, logic.where(fits, drawn, centre) + iota(x, count), axis)
    return fitted(x, size)


@converts("RandomCrop")
def _random_crop(layer: KerasLayer) -> Variable:
    size = target_size(layer)
    if layer.version >= (3, 8):
        # Keras then leaves the images as they are in inference, whatever their size.
        _only_in_inference(layer, "gives images of one size in training and another in inference")
        return on_images(layer, lambda x: x)
    return on_images(
        layer,
        lambda x: in_training(
            _crop_in_training(x, size), _crop_in_inference(layer, x, size), layer.training
        ),
    )
