"""TensorFlow's ops on ranks and bins, which ND4J has too."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT64, INT64, DType, extremes
from samediff.formats.operands import in_dtype, iota
from samediff.graph_api.variable import Variable
from samediff.ops import creation, logic, ordering, segments, shapes


def in_top_k(scores: Variable, targets: Variable, count: Any) -> Variable:
    is_target = iota(scores, shapes.size_at(scores, 1)) == targets[:, None]
    own = logic.where(is_target, scores, 0).sum(1, keepdims=True)
    is_within: Variable = (scores > own).sum(1) < count
    return is_within & is_target.any(1) & logic.is_finite(scores).all(1)


def nth_element(x: Variable, n: Variable, reverse: bool) -> Variable:
    leading, _ = ordering.top_k(x, n + 1, largest=reverse)
    # As the greatest of the elements that do not exceed it, it shares its gradient among ties.
    candidates: Variable = logic.where(x > leading[..., -1:], extremes(x.dtype)[0], x)
    return candidates.max(-1)


def histogram(x: Variable, limits: Variable, count: Any, dtype: DType) -> Variable:
    """Bins of equal width. The first and the last take what is beyond the limits."""
    values = x.flatten()
    width = in_dtype(limits[1] - limits[0], FLOAT64) / count
    place = in_dtype(values.clip(limits[0]) - limits[0], FLOAT64) / width
    ones = creation.ones_like(values, dtype)
    return segments.unsorted_segment_sum(ones, place.clip(max=count - 1).astype(INT64), count)
