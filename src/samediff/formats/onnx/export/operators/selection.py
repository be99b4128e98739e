"""Ops that pick elements by index or by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT32, INT32, INT64, SIGNED
from samediff.formats.onnx.export.calls import like, operator, operator_results
from samediff.formats.onnx.export.operators.operands import are_numbers, may_be_zero
from samediff.formats.onnx.export.operators.registry import writes
from samediff.formats.onnx.export.rules.table import splat_value
from samediff.graph_api.settings import Sizes, read_axis, read_size
from samediff.ops import lookups, ordering, scatters
from samediff.ops.images import boxes as box_ops
from samediff.primitives import Value
from samediff.primitives.ordering import sorted_positions
from samediff.shapes import sizes


@writes(lookups.gather_nd)
def _gather_nd(result: Value, x: Value, indices: Value, batch_dims: int) -> Value | None:
    if indices.dtype not in SIGNED or not are_numbers(batch_dims):
        return None
    return like(result, "GatherND", x, p.cast(indices, INT64), batch_dims=batch_dims or None)


@writes(lookups.take_along_axis)
def _take_along_axis(result: Value, x: Value, indices: Value, axis: Sizes | None) -> Value | None:
    if axis is None or indices.dtype not in SIGNED:
        return None
    along = read_axis(axis, x.ndim)
    # GatherElements does not broadcast.
    if any(x.shape[i] != result.shape[i] for i in range(x.ndim) if i != along):
        return None
    targets = p.broadcast_to(p.cast(indices, INT64), result.shape)
    return like(result, "GatherElements", x, targets, axis=along)


@writes(scatters.scatter_nd_update)
def _scatter_nd(result: Value, x: Value, indices: Value, updates: Value, mode: str) -> Value | None:
    """Only for indices known to be distinct, since ONNX does not order repeated ones."""
    known, depth = indices.known_value, indices.shape[-1]
    if mode != "update" or known is None or known.dtype not in SIGNED or not isinstance(depth, int):
        return None
    vectors = known.reshape(-1, depth)
    if (vectors < 0).any() or len(np.unique(vectors, axis=0)) < len(vectors):
        return None
    shape = (*indices.shape[:-1], *x.shape[depth:])
    rows = p.broadcast_to(p.cast(updates, result.dtype), shape)
    return like(result, "ScatterND", p.cast(x, result.dtype), p.cast(indices, INT64), rows)


@writes(lookups.one_hot)
def _one_hot(
    result: Value, indices: Value, depth: Sizes, axis: Sizes, on: Any, off: Any, dtype: Any
) -> Value | None:
    count, along = read_size(depth, "depth"), read_axis(axis, result.ndim)
    if result.dtype not in (FLOAT32, INT64) or may_be_zero(count) or not indices.ndim:
        return None
    # onnxruntime divides by the number of indices before the axis.
    if along < indices.ndim or any(x is not None and x.ndim for x in (on, off)):
        return None
    pair = (p.number(n) if x is None else x for n, x in enumerate((off, on)))
    values = p.concat([p.reshape(p.cast(x, result.dtype), (1,)) for x in pair], 0)
    # ONNX counts a negative index from the end, and gives only `off` for one beyond the depth.
    indices, limit = p.cast(indices, INT64), p.from_sizes(count)
    return like(result, "OneHot", p.select(indices < 0, limit, indices), limit, values, axis=along)


@writes(ordering.top_k)
def _top_k(
    results: tuple[Value, Value], x: Value, k: Sizes, axis: Sizes, largest: bool
) -> tuple[Value, ...]:
    along, count = read_axis(axis, x.ndim), read_size(k, "k")
    if x.dtype in (INT32, INT64):
        types, settings = [(y.dtype, y.shape) for y in results], {"largest": int(bool(largest))}
        return operator_results("TopK", [x, p.from_sizes([count])], types, axis=along, **settings)
    # TopK does not order NaN, but the rule for the sort primitive does.
    positions = sorted_positions(x, along, descending=largest, count=count)
    return like(results[0], "GatherElements", x, positions, axis=along), positions


@writes(ordering.nonzero)
def _nonzero(result: Value, x: Value) -> Value | None:
    shape = (x.ndim, sizes.unknown())
    return operator("NonZero", [p.cast(x, BOOL)], INT64, shape) if x.ndim else None


@writes(box_ops.non_max_suppression)
def _non_max_suppression(
    result: Value,
    boxes: Value,
    scores: Value,
    max_output_size: Sizes | None,
    iou_threshold: float | Value,
    score_threshold: float | Value,
    padded: bool,
) -> Value | None:
    overlap, least = (
        p.cast(x if isinstance(x, Value) else p.number(x), FLOAT32)
        for x in (iou_threshold, score_threshold)
    )
    known = splat_value(overlap)
    if not boxes.dtype == scores.dtype == FLOAT32 or known is None or not 0 <= known <= 1:
        return None
    most = scores.size if max_output_size is None else read_size(max_output_size, "the limit")
    batch = p.reshape(boxes, (1, *boxes.shape)), p.reshape(scores, (1, 1, scores.size))
    limits = (p.reshape(x, (1,)) for x in (p.from_sizes(most), overlap, least))
    # Each row is an image, a class and a box.
    rows = operator("NonMaxSuppression", [*batch, *limits], INT64, (sizes.unknown(), 3))
    kept = p.gather(rows, p.from_sizes(2), 1)
    return p.pad(kept + 1, [0], [1], result.shape) - 1 if padded else kept
