"""Sequences and optionals.

A sequence is a list of Variables while its length is fixed, and otherwise a `PackedSequence`. An
optional is its element, or None.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from samediff.core import limits
from samediff.core.dtypes import INT64
from samediff.core.errors import ExecutionError, FormatError, OutOfRangeError, UnsupportedError
from samediff.formats.constants import known_value, present_value, source_of
from samediff.formats.onnx.converters.carried import (
    EmptySequence,
    is_sequence,
    packed,
    tensors_only,
)
from samediff.formats.onnx.converters.control_flow import moved_axis
from samediff.formats.onnx.converters.native_loops import Iteration, NativeLoop
from samediff.formats.onnx.converters.operands import as_scalar, axis_of, is_made_by
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.formats.sequences import PackedSequence, PartType
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, shapes
from samediff.ops.checks import checked


def _position(x: Variable, length: int, *, may_append: bool = False) -> int:
    known = known_value(x)
    if known is None or known.size != 1:
        raise UnsupportedError("a position in a sequence must be one constant")
    position = int(known.item())
    if not -length <= position < length + may_append:
        raise OutOfRangeError(f"position {position} is outside a sequence of {length}")
    return position + length * (position < 0)


def _if_packed(node: OnnxNode, position: Variable | None = None) -> PackedSequence | None:
    """The first input in packed form, unless its length and the position are both fixed."""
    if node.values and isinstance(node.values[0], PackedSequence):
        return node.values[0]
    if position is None or present_value(position) is not None:
        return None
    return packed(node.graph, node.sequence(0))


@converts("SequenceEmpty")
def _empty(node: OnnxNode) -> list[Variable]:
    empty = EmptySequence()
    empty.dtype = dtype_of(node.take("dtype", onnx.TensorProto.FLOAT))
    return empty


@converts("SequenceConstruct")
def _construct(node: OnnxNode) -> list[Variable]:
    return node.inputs


@converts("SequenceLength")
def _length(node: OnnxNode) -> Converted:
    sequence = _if_packed(node)
    return np.int64(len(node.sequence(0))) if sequence is None else sequence.length()


@converts("SequenceAt")
def _at(node: OnnxNode) -> Converted:
    position = node.input(1)
    if (sequence := _if_packed(node, position)) is not None:
        return sequence.at(as_scalar(position))
    items = node.sequence(0)
    return items[_position(position, len(items))]


@converts("SequenceInsert")
def _insert(node: OnnxNode) -> Converted:
    given = node.optional(2)
    if (sequence := _if_packed(node, given)) is not None:
        return sequence.inserted(node.input(1), as_scalar(given))
    items = node.sequence(0)
    at = len(items) if given is None else _position(given, len(items), may_append=True)
    return [*items[:at], node.input(1), *items[at:]]


@converts("SequenceErase")
def _erase(node: OnnxNode) -> Converted:
    given = node.optional(1)
    if (sequence := _if_packed(node, given)) is not None:
        return sequence.erased(as_scalar(given))
    items = node.sequence(0)
    if not items:
        raise OutOfRangeError("the sequence is empty")
    at = len(items) - 1 if given is None else _position(given, len(items))
    return items[:at] + items[at + 1 :]


@converts("ConcatFromSequence")
def _join(node: OnnxNode) -> Converted:
    axis, is_new = node.take("axis"), node.take("new_axis", 0)
    if (sequence := _if_packed(node)) is None:
        return (shapes.stack if is_new else shapes.concat)(node.sequence(0), axis)
    return moved_axis(sequence.stacked(), 0, axis) if is_new else sequence.joined(axis)


@converts("SplitToSequence")
def _split(node: OnnxNode) -> Converted:
    x, split = node.input(0), node.optional(1)
    axis, keeps_axis = node.take("axis", 0), node.take("keepdims", 1)
    lengths = np.int64(1) if split is None else known_value(split)
    if lengths is None:
        return _split_as_computed(x, in_dtype(node.input(1), INT64), axis_of(x, axis))
    size = None if x.shape is None else x.shape[axis_of(x, axis)]
    if lengths.ndim:
        if (lengths < 0).any() or (isinstance(size, int) and lengths.sum() != size):
            raise FormatError(f"a size of {size} cannot be split into {lengths.tolist()}")
        ends = np.cumsum(lengths).tolist()
        return list(shapes.split(x, ends, axis)[:-1])
    step = int(lengths)
    if step < 1:
        raise FormatError(f"the parts cannot have a length of {step}")
    # The standard ignores keepdims if there is a split, but PyTorch writes `unbind` with both.
    drops_axis = step == 1 and not keeps_axis
    if not isinstance(size, int):
        if step != 1:
            return _split_as_computed(x, in_dtype(node.input(1), INT64), axis_of(x, axis))
        rows = moved_axis(x, axis, 0)
        kept = rows if drops_axis else shapes.expand_dims(rows, axis_of(x, axis) + 1)
        return PackedSequence.of_rows(kept)
    if not size:
        return []
    limits.check_parts(size // step)
    if drops_axis:
        return list(shapes.unstack(x, axis))
    return list(shapes.split(x, list(range(step, size, step)), axis))


def _split_as_computed(x: Variable, split: Variable, axis: int) -> PackedSequence:
    """`split` is the length of each part, or one length for all but the last."""
    if not rank_of(split):
        size = shapes.size_at(x, axis)
        step = checked(split, split > 0, "the length of the parts must be positive")
        split = arithmetic.minimum(step, size - iota(x, -(-size // step)) * step)
    parts, source = PackedSequence.of_split(x, split, axis), source_of(split.tensor)
    if source.producer and is_made_by(source, "fill"):
        # PyTorch's repeat_interleave splits by a vector of ones, and uses the parts as sizes.
        each = known_value(variable_of(source.producer.inputs[-1]))
        if each is not None and each.shape == () and each >= 0:
            shape = [int(each) if i == axis else n for i, n in enumerate(parts.part.shape or ())]
            return parts.as_type(PartType(x.dtype, tuple(shape)))
    return parts


@converts("SequenceMap")
def _map(node: OnnxNode) -> tuple[Any, ...]:
    body = node.take("body")
    if any(isinstance(x, PackedSequence) for x in node.values):
        return tuple(_map_in_a_loop(node, body))
    length = len(node.sequence(0))
    columns = [x if isinstance(x, list) else [x] * length for x in node.values]
    if any(len(column) != length for column in columns):
        raise ExecutionError("the sequences differ in length")
    rows = [node.scope.run_subgraph(body, row) for row in zip(*columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(len(body.output)))


def _map_in_a_loop(node: OnnxNode, body: Any) -> list[Any]:
    inputs: list[Any] = [packed(node.graph, x) if is_sequence(x) else x for x in node.values]
    count, *others = (x.length() for x in inputs if is_sequence(x))
    for other in others:
        count = checked(count, other == count, "the sequences differ in length")

    def step(index: Variable, test: Variable, outputs: list[Any]) -> Iteration:
        arguments = [x.at(index) if is_sequence(x) else x for x in inputs]
        parts = tensors_only(node.scope.run_subgraph(body, arguments))
        return Iteration(test, [a.inserted(x) for a, x in zip(outputs, parts, strict=True)], [])

    return NativeLoop(node.graph, [[] for _ in body.output], step).counted(count)


def _element(node: OnnxNode) -> Any:
    return node.values[0] if node.values else None


@converts("Optional")
def _optional(node: OnnxNode) -> Converted:
    node.take("type", None)
    return _element(node)


@converts("OptionalHasElement")
def _has_element(node: OnnxNode) -> Converted:
    return np.bool_(_element(node) is not None)


@converts("OptionalGetElement")
def _get_element(node: OnnxNode) -> Converted:
    if _element(node) is None:
        raise ExecutionError("the optional is empty")
    return _element(node)
