"""Operators that read shapes, or rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import INT64, Array
from samediff.core.errors import FormatError
from samediff.formats.constants import depends_on_data, present_value, source_of
from samediff.formats.onnx.converters.operands import axis_of, is_made_by, known
from samediff.formats.onnx.converters.slice_bounds import with_fixed_length
from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, indexing, logic, sequences, shapes
from samediff.ops.linalg import triangles
from samediff.ops.padding import pad

# onnxruntime reads these as "to the end", whichever way a slice runs.
_UNBOUNDED_ENDS = (2**31 - 1, 2**63 - 1)


CONVERTERS.update(
    Concat=lambda node: shapes.concat(node.inputs, node.take("axis")),
    Expand=lambda node: shapes.broadcast_to(*node.inputs, both_ways=True),
    Flatten=lambda node: shapes.flatten_2d(node.input(0), node.take("axis", 1)),
    Transpose=lambda node: shapes.transpose(node.input(0), node.take("perm", None)),
    Unsqueeze=lambda node: shapes.expand_dims(node.input(0), node.moved("axes", 1, 13)),
)


@converts("Reshape")
def _reshape(node: OnnxNode) -> Variable:
    shape: Any = node.input(1)
    source = source_of(shape.tensor)
    if source.producer and is_made_by(source, "concat") and depends_on_data(shape):
        # Type inference knows all of a vector or none, so pass the pieces to keep the fixed sizes.
        pieces = list(map(variable_of, source.producer.inputs))
        shape = pieces if all(x.ndim == 1 for x in pieces) else shape
    return shapes.reshape(node.input(0), shape, copy_zeros=not node.take("allowzero", 0))


@converts("Shape")
def _shape(node: OnnxNode) -> Variable:
    start, end = node.take("start", 0), node.take("end", None)
    shape = shapes.shape_of(node.input(0))
    return shape if (start, end) == (0, None) else shape[start:end]


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> Variable:
    axes = node.moved("axes", 1, 13, None)
    # onnxruntime takes an empty list for one that is left out.
    is_empty = axes.shape == (0,) if isinstance(axes, Variable) else not axes
    return shapes.squeeze(node.input(0), None if is_empty else axes)


@converts("Slice")
def _slice(node: OnnxNode) -> Variable:
    x, starts, ends = node.input(0), node.moved("starts", 1, 10), node.moved("ends", 2, 10)
    axes, strides = node.moved("axes", 3, 10, None), node.optional(4)
    starts, ends = with_fixed_length(starts), with_fixed_length(ends)
    if strides is not None and _may_hold(strides, lambda stride: stride < 0):
        starts, ends = _backward_bounds(x, starts, ends, axes, strides)
    return indexing.strided_slice(x, starts, ends, strides, axes=axes)


def _may_hold(x: Variable, test: Callable[[Array], Array]) -> bool:
    """False if x is known, and none of its elements passes the test."""
    elements = present_value(x)
    return elements is None or bool(test(elements).any())


def _backward_bounds(
    x: Variable, starts: Any, ends: Any, axes: Variable | None, strides: Variable
) -> tuple[Any, Any]:
    """Python's bounds for a Slice. With a negative step, two cases would otherwise be empty."""
    if _may_hold(starts, lambda start: start < -1):
        # A start before the first element is clamped to that element.
        chosen = iota(x, shapes.size_at(starts, 0)) if axes is None else axes
        lengths = indexing.gather(shapes.shape_of(x), chosen)
        starts = arithmetic.maximum(in_dtype(starts, INT64), -lengths)
    if _may_hold(ends, lambda end: np.isin(end, _UNBOUNDED_ENDS)):
        ends = in_dtype(ends, INT64)
        is_open = (ends == _UNBOUNDED_ENDS[0]) | (ends == _UNBOUNDED_ENDS[1])
        ends = logic.where(is_open & (strides < 0), -_UNBOUNDED_ENDS[1], ends)
    return starts, ends


@converts("Split")
def _split(node: OnnxNode) -> Converted:
    x, axis, count = node.input(0), node.take("axis", 0), len(node.output_names)
    lengths, parts = node.moved("split", 1, 13, None), node.take("num_outputs", None)
    if lengths is None and parts is None:
        return shapes.split(x, count, axis)
    if lengths is None:
        if parts != count:
            raise FormatError(f"num_outputs is {parts}, but it has {count} outputs")
        longest = (shapes.size_at(x, axis) + (parts - 1)) // parts
        return shapes.split(x, [longest * part for part in range(1, parts)], axis)
    if (fixed := known(lengths)) is not None:
        lengths = fixed.tolist()
        size = None if x.shape is None else x.shape[axis_of(x, axis)]
        if len(lengths) != count or (isinstance(size, int) and size != sum(lengths)):
            raise FormatError(f"{lengths} are not the lengths of {count} parts of axis {axis}")
    cuts = itertools.accumulate(lengths[part] for part in range(count - 1))
    return shapes.split(x, list(cuts), axis)


@converts("Pad")
def _pad(node: OnnxNode) -> Variable:
    x, widths = node.input(0), node.moved("pads", 1, 11)
    fixed = known(widths)
    if fixed is not None and fixed.size % 2:
        raise FormatError("there must be two pads for each axis")
    pairs = (widths if fixed is None else fixed).reshape(2, -1).T
    mode = choice(node, "mode", "constant", "reflect", "edge", "wrap")
    value, axes = node.moved("value", 2, 11, None), node.optional(3)
    if mode != "constant" or (fixed is not None and (fixed >= 0).all()):
        return pad(x, pairs, mode, value, axes=axes)
    added = arithmetic.maximum(pairs, 0) if fixed is None else pairs.clip(0)
    # Cropping comes second, since it may reach into what is added at the other end.
    return pad(pad(x, added, mode, value, axes=axes), pairs - added, axes=axes)


@converts("Trilu")
def _trilu(node: OnnxNode) -> Variable:
    triangle, k = triangles.triu if node.take("upper", 1) else triangles.tril, node.optional(1)
    return triangle(node.input(0), 0 if k is None else k)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: OnnxNode) -> Converted:
    mode = choice(node, "mode", "DCR", "CRD")
    return get_op(onnx=node.op_type)(node.input(0), node.take("blocksize"), mode=mode)


@converts("ReverseSequence")
def _reverse_sequence(node: OnnxNode) -> Variable:
    axes = node.take("time_axis", 0), node.take("batch_axis", 1)
    return sequences.reverse_sequence(node.input(0), node.input(1), *axes)
