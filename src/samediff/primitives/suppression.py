"""Greedy non-maximum suppression. Each choice depends on those before, so it is a host step."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import INT64, Array
from samediff.core.errors import ExecutionError
from samediff.primitives.value import Primitive, Value


def _suppress_reference(
    boxes: Array, scores: Array, eligible: Array, limit: Array, threshold: Array
) -> Array:
    if not 0 <= threshold <= 1:
        raise ExecutionError(f"iou_threshold must be from 0 to 1, got {threshold}")
    if limit < 0:
        raise ExecutionError(f"max_output_size must not be negative, got {limit}")
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    order = np.argsort(-scores, kind="stable")
    waiting = order[eligible[order]]
    chosen = np.full(len(scores), -1, INT64)
    for rank in range(min(int(limit), len(waiting))):
        if not waiting.size:
            break
        best, waiting = waiting[0], waiting[1:]
        chosen[rank] = best
        sides = np.minimum(high[waiting], high[best]) - np.maximum(low[waiting], low[best])
        shared = np.maximum(sides, 0).prod(1)
        # Two boxes without area give NaN, and both stay.
        waiting = waiting[~(shared / (areas[waiting] + areas[best] - shared) > threshold)]
    return chosen


SUPPRESS = Primitive("non_max_suppression", "other", _suppress_reference, None)


def suppress(boxes: Value, scores: Value, eligible: Value, limit: Value, threshold: Value) -> Value:
    """The indices of the boxes that stay, best first, padded with -1 to the number of boxes."""
    return SUPPRESS.apply((boxes, scores, eligible, limit, threshold), INT64, scores.shape)
