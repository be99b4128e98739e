"""Resizing. Where rounding decides the taps, positions are in float32, as in TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64
from samediff.core.errors import FormatError
from samediff.formats.operands import choice, in_dtype, iota, length_of
from samediff.formats.tensorflow.converters.operands import Extent, elements, larger, smaller
from samediff.formats.tensorflow.node import TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, derivatives, indexing, logic
from samediff.ops.einsum import einsum
from samediff.ops.images import resampling
from samediff.ops.images.resize import image_resize

# TensorFlow reads the bicubic filter from a table with this many entries for each pixel.
_TABLE_STEPS = 1024


def _coordinates(node: TensorFlowNode) -> str:
    aligned, centred = node.take("align_corners", False), node.take("half_pixel_centers", False)
    if aligned and centred:
        raise FormatError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if aligned else "half_pixel" if centred else "asymmetric"


def _as_float(size: Extent) -> Any:
    return np.float32(size) if isinstance(size, int) else size.astype(FLOAT32)


def _scaled_positions(node: TensorFlowNode, old: Extent, new: Extent) -> Any:
    """Each output pixel's index, or its centre with half pixels, times the scale."""
    coordinates = _coordinates(node)
    ends = smaller(new - 1, 1) if coordinates == "align_corners" else 0
    scale = _as_float(old - ends) / _as_float(larger(new - ends, 1))
    numbers = iota(node, new, FLOAT32)
    return (numbers + 0.5 if coordinates == "half_pixel" else numbers) * scale


def _nearest(node: TensorFlowNode, x: Variable, axis: int, new: Extent) -> Any:
    old = length_of(x, axis)
    positions = _scaled_positions(node, old, new)
    if _coordinates(node) == "align_corners":
        positions = positions.astype(FLOAT64) + 0.5
    return indexing.gather(x, smaller(positions.astype(INT64), old - 1), axis)


def _bicubic(node: TensorFlowNode, x: Variable, axis: int, new: Extent) -> Any:
    old, centred = length_of(x, axis), _coordinates(node) == "half_pixel"
    positions = _scaled_positions(node, old, new)[:, None]
    positions = positions - 0.5 if centred else positions
    whole, taps = arithmetic.floor(positions), np.arange(-1, 3)
    fraction = arithmetic.rint((positions - whole) * _TABLE_STEPS) / _TABLE_STEPS
    weights = resampling.keys_cubic(-0.5 if centred else -0.75).weight(abs(fraction - taps))
    pixels = whole.astype(INT64) + taps
    nearest = pixels.clip(0, old - 1)
    if centred:
        weights = resampling.normalised(logic.where(pixels == nearest, weights, 0))
    return resampling.sum_taps(x, nearest, weights, axis, rank=4, mask=False)


def resize(node: TensorFlowNode, x: Variable, size: Sequence[Extent]) -> Any:
    """Resizes x with the method and settings of a Resize node, or of its gradient node."""
    method = node.op_type.removeprefix("Resize").removesuffix("Grad").lower()
    if method != "nearestneighbor":
        x = in_dtype(x, FLOAT32)
    if method in ("bilinear", "area"):
        return image_resize(x, size, method=method, coordinates=_coordinates(node))
    for axis, new in enumerate(size, 1):
        x = (_bicubic if method == "bicubic" else _nearest)(node, x, axis, new)
    return x


@converts("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
def _resize(node: TensorFlowNode) -> Any:
    return resize(node, node.input(0), elements(node.input(1), 2))


_FILTERS = {
    "lanczos3": resampling.lanczos(3),
    "lanczos1": resampling.lanczos(1),
    "lanczos5": resampling.lanczos(5),
    "box": resampling.BOX,
    "gaussian": resampling.GAUSSIAN,
    "keyscubic": resampling.keys_cubic(-0.5),
    "mitchellcubic": resampling.MITCHELL_CUBIC,
    "triangle": resampling.TRIANGLE,
}


@converts("ScaleAndTranslate")
def _scale_and_translate(node: TensorFlowNode) -> Any:
    x, antialias = in_dtype(node.input(0), FLOAT32), node.take("antialias", True)
    kernel = _FILTERS[choice(node, "kernel_type", *_FILTERS)]
    strides = 1 / derivatives.stop_gradient(node.input(2))
    origins = -strides * derivatives.stop_gradient(node.input(3))
    for i, new in enumerate(elements(node.input(1), 2)):
        old, stride = length_of(x, i + 1), strides[i]
        centres = (iota(node, new, FLOAT32)[:, None] + 0.5) * stride + origins[i]
        offsets = iota(node, old, FLOAT32) + 0.5 - centres
        offsets = offsets * (1 / stride.clip(1)) if antialias else offsets
        weights = logic.where((centres >= 0) & (centres <= old), kernel(offsets), 0)
        # The number of taps depends on the scale, which is data, so the weights are a dense matrix.
        weights = resampling.normalised(weights)
        x = einsum(("oh,nhwc->nowc", "ow,nhwc->nhoc")[i], weights, x)
    return x
