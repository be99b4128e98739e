"""Resizing and upsampling of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT8, INT32, UINT8
from samediff.formats.onnx.export.operators.convolution import layout_of
from samediff.formats.onnx.export.operators.operands import UP_TO_FLOAT32, fixed, on_images
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.settings import Sizes
from samediff.ops.cnn import blocks
from samediff.ops.cnn.window import per_axis
from samediff.ops.images import resize
from samediff.primitives import Value


@writes(blocks.upsampling2d, blocks.upsampling3d)
def _upsample(result: Value, x: Value, scale: Sizes, data_format: str) -> Value | None:
    layout = layout_of(data_format)
    factors = fixed(per_axis(scale, len(layout.spatial), "scale"))
    if factors is None or x.dtype not in (*UP_TO_FLOAT32, INT8, INT32, UINT8):
        return None
    scales = p.constant(np.array([1, 1, *factors], FLOAT32))
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return on_images(result, layout, "Resize", x, None, scales, mode="nearest", **settings)


def _repeated(result: Value, images: Value) -> Value | None:
    """Nearest-neighbour resizing by whole factors. Otherwise float32 rounding decides ties."""
    old, new = fixed(images.shape[1:3]), fixed(result.shape[1:3])
    if old is None or new is None or any(n % m for m, n in zip(old, new, strict=True)):
        return None
    return _upsample(result, images, [n // m for m, n in zip(old, new, strict=True)], "NHWC")


@writes(resize.image_resize)
def _image_resize(
    result: Value,
    images: Value,
    method: str,
    size: Sizes,
    antialias: bool,
    preserve_aspect_ratio: bool,
    coordinates: str,
) -> Value | None:
    if images.ndim != 4:
        return None
    if method == "nearest":
        return None if coordinates == "align_corners" else _repeated(result, images)
    # onnxruntime moves the channels back to the end, and then cannot shrink by a cubic.
    if result.dtype != FLOAT32 or method != "bilinear" or antialias:
        return None
    settings: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    batch, height, width, channels = result.shape
    inputs = p.cast(images, FLOAT32), None, None, p.from_sizes([batch, channels, height, width])
    return on_images(result, layout_of("NHWC"), "Resize", *inputs, **settings)
