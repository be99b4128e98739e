"""Operators that read shapes, or rearrange elements."""

from __future__ import annotations

import itertools
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.onnx.converters.operands import axis_of, known, length_of
from samediff.formats.onnx.converters.table import converts
from samediff.formats.onnx.node import OnnxNode
from samediff.formats.operands import choice
from samediff.ops import (
    arithmetic,
    indexing,
    sequences,
    shapes,
)
from samediff.ops.linalg import triangles
from samediff.ops.padding import pad
from samediff.ops.registry import get_op


@converts("Shape")
def _shape(node: OnnxNode) -> Any:
    start, end = node.take("start", 0), node.take("end", None)
    shape = shapes.shape_of(node.input(0))
    return shape if (start, end) == (0, None) else shape[start:end]


@converts("Reshape")
def _reshape(node: OnnxNode) -> Any:
    return shapes.reshape(*node.inputs, copy_zeros=not node.take("allowzero", 0))


@converts("Flatten")
def _flatten(node: OnnxNode) -> Any:
    return shapes.flatten_2d(node.input(0), node.take("axis", 1))


@converts("Expand")
def _expand(node: OnnxNode) -> Any:
    return shapes.broadcast_to(*node.inputs, both_ways=True)


@converts("Transpose")
def _transpose(node: OnnxNode) -> Any:
    return shapes.transpose(node.input(0), node.take("perm", None))


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Any:
    return shapes.expand_dims(node.input(0), node.moved("axes", 1, 13))


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> Any:
    return shapes.squeeze(node.input(0), node.moved("axes", 1, 13, None))


@converts("Concat")
def _concat(node: OnnxNode) -> Any:
    return shapes.concat(node.inputs, node.take("axis"))


@converts("Slice")
def _slice(node: OnnxNode) -> Any:
    bounds = node.moved("starts", 1, 10), node.moved("ends", 2, 10), node.optional(4)
    return indexing.strided_slice(node.input(0), *bounds, axes=node.moved("axes", 3, 10, None))


@converts("Split")
def _split(node: OnnxNode) -> Any:
    x, axis, count = node.input(0), node.take("axis", 0), len(node.output_names)
    lengths, parts = node.moved("split", 1, 13, None), node.take("num_outputs", None)
    if lengths is None and parts is None:
        return shapes.split(x, count, axis)
    if lengths is None:
        if parts != count:
            raise FormatError(f"num_outputs is {parts}, but it has {count} outputs")
        longest = (length_of(x, axis) + (parts - 1)) // parts
        return shapes.split(x, [longest * part for part in range(1, parts)], axis)
    if (fixed := known(lengths)) is not None:
        lengths = fixed.tolist()
        size = None if x.shape is None else x.shape[axis_of(x, axis)]
        if len(lengths) != count or (isinstance(size, int) and size != sum(lengths)):
            raise FormatError(f"{lengths} are not the lengths of {count} parts of axis {axis}")
    cuts = itertools.accumulate(lengths[part] for part in range(count - 1))
    return shapes.split(x, list(cuts), axis)


@converts("Pad")
def _pad(node: OnnxNode) -> Any:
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
def _trilu(node: OnnxNode) -> Any:
    triangle, k = triangles.triu if node.take("upper", 1) else triangles.tril, node.optional(1)
    return triangle(node.input(0), 0 if k is None else k)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: OnnxNode) -> Any:
    mode = choice(node, "mode", "DCR", "CRD")
    return get_op(onnx=node.op_type)(node.input(0), node.take("blocksize"), mode=mode)


@converts("ReverseSequence")
def _reverse_sequence(node: OnnxNode) -> Any:
    axes = node.take("time_axis", 0), node.take("batch_axis", 1)
    return sequences.reverse_sequence(node.input(0), node.input(1), *axes)
