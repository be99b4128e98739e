"""MaxRoiPool, as Fast R-CNN (Girshick, 2015) has it."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64, working_type
from samediff.core.errors import FormatError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, indexing, logic, shapes


def _bins(first: Any, last: Any, count: int, length: Any) -> Any:
    """For each region, bin and pixel of one axis: whether the pixel is in the bin."""
    size = in_dtype(arithmetic.maximum(last - first + 1, 1), FLOAT32) / count
    edges = size[:, None, None] * iota(first, count + 1, FLOAT32)[:, None]
    pixels = iota(first, length, FLOAT32) - first[:, None, None]
    return (pixels >= arithmetic.floor(edges[:, :-1])) & (pixels < arithmetic.ceil(edges[:, 1:]))


def _nearest(x: Variable) -> Variable:
    """Round to the nearest integer, with ties away from 0."""
    wide = in_dtype(x, FLOAT64)
    return in_dtype(wide + 0.5 * arithmetic.sign(wide), INT64)


@converts("MaxRoiPool")
def _max_roi_pool(node: OnnxNode) -> Variable:
    x, regions, pooled = node.input(0), node.input(1), node.take("pooled_shape")
    if rank_of(x) != 4 or rank_of(regions) != 2 or len(pooled) != 2 or min(pooled) < 1:
        raise FormatError("it needs images, a matrix of regions, and two positive pooled sizes")
    regions = in_dtype(regions, working_type(regions.dtype))
    corners = _nearest(regions[:, 1:] * node.take("spatial_scale", 1.0))
    rows = _bins(corners[:, 1], corners[:, 3], pooled[0], shapes.size_at(x, 2))
    columns = _bins(corners[:, 0], corners[:, 2], pooled[1], shapes.size_at(x, 3))
    # The axes are region, channel, bin, and then the pixels, whose columns are pooled first.
    images = indexing.gather(x, in_dtype(regions[:, 0], INT64), 0)
    strips = logic.where(columns[:, None, :, None], images[:, :, None], -math.inf).max(-1)
    peaks = logic.where(rows[:, None, :, None], strips[:, :, None], -math.inf).max(-1)
    is_filled = rows.any(-1)[:, None, :, None] & columns.any(-1)[:, None, None]
    return logic.where(is_filled, peaks, 0)
