"""Resizing. Where rounding picks pixels or weights, positions are TensorFlow's, in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
)
from samediff.core.errors import FormatError
from samediff.formats.operands import choice, in_dtype
from samediff.formats.tensorflow.converters.operands import (
    Extent,
    elements,
    larger,
    length_of,
    smaller,
    steps,
)
from samediff.formats.tensorflow.converters.table import converts
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph_api.variable import Variable
from samediff.ops import (
    arithmetic,
    derivatives,
    indexing,
    logic,
    shapes,
    special,
    trigonometry,
)
from samediff.ops.einsum import einsum
from samediff.ops.images.resize import image_resize

# The bicubic kernel is read from a table with this many entries for each pixel.
_TABLE_STEPS = 1024


def _coordinates(node: TensorFlowNode) -> str:
    aligned, centred = node.take("align_corners", False), node.take("half_pixel_centers", False)
    if aligned and centred:
        raise FormatError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if aligned else "half_pixel" if centred else "asymmetric"


def _as_float(size: Extent) -> Any:
    return np.float32(size) if isinstance(size, int) else size.astype(FLOAT32)


def _scaled_positions(node: TensorFlowNode, old: Extent, new: Extent) -> Any:
    """Each output pixel's number, or its centre with half pixels, times the scale."""
    coordinates = _coordinates(node)
    ends = smaller(new - 1, 1) if coordinates == "align_corners" else 0
    scale = _as_float(old - ends) / _as_float(larger(new - ends, 1))
    numbers = steps(node, new, FLOAT32)
    return (numbers + 0.5 if coordinates == "half_pixel" else numbers) * scale


def _nearest(node: TensorFlowNode, x: Variable, axis: int, new: Extent) -> Any:
    old = length_of(x, axis)
    positions = _scaled_positions(node, old, new)
    if _coordinates(node) == "align_corners":
        positions = positions.astype(FLOAT64) + 0.5
    return indexing.gather(x, smaller(positions.astype(INT64), old - 1), axis)


def _keys_kernel(distance: Any, a: float) -> Any:
    """Keys (1981), up to a distance of 2."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return logic.where(distance <= 1, inner, a * (distance - 1) * (distance - 2) ** 2)


def _bicubic(node: TensorFlowNode, x: Variable, axis: int, new: Extent) -> Any:
    old, centred = length_of(x, axis), _coordinates(node) == "half_pixel"
    positions = _scaled_positions(node, old, new)[:, None]
    positions = positions - 0.5 if centred else positions
    whole, taps = arithmetic.floor(positions), np.arange(-1, 3)
    fraction = arithmetic.rint((positions - whole) * _TABLE_STEPS) / _TABLE_STEPS
    weights = _keys_kernel(abs(fraction - taps), -0.5 if centred else -0.75)
    pixels = whole.astype(INT64) + taps
    nearest = pixels.clip(0, old - 1)
    if centred:
        weights = logic.where(pixels == nearest, weights, 0)
        weights = weights / weights.sum(1, keepdims=True)
    spread = shapes.expand_dims(weights, range(2, 5 - axis))
    return (indexing.gather(x, nearest, axis) * spread).sum(axis + 1)


def resize(node: TensorFlowNode, x: Variable, size: Sequence[Extent]) -> Any:
    """The forward resizing of the node's kind, with its settings."""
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


def _lanczos(lobes: int) -> Callable[[Any], Any]:
    def sinc(x: Any) -> Any:
        return trigonometry.sin(x * math.pi) / (x * math.pi)

    return lambda x: logic.where(x <= 1e-3, 1, sinc(x.clip(1e-3)) * sinc(x.clip(1e-3) / lobes))


def _mitchell_kernel(x: Any) -> Any:
    """Mitchell and Netravali (1988), with b = c = 1/3."""
    return logic.where(x < 1, (21 * x - 36) * x * x + 16, (x - 2) ** 2 * (8 - 7 * x))


# Each kernel's radius, and its weight at a distance within that.
_KERNELS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    "lanczos3": (3, _lanczos(3)),
    "lanczos1": (1, _lanczos(1)),
    "lanczos5": (5, _lanczos(5)),
    "box": (1, lambda x: (arithmetic.sign(0.5 - x) + 1) * 0.5),
    "gaussian": (1.5, lambda x: special.exp(x * x * -2)),
    "keyscubic": (2, lambda x: _keys_kernel(x, -0.5)),
    "mitchellcubic": (2, _mitchell_kernel),
    "triangle": (1, lambda x: 1 - x),
}


@converts("ScaleAndTranslate")
def _scale_and_translate(node: TensorFlowNode) -> Any:
    x, antialias = in_dtype(node.input(0), FLOAT32), node.take("antialias", True)
    radius, kernel = _KERNELS[choice(node, "kernel_type", *_KERNELS)]
    strides = 1 / derivatives.stop_gradient(node.input(2))
    origins = -strides * derivatives.stop_gradient(node.input(3))
    for i, new in enumerate(elements(node.input(1), 2)):
        old, stride = length_of(x, i + 1), strides[i]
        centres = (steps(node, new, FLOAT32)[:, None] + 0.5) * stride + origins[i]
        distances = abs(steps(node, old, FLOAT32) + 0.5 - centres)
        distances = distances * (1 / stride.clip(1)) if antialias else distances
        counts = (distances < radius) & (centres >= 0) & (centres <= old)
        weights = logic.where(counts, kernel(distances), 0)
        weights = arithmetic.divide_no_nan(weights, weights.sum(1, keepdims=True))
        x = einsum(("oh,nhwc->nowc", "ow,nhwc->nhoc")[i], weights, x)
    return x
