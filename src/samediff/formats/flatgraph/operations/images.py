"""Colours and resizing."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT64, INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.operations.table import reads
from samediff.formats.operands import iota, rank_of
from samediff.ops.images import resampling

# The integer argument, where there is one, is the axis of the channels.
_COLOURS = (
    *("rgb_to_hsv", "hsv_to_rgb", "rgb_to_yiq", "yiq_to_rgb", "rgb_to_yuv", "yuv_to_rgb"),
    *("rgb_to_grs", "adjust_hue", "adjust_saturation", "adjust_contrast", "adjust_contrast_v2"),
)
_METHODS = (
    *("bilinear", "nearest", "bicubic", "area"),
    *("gaussian", "lanczos3", "lanczos5", "mitchellcubic"),
)
_RESIZES = {
    "resize_bilinear": "bilinear",
    "resize_nearest_neighbor": "nearest",
    "resize_bicubic": "bicubic",
    "resize_area": "area",
}


@reads(*_COLOURS)
def _colours(call: Call) -> Any:
    name, (axis,) = call.op_type, call.ints(0, -1)
    images, *amount = call.inputs if name.startswith("adjust") else call.operands(1)
    if axis not in (-1, (images.ndim or 0) - 1):
        order = list(range(rank_of(images)))
        if not -len(order) <= axis < len(order) or name.startswith("adjust_contrast"):
            raise UnsupportedError(f"with the channels along axis {axis}")
        order[axis], order[-1] = order[-1], order[axis]
        result = call.add(name, call.add("permute", images, order), *(amount or call.node.floats))
        return call.add("permute", result, order)
    if name == "adjust_contrast":
        # Unlike the second version, it takes one mean over the whole batch.
        (factor,), mean = amount or call.floats(1), images.mean(tuple(range(rank_of(images) - 1)))
        return (images - mean) * factor + mean
    return call.add(name, images, *(amount or call.node.floats))


@reads(*_RESIZES)
def _resize(call: Call) -> Any:
    (images, size), (aligned, half) = call.operands(1, 1), call.bools(0, False, False)
    # Older releases give the alignment as an integer.
    aligned = aligned or (size is not None and call.ints(0, 0)[0])
    size = call.ints(2) if size is None else size
    coordinates = "align_corners" if aligned else "half_pixel" if half else "asymmetric"
    method = _RESIZES[call.op_type]
    return call.add("image_resize", images, size, method=method, coordinates=coordinates)


def _cubic(call: Call, images: Any, size: Any, coefficient: float) -> Any:
    """Bicubic resizing with half pixels, and with this coefficient for Keys's kernel."""
    rank = rank_of(images)
    for entry, axis in enumerate((rank - 3, rank - 2)):
        old, new = call.add("size_at", images, axis), size[entry]
        at = ((iota(images, new, FLOAT64) + 0.5) * old / new - 0.5)[:, None]
        pixels = call.add("floor", at).astype(INT64) + iota(images, 4) - 1
        inside = pixels.clip(0, old - 1)
        weights = resampling.keys_cubic(coefficient)(pixels - at) * (pixels == inside)
        weights = resampling.normalised(weights).astype(images.dtype)
        images = resampling.sum_taps(images, inside, weights, axis, rank)
    return images


@reads("image_resize")
def _image_resize(call: Call) -> Any:
    (code,), (keeps_ratio, antialias) = call.ints(0, 0), call.bools(0, False, False)
    method, (coefficient,) = chosen(_METHODS, code, "method"), call.floats(0, -0.5)
    if method == "bicubic" and coefficient != -0.5:
        if antialias or keeps_ratio:
            raise UnsupportedError("with its own cubic, and antialiasing or the aspect ratio")
        images, size = call.operands(2)
        return _cubic(call, images, size, coefficient)
    settings = {"method": method, "antialias": antialias, "preserve_aspect_ratio": keeps_ratio}
    return call.add("image_resize", *call.operands(2), **settings)
