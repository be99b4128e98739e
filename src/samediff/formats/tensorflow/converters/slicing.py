"""Slices. A data-dependent position becomes a gather, so that it can change in a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.formats.constants import depends_on_data
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import iota
from samediff.formats.tensorflow.converters.direct import direct
from samediff.formats.tensorflow.converters.operands import elements
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, scatters, shapes

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _common_length(vectors: Sequence[Variable]) -> int | None:
    lengths = (x.shape[0] for x in vectors if x.shape)
    return next((length for length in lengths if isinstance(length, int)), None)


def strided_slice(node: TensorFlowNode, x: Variable) -> Variable:
    """x, sliced by the node's masks and its inputs 1 to 3."""
    bounds, masks = list(map(node.input, (1, 2, 3))), {name: node.take(name, 0) for name in _MASKS}
    count = _common_length(bounds)
    if count is None or not any(map(depends_on_data, bounds)):
        return indexing.strided_slice(x, *bounds, **masks)
    key: list[Any] = []
    columns = [elements(vector, count) for vector in bounds]
    for i, (start, stop, step) in enumerate(zip(*columns, strict=True)):
        open_start, open_stop, ellipsis, new_axis, shrinks = (m >> i & 1 for m in masks.values())
        if ellipsis or new_axis:
            key.append(... if ellipsis else None)
        elif shrinks:
            key.append(start)
        else:
            key.append(slice(None if open_start else start, None if open_stop else stop, step))
    # Scalar indices that are tensors keep their order, since they add no axes.
    return x[tuple(key)]


@converts("StridedSlice")
def _strided_slice(node: TensorFlowNode) -> Variable:
    return strided_slice(node, node.input(0))


@converts("TensorStridedSliceUpdate")
def _update_slice(node: TensorFlowNode) -> Variable:
    x = node.input(0)
    shape = shapes.shape_of(x)
    places = strided_slice(node, iota(node, shapes.size_of(x)).reshape(shape))
    return scatters.scatter_update(x.flatten(), places, node.input(4)).reshape(shape)


@converts("Slice")
def _slice(node: TensorFlowNode) -> Converted:
    x, begin, size = map(node.input, range(3))
    rank = _common_length([begin, size])
    if rank is None or not depends_on_data(begin):
        return direct(node)
    starts, counts = elements(begin, rank), elements(size, rank)
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True)):
        if depends_on_data(start) and isinstance(count, int) and count >= 0:
            x, starts[axis] = indexing.gather(x, nonnegative(start) + np.arange(count), axis), 0
    return indexing.slice_block(x, starts, counts)
