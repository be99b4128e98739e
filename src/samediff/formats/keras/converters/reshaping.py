"""Layers that reshape, pad, crop and repeat."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.keras.converters import imaging
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import windows
from samediff.formats.layers.axes import extent, extents, move_axis
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.images.resize import image_resize


def rank_in_name(layer: KerasLayer) -> int:
    """The number of spatial axes of a layer such as Conv2D."""
    return int(next(filter(str.isdigit, layer.op_type)))


def per_axis(layer: KerasLayer, key: str, rank: int, default: Any = None) -> list[Any]:
    """A setting that has one entry for each spatial axis, or one for all."""
    given = layer.take(key, None)
    given = default if given is None else given
    found = list(given) if isinstance(given, list | tuple) else [given] * rank
    if len(found) != rank or None in found:
        raise FormatError(f"{key} must have {rank} entries, got {given!r}")
    return found


def _margins(layer: KerasLayer, key: str) -> windows.Margins:
    rank, given = rank_in_name(layer), layer.take(key)
    entries = [given] if rank == 1 else per_axis(layer, key, rank)
    return [(each, each) if isinstance(each, int) else each for each in entries]


@converts("Flatten")
def _flatten(layer: KerasLayer) -> Variable:
    x = layer.input(0)
    if layer.channels_first and rank_of(x) > 1:
        x = move_axis(x, 1, -1)
    return shapes.flatten_2d(x)


@converts("Reshape")
def _reshape(layer: KerasLayer) -> Variable:
    x, target = layer.input(0), list(layer.take("target_shape"))
    batch, *sizes = extents(x)
    if target.count(-1) == 1 and all(isinstance(size, int) for size in sizes):
        # Resolved here, since an empty batch would leave it open.
        target[target.index(-1)] = math.prod(sizes) // -math.prod(target)
    return x.reshape([batch, *target])


@converts("Permute")
def _permute(layer: KerasLayer) -> Variable:
    return layer.input(0).transpose([0, *layer.take("dims")])


@converts("RepeatVector")
def _repeat_vector(layer: KerasLayer) -> Variable:
    x = layer.input(0)
    return shapes.broadcast_to(x[:, None], [extent(x, 0), layer.take("n"), extent(x, 1)])


@converts("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def _zero_padding(layer: KerasLayer) -> Variable:
    return windows.zero_pad(layer.input(0), _margins(layer, "padding"), layer.channels_first)


@converts("Cropping1D", "Cropping2D", "Cropping3D")
def _cropping(layer: KerasLayer) -> Variable:
    return windows.crop(layer.input(0), _margins(layer, "cropping"), layer.channels_first)


@converts("UpSampling1D", "UpSampling2D", "UpSampling3D")
def _up_sampling(layer: KerasLayer) -> Variable:
    factors, channels_first = per_axis(layer, "size", rank_in_name(layer)), layer.channels_first
    if (method := layer.take("interpolation", "nearest")) == "nearest":
        return windows.upsample(layer.input(0), factors, channels_first)
    x = move_axis(layer.x, 1, -1) if channels_first else layer.x
    size = [old * factor for old, factor in zip(extents(x, (1, 2)), factors, strict=True)]
    if layer.conversion.file.is_standalone:
        # TensorFlow 1's resizing, whose samples start at a pixel's corner.
        y = image_resize(x, size, method=method, coordinates="asymmetric")
    else:
        y = in_dtype(imaging.resize(x, size, method), x.dtype)
    return move_axis(y, -1, 1) if channels_first else y
