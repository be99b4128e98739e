"""Ops that make tensors from sizes and bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS, INT64
from samediff.formats.operands import in_dtype, iota, length_of
from samediff.formats.tensorflow.converters.direct import converts_directly, direct
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, lookups, segments, shapes

converts_directly("LinSpace OnesLike ZerosLike")


@converts("Fill")
def _fill(node: TensorFlowNode) -> Converted:
    node.ignore("index_type")
    return direct(node)


@converts("Empty")
def _empty(node: TensorFlowNode) -> Variable:
    node.ignore("init")
    return creation.fill(node.input(0), np.zeros((), node.take("dtype")))


@converts("Range")
def _range(node: TensorFlowNode) -> Variable:
    start, limit, delta = map(node.input, range(3))
    if start.dtype not in FLOATS:
        return creation.arange(start, limit, delta, start.dtype)
    # The count is worked out in the bounds' own dtype, where it may round down to a whole number.
    first, last, step = map(node.known, range(3))
    count: Any = None
    if first is not None and last is not None and step is not None:
        with np.errstate(all="ignore"):
            count = float(((last - first) / step).sum())
    count = (limit - start) / delta if count is None else count
    return start + iota(node, count, start.dtype) * delta


@converts("RaggedRange")
def _ragged_range(node: TensorFlowNode) -> Converted:
    starts, limits, deltas = (node.input(position).flatten() for position in range(3))
    if starts.dtype in FLOATS:
        counts = arithmetic.ceil((limits - starts) / deltas).astype(INT64)
    else:
        counts = -((in_dtype(starts, INT64) - limits) // deltas)
    starts, deltas = (shapes.broadcast_to(x, shapes.shape_of(counts)) for x in (starts, deltas))
    splits = shapes.concat([np.zeros(1, INT64), counts.clip(0).cumsum()])
    # Each value's row is the number of rows that end at or before it.
    rows = segments.unsorted_segment_sum(creation.ones_like(splits), splits).cumsum()[:-1] - 1
    within = iota(node, length_of(rows, 0)) - splits[rows]
    values = starts[rows] + in_dtype(within, starts.dtype) * deltas[rows]
    return in_dtype(splits, node.take("Tsplits", INT64)), values


@converts("OneHot")
def _one_hot(node: TensorFlowNode) -> Variable:
    indices, depth, on, off = map(node.input, range(4))
    return lookups.one_hot(indices, depth, node.take("axis", -1), on, off)
