"""Greedy non-maximum suppression. Each choice depends on those before, so it is a host step."""

from __future__ import annotations

import heapq

import numpy as np

from samediff.core.dtypes import INT64, Array
from samediff.core.errors import ExecutionError
from samediff.ir.value import Primitive, Value


class _Boxes:
    def __init__(self, corners: Array) -> None:
        self._low = np.minimum(corners[:, :2], corners[:, 2:])
        self._high = np.maximum(corners[:, :2], corners[:, 2:])
        self._areas = (self._high - self._low).prod(1)

    def iou(self, one: int, others: Array) -> Array:
        """Intersection over union, which is NaN for two boxes without area."""
        low, high, areas = self._low, self._high, self._areas
        sides = np.minimum(high[others], high[one]) - np.maximum(low[others], low[one])
        intersection = np.maximum(sides, 0).prod(1)
        return np.asarray(intersection / (areas[others] + areas[one] - intersection))


def _suppress_reference(
    boxes: Array, scores: Array, eligible: Array, limit: Array, threshold: Array
) -> Array:
    if not 0 <= threshold <= 1:
        raise ExecutionError(f"iou_threshold must be from 0 to 1, got {threshold}")
    if limit < 0:
        raise ExecutionError(f"max_output_size must not be negative, got {limit}")
    geometry, order = _Boxes(boxes), np.argsort(-scores, kind="stable")
    candidates = order[eligible[order]]
    chosen = np.full(len(scores), -1, INT64)
    for rank in range(min(int(limit), len(candidates))):
        if not candidates.size:
            break
        best, candidates = candidates[0], candidates[1:]
        chosen[rank] = best
        candidates = candidates[~(geometry.iou(best, candidates) > threshold)]
    return chosen


SUPPRESS = Primitive("non_max_suppression", "other", _suppress_reference, None)


def suppress(boxes: Value, scores: Value, eligible: Value, limit: Value, threshold: Value) -> Value:
    """The indices of the boxes that stay, best first, padded with -1 to the number of boxes."""
    return SUPPRESS.apply((boxes, scores, eligible, limit, threshold), INT64, scores.shape)


def _soft_reference(
    boxes: Array, scores: Array, min_score: Array, limit: Array, threshold: Array, sigma: Array
) -> Array:
    if not sigma >= 0:
        raise ExecutionError(f"sigma must not be negative, got {sigma}")
    if sigma == 0 or limit < 0:
        return _suppress_reference(boxes, scores, scores > min_score, limit, threshold)
    geometry, chosen, count = _Boxes(boxes), np.full(len(scores), -1, INT64), 0
    # Scores decay lazily, on reaching the top of the heap. An entry's last item is the number of
    # chosen boxes that its score already accounts for.
    candidates = [(-scores[box], box, 0) for box in np.flatnonzero(scores > min_score).tolist()]
    heapq.heapify(candidates)
    while candidates and count < limit:
        negated, box, applied = heapq.heappop(candidates)
        iou = geometry.iou(box, chosen[applied:count])
        score = -negated * np.exp(np.nansum(iou * iou) / (-2 * sigma))
        if score == -negated:
            chosen[count] = box
            count += 1
        elif score > min_score:
            heapq.heappush(candidates, (-score, box, count))
    return chosen


SOFT_SUPPRESS = Primitive("soft_non_max_suppression", "other", _soft_reference, None)


def suppress_softly(boxes: Value, scores: Value, *settings: Value) -> Value:
    """Soft-NMS. The settings are the minimum score, the limit, the threshold and sigma."""
    return SOFT_SUPPRESS.apply((boxes, scores, *settings), INT64, scores.shape)
