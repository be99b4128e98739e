"""Ops that read shapes, or rearrange elements."""

from __future__ import annotations

import itertools

import numpy as np

from samediff.core.dtypes import INT32
from samediff.core.errors import ShapeError
from samediff.formats.constants import present_value
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import choice, in_dtype, length_of
from samediff.formats.tensorflow.converters.direct import converts_directly, direct
from samediff.formats.tensorflow.converters.operands import elements, fixed
from samediff.formats.tensorflow.node import CONVERTERS, Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import logic, rearranging, sequences, shapes
from samediff.ops.padding import pad

converts_directly("""
    BroadcastArgs BroadcastTo DeepCopy ExpandDims InvertPermutation ReverseV2 Roll Tile
    Transpose
""")


CONVERTERS.update(
    Pack=lambda node: shapes.stack(node.inputs, node.take("axis", 0)),
    Reverse=lambda node: rearranging.reverse(node.input(0), np.flatnonzero(fixed(node, 1))),
    Split=lambda node: shapes.split(node.input(1), node.take("num_split"), node.input(0)),
    Unpack=lambda node: shapes.unstack(node.input(0), node.take("axis", 0), node.take("num")),
)


@converts("Shape", "Size", "Rank")
def _measure(node: TensorFlowNode) -> Variable:
    return in_dtype(direct(node), node.take("out_type", INT32))


@converts("ShapeN")
def _shapes(node: TensorFlowNode) -> Converted:
    return tuple(in_dtype(shapes.shape_of(x), node.take("out_type", INT32)) for x in node.inputs)


@converts("Reshape")
def _reshape(node: TensorFlowNode) -> Converted:
    shape = present_value(node.input(1))
    if shape is not None and shape.all():
        return direct(node)
    return shapes.reshape(*node.inputs, skip_zeros=True)


@converts("EnsureShape")
def _ensure_shape(node: TensorFlowNode) -> Variable:
    x, shape = node.input(0), node.take("shape")
    if shape is None:
        return x
    # A transpose insists on the rank, and a reshape on the one size that it names.
    x = x if x.ndim == len(shape) else x.transpose(list(range(len(shape))))
    for axis, size in enumerate(shape):
        if size is not None and (x.shape is None or x.shape[axis] != size):
            x = x.reshape([size if i == axis else length_of(x, i) for i in range(len(shape))])
    return x


@converts("Squeeze")
def _squeeze(node: TensorFlowNode) -> Variable:
    return shapes.squeeze(node.input(0), sorted(set(node.take("squeeze_dims", []))) or None)


@converts("ConcatV2", "Concat")
def _concat(node: TensorFlowNode) -> Converted:
    parts, axis = node.inputs, -1 if node.op_type == "ConcatV2" else 0
    along = node.input(axis)
    del parts[axis]
    return shapes.concat(parts, along)


@converts("ParallelConcat")
def _parallel_concat(node: TensorFlowNode) -> Converted:
    node.ignore("shape")
    return shapes.concat(node.inputs)


@converts("SplitV")
def _split_by_lengths(node: TensorFlowNode) -> Converted:
    x, (axis,) = node.input(0), elements(node.input(2), 1)
    lengths = elements(node.input(1), node.take("num_split"))
    total = length_of(x, axis) if isinstance(axis, int) else shapes.size_at(x, axis)
    # One length may be -1, which takes what the others leave.
    rest = total - sum(lengths) - 1
    lengths = [
        (rest if n == -1 else n) if isinstance(n, int) else logic.where(n == -1, rest, n)
        for n in lengths
    ]
    if all(isinstance(n, int) for n in (total, *lengths)) and (
        sum(lengths) != total or min(lengths, default=0) < 0
    ):
        raise ShapeError(f"cannot split a size of {total} into parts of {lengths}")
    return shapes.split(x, list(itertools.accumulate(lengths[:-1])), axis)


def _widths(node: TensorFlowNode) -> Variable:
    """The pad widths, with a check that none is negative, unless they are symbolic sizes."""
    widths = node.input(1)
    return nonnegative(widths) if widths.tensor.type.known_value is None else widths


@converts("Pad", "PadV2")
def _pad(node: TensorFlowNode) -> Variable:
    return pad(node.input(0), _widths(node), "constant", *node.inputs[2:])


@converts("MirrorPad")
def _mirror_pad(node: TensorFlowNode) -> Variable:
    return pad(node.input(0), _widths(node), choice(node, "mode", "REFLECT", "SYMMETRIC").lower())


@converts("ReverseSequence")
def _reverse_sequence(node: TensorFlowNode) -> Variable:
    axes = node.take("seq_dim"), node.take("batch_dim", 0)
    return sequences.reverse_sequence(node.input(0), node.input(1), *axes)
