"""Non-maximum suppression as a loop, since ONNX's operator has only float32 and no soft form."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64
from samediff.formats.export.decompositions import is_nan
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.control_flow import cond
from samediff.primitives.loops import while_loop
from samediff.primitives.suppression import suppress


def _overlaps(boxes: Value, one: Value) -> Value:
    """The intersection over union of each box with one of them."""
    corners = [p.narrow(boxes, 1, start, 2) for start in (0, 2)]
    low, high = p.minimum(*corners), p.maximum(*corners)

    def area(sides: Value) -> Value:
        return p.reshape(p.reduce("prod", sides, [1]), boxes.shape[:1])

    sides = p.minimum(high, p.gather(high, one, 0)) - p.maximum(low, p.gather(low, one, 0))
    areas, intersection = area(high - low), area(p.maximum(sides, 0))
    return intersection / (areas + p.gather(areas, one, 0) - intersection)


def _best_candidate(scores: Value, candidates: Value) -> Value:
    """The index of the first candidate box that has the highest score."""
    scores = p.select(candidates & ~is_nan(scores), scores, -np.inf)
    is_best = candidates & p.equal(scores, p.reduce("max", scores, [0]))
    indices = p.select(is_best, p.iota(scores.size), p.from_sizes(scores.size))
    return p.reshape(p.reduce("min", indices, [0]), ())


def _should_continue(limit: Value, carries: Sequence[Value]) -> Value:
    _, count, candidates, *_ = carries
    return (count < p.cast(limit, INT64)) & p.reduce("max", candidates, [0])


@rule("non_max_suppression")
def _suppress(
    out: Value, boxes: Value, scores: Value, eligible: Value, limit: Value, threshold: Value
) -> Value:
    indices = p.iota(out.size)

    def choose(carries: Sequence[Value]) -> list[Value]:
        chosen, count, candidates = carries
        best = _best_candidate(scores, candidates)
        suppressed = p.cast(_overlaps(boxes, best), FLOAT64) > p.cast(threshold, FLOAT64)
        candidates = candidates & ~suppressed & ~p.equal(indices, best)
        return [p.select(p.equal(indices, count), best, chosen), count + 1, candidates]

    first = [p.full(out.shape, -1, INT64), p.constant(0, INT64), eligible]
    return while_loop(lambda carries: _should_continue(limit, carries), choose, first)[0]


@rule("soft_non_max_suppression")
def _suppress_softly(
    out: Value,
    boxes: Value,
    scores: Value,
    least: Value,
    limit: Value,
    threshold: Value,
    sigma: Value,
) -> Value:
    indices = p.iota(out.size)

    def update_best(carries: Sequence[Value]) -> list[Value]:
        chosen, count, candidates, scores, compared = carries
        best = _best_candidate(scores, candidates)
        overlaps = p.cast(p.gather(_overlaps(boxes, best), p.maximum(chosen, 0), 0), scores.dtype)
        is_new = (indices >= p.gather(compared, best, 0)) & (indices < count) & ~is_nan(overlaps)
        total = p.reshape(p.reduce("sum", p.select(is_new, overlaps * overlaps, 0), [0]), ())
        old = p.gather(scores, best, 0)
        score = old * p.exp(total / (sigma * -2))
        stays, is_best = p.equal(score, old), p.equal(indices, best)
        return [
            p.select(p.equal(indices, count) & stays, best, chosen),
            count + p.cast(stays, INT64),
            candidates & (~is_best | (~stays & (score > least))),
            p.select(is_best, score, scores),
            p.select(is_best, count, compared),
        ]

    def softly() -> Value:
        nothing, zeros = p.full(out.shape, -1, INT64), p.full(out.shape, 0, INT64)
        first = [nothing, p.constant(0, INT64), scores > least, scores, zeros]
        return while_loop(lambda carries: _should_continue(limit, carries), update_best, first)[0]

    def hard() -> Value:
        return suppress(boxes, scores, scores > least, limit, threshold)

    return cond(sigma > 0, lambda: [softly()], lambda: [hard()])[0]
