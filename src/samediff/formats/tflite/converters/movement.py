"""Operators that rearrange or pick elements, and take their operands otherwise than TensorFlow."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT32, UINT8
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import length_of, rank_of
from samediff.formats.tensorflow.converters.operands import elements
from samediff.formats.tflite.converters.borrowed import as_tensorflow
from samediff.formats.tflite.converters.fused import activated
from samediff.formats.tflite.node import LiteNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, shapes

# TensorFlow's op, and the position of an input that is a scalar there but may be a vector here.
_WITH_SCALAR = {
    "ARG_MAX": ("ArgMax", 1),
    "ARG_MIN": ("ArgMin", 1),
    "EXPAND_DIMS": ("ExpandDims", 1),
    "PADV2": ("PadV2", 2),
    "SPLIT": ("Split", 0),
    "TOPK_V2": ("TopKV2", 1),
}


@converts(*_WITH_SCALAR)
def _with_scalar(node: LiteNode) -> Any:
    op_type, position = _WITH_SCALAR[node.op_type]
    inputs = [x for x in node.values if x is not None]
    if position < len(inputs) and inputs[position].ndim != 0:
        inputs[position] = inputs[position].reshape(())
    return as_tensorflow(node, op_type, inputs)


@converts("RESHAPE")
def _reshape(node: LiteNode) -> Any:
    shape, stated = node.optional(1), node.take("new_shape", [])
    if shape is None or shape.ndim not in (1, None):
        # The first files wrote a scalar's shape as [0].
        shape = node.constant([] if stated == [0] else stated, INT32)
    return as_tensorflow(node, "Reshape", [node.input(0), shape])


@converts("CONCATENATION")
def _concatenate(node: LiteNode) -> Variable:
    return activated(node, shapes.concat(node.inputs, node.take("axis", 0)))


@converts("MIRROR_PAD")
def _mirror_pad(node: LiteNode) -> Any:
    return as_tensorflow(node, "MirrorPad", mode=node.take_one_of("mode", "REFLECT", "SYMMETRIC"))


@converts("STRIDED_SLICE")
def _strided_slice(node: LiteNode) -> Any:
    x, begin, end, strides = map(node.input, range(4))
    end = begin + end if node.take("offset", False) else end
    return as_tensorflow(node, "StridedSlice", [x, begin, end, strides])


@converts("GATHER")
def _gather(node: LiteNode) -> Any:
    axis = node.constant(node.take("axis", 0), INT32)
    return as_tensorflow(node, "GatherV2", [node.input(0), node.input(1), axis])


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(node: LiteNode) -> Variable:
    table, quantisation, weights = node.input(1), node.quantisation(1), node.context.weights
    is_hybrid = quantisation and quantisation.dtype == UINT8 != node.result_type()
    if is_hybrid and weights.is_stored(node.source(1)):
        table = weights.unsigned(node.source(1))
    return indexing.gather(table, nonnegative(node.input(0)))


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(node: LiteNode) -> Variable:
    """The starts are moved so that the update lies within x."""
    x, update = node.input(0), node.input(1)
    key = []
    for axis, start in enumerate(elements(node.input(2), rank_of(x))):
        length, room = length_of(update, axis), length_of(x, axis) - length_of(update, axis)
        if isinstance(room, int) and room == 0:
            key.append(slice(None))
            continue
        start = (node.constant(start) if isinstance(start, int) else start).clip(0, room)
        key.append(slice(start, start + length))
    return x.at[tuple(key)].set(update)
