"""Colours, resizing and boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS, DType
from samediff.core.errors import UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, writes
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable

# The integer argument, where there is one, is the axis of the channels.
_COLOURS = (
    *("rgb_to_hsv", "hsv_to_rgb", "rgb_to_yiq", "yiq_to_rgb", "rgb_to_yuv", "yuv_to_rgb"),
    *("rgb_to_grs", "adjust_hue", "adjust_saturation", "adjust_contrast", "adjust_contrast_v2"),
)
# For the numbers between these, Java's enum and libnd4j's name different methods.
_METHODS = {0: "bilinear", 7: "mitchellcubic"}
_RESIZES = {
    "resize_bilinear": "bilinear",
    "resize_nearest_neighbor": "nearest",
    "resize_bicubic": "bicubic",
    "resize_area": "area",
}

map_op("draw_bounding_boxes", inputs="images boxes colors?")
map_op(
    "crop_and_resize",
    inputs="images boxes #box_indices size",
    ints="method?",
    floats="extrapolation_value?",
    codes={"method": ("bilinear", "nearest")},
)
map_op(
    "non_max_suppression",
    inputs="#boxes #scores max_output_size? #iou_threshold? #score_threshold?",
    ints="max_output_size?",
    floats="iou_threshold? score_threshold?",
    written=False,
)


@reads("non_max_suppression_v3")
def _suppression(call: Call) -> Any:
    """ND4J also drops a box whose overlap equals the threshold, so ours gets the float below."""
    boxes, scores, *given = call.operands(2, 3)
    fixed = *call.ints(0, None), *call.floats(0, 0.5, -math.inf)
    count, overlap, score = (b if a is None else a for a, b in zip(given, fixed, strict=True))
    known = known_value(overlap) if isinstance(overlap, Variable) else overlap
    if known is None:
        # Rounding makes this the float below. From 0 it is negative, which the op refuses.
        factor, tiny = (_next_float(x, boxes.dtype, 0.5) for x in (1, 0))
        below = overlap.astype(boxes.dtype) * factor - tiny
    elif known == 0:
        raise UnsupportedError("with an overlap threshold of 0")
    else:
        below = _next_float(known, boxes.dtype, -math.inf)
    return call.add("non_max_suppression", boxes, scores, count, below, score)


@writes("non_max_suppression")
def _write_suppression(node: BoundNode) -> Ref:
    """Written as version 3, since version 1 does not shorten its result by suppressed boxes."""
    boxes, scores = node.tensor("boxes"), node.tensor("scores")
    count = node.fixed("max_output_size")
    require(isinstance(count, int) and boxes.dtype in FLOATS)
    above = _next_float(node.fixed("iou_threshold"), boxes.dtype, math.inf)
    require(above <= 1)
    floats = [above, float(node.fixed("score_threshold"))]
    name = "non_max_suppression_v3"
    return node.out.op(name, [boxes, scores], node.dtype, ints=[count], floats=floats)


def _next_float(number: Any, dtype: DType, towards: float) -> float:
    return float(np.nextafter(np.asarray(number, dtype), np.asarray(towards, dtype)).item())


@reads(*_COLOURS)
def _colours(call: Call) -> Any:
    name, (axis,) = call.op_type, call.ints(0, -1)
    images, *amount = call.inputs if name.startswith("adjust") else call.operands(1)
    if axis not in (-1, (images.ndim or 0) - 1):
        raise UnsupportedError(f"with the channels along axis {axis}")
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


@reads("image_resize")
def _image_resize(call: Call) -> Any:
    (code,), (keeps_ratio, antialias) = call.ints(0, 0), call.bools(0, False, False)
    if keeps_ratio or call.node.floats:
        raise UnsupportedError("that keeps the aspect ratio or has its own cubic")
    if code not in _METHODS:
        raise UnsupportedError(f"with the method {code}, on which upstream's Java and C++ disagree")
    return call.add("image_resize", *call.operands(2), method=_METHODS[code], antialias=antialias)
