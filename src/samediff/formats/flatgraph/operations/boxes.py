"""Non-maximum suppression, and the ops that cut boxes out of images or draw them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT64, FLOATS, INT32, INT64, DType
from samediff.formats.constants import known_value
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.draws import fresh_uniform
from samediff.formats.flatgraph.operations.table import map_op, reads, writes
from samediff.graph_api.control import while_loop
from samediff.graph_api.variable import Variable

map_op("draw_bounding_boxes", inputs="images boxes colors?", written=False)
# Not written, since Java takes its gradient to be zero.
map_op(
    "crop_and_resize",
    inputs="images boxes #box_indices size",
    vector="size",
    ints="method?",
    floats="extrapolation_value?",
    codes={"method": ("bilinear", "nearest")},
    written=False,
)
map_op("random_crop", inputs="x shape", ints="_?", written=False)


@writes("random_crop")
def _write_random_crop(node: BoundNode) -> Ref:
    """As a slice from a random corner, since ND4J's op gives no block of its input."""
    out, x, size = node.out, node.tensor("x"), node.out.vector(node["shape"])
    room = out.op("subtract", [out.op("shape_of", [x], INT64), size], INT64)
    places = out.cast(out.op("add", [room, out.constant(1)], INT64), FLOAT64)
    rank = out.op("shape_of", [size], INT64)
    draws = fresh_uniform(out, rank, FLOAT64)
    corner = out.cast(out.op("multiply", [draws, places], FLOAT64), INT64)
    return out.op("slice", [x, out.op("minimum", [corner, room], INT64), size], x.dtype)


def _suppression_arguments(call: Call) -> list[Any]:
    """The boxes, the scores, the most to keep, and the thresholds of overlap and score."""
    boxes, scores, *given = call.operands(2, 3)
    fixed = *call.ints(0, None), *call.floats(0, 0.5, -math.inf)
    return [boxes, scores, *(b if a is None else a for a, b in zip(given, fixed, strict=True))]


@reads("non_max_suppression")
def _first_suppression(call: Call) -> Any:
    """The first version keeps a box whose score equals the threshold."""
    boxes, scores, count, overlap, score = _suppression_arguments(call)
    ranks = call.add("where", scores >= score, scores, -math.inf)
    return call.add("non_max_suppression", boxes, ranks, count, overlap)


@reads("non_max_suppression_v3")
def _suppression(call: Call) -> Any:
    """ND4J also drops a box whose overlap equals the threshold, so ours gets the float below."""
    boxes, scores, count, overlap, score = _suppression_arguments(call)
    known = known_value(overlap) if isinstance(overlap, Variable) else overlap
    if known is None:
        # Rounding makes this the float below. From 0 it is negative, which the op refuses.
        factor, tiny = (_next_float(x, boxes.dtype, 0.5) for x in (1, 0))
        below = overlap.astype(boxes.dtype) * factor - tiny
    elif known == 0:
        # Any two boxes overlap by 0 or more.
        return call.add("non_max_suppression", boxes, scores, count, 0.0, score)[:1]
    else:
        below = _next_float(known, boxes.dtype, -math.inf)
    return call.add("non_max_suppression", boxes, scores, count, below, score)


@reads("non_max_suppression_overlaps")
def _suppression_by_overlaps(call: Call) -> Any:
    overlaps, scores, count, overlap, score = _suppression_arguments(call)
    order = call.add("argsort", -scores)
    places = call.add("argsort", order)
    yields_to = (overlaps >= overlap) & (places[:, None] > places)
    eligible = scores > score

    def survivors(kept: Any) -> Any:
        return eligible & ~(yields_to & kept).any(1)

    # Each round settles at least the next box by score.
    kept = while_loop(lambda x: (survivors(x) != x).any(), survivors, eligible)
    found = order[call.add("gather", kept, order)]
    return found if count is None else found[:count]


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
    kept = node.out.op(name, [boxes, scores], INT32, ints=[count], floats=floats)
    return node.out.cast(kept, node.dtype)


def _next_float(number: Any, dtype: DType, towards: float) -> float:
    return float(np.nextafter(np.asarray(number, dtype), np.asarray(towards, dtype)).item())
