"""Sequences and optionals, which exist only while importing.

A sequence is a list of Variables, or `Stacked`. An optional is its element, or None.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.errors import ExecutionError, FormatError, OutOfRangeError, UnsupportedError
from samediff.formats.constants import known_value, present_value
from samediff.formats.onnx.converters.control_flow import moved_axis
from samediff.formats.onnx.converters.operands import axis_of, sizes_in
from samediff.formats.onnx.node import Converted, OnnxNode, Stacked, converts
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, shapes


def _position(x: Variable, length: int, *, may_append: bool = False) -> int:
    known = known_value(x)
    if known is None or known.size != 1:
        raise UnsupportedError("a position in a sequence must be one constant")
    position = int(known.item())
    if not -length <= position < length + may_append:
        raise OutOfRangeError(f"position {position} is outside a sequence of {length}")
    return position + length * (position < 0)


def _rows(node: OnnxNode) -> Variable | None:
    """The stacked elements of the first input, if it is a sequence of dynamic length."""
    return node.values[0].rows if node.values and isinstance(node.values[0], Stacked) else None


@converts("SequenceEmpty")
def _empty(node: OnnxNode) -> list[Variable]:
    node.take("dtype", None)
    return []


@converts("SequenceConstruct")
def _construct(node: OnnxNode) -> list[Variable]:
    return node.inputs


@converts("SequenceLength")
def _length(node: OnnxNode) -> Converted:
    rows = _rows(node)
    return np.int64(len(node.sequence(0))) if rows is None else shapes.size_at(rows, 0)


@converts("SequenceAt")
def _at(node: OnnxNode) -> Converted:
    if (rows := _rows(node)) is not None:
        return indexing.gather(rows, node.input(1).reshape(()))
    items, position = node.sequence(0), node.input(1)
    kinds = {x.tensor.type.shape for x in items}
    if present_value(position) is None and len(kinds) == 1 and None not in kinds:
        return indexing.gather(shapes.stack(items), position.reshape(()))
    return items[_position(position, len(items))]


@converts("SequenceInsert")
def _insert(node: OnnxNode) -> list[Variable]:
    items, given = node.sequence(0), node.optional(2)
    at = len(items) if given is None else _position(given, len(items), may_append=True)
    return [*items[:at], node.input(1), *items[at:]]


@converts("SequenceErase")
def _erase(node: OnnxNode) -> list[Variable]:
    items, given = node.sequence(0), node.optional(1)
    if not items:
        raise OutOfRangeError("the sequence is empty")
    at = len(items) - 1 if given is None else _position(given, len(items))
    return items[:at] + items[at + 1 :]


@converts("ConcatFromSequence")
def _join(node: OnnxNode) -> Converted:
    axis, is_new, rows = node.take("axis"), node.take("new_axis", 0), _rows(node)
    if rows is None:
        return (shapes.stack if is_new else shapes.concat)(node.sequence(0), axis)
    if is_new:
        return moved_axis(rows, 0, axis)
    if not 1 - rank_of(rows) <= axis < rank_of(rows) - 1:
        raise FormatError(f"axis {axis} is out of range for rank {rank_of(rows) - 1}")
    (count, *shape), axis = sizes_in(rows), axis % (rank_of(rows) - 1)
    shape[axis] = shape[axis] * count
    return moved_axis(rows, 0, axis).reshape(shape)


@converts("SplitToSequence")
def _split(node: OnnxNode) -> list[Variable] | Stacked:
    x, split = node.input(0), node.optional(1)
    axis, keeps_axis = node.take("axis", 0), node.take("keepdims", 1)
    lengths = np.int64(1) if split is None else known_value(split)
    if lengths is None:
        raise UnsupportedError("the lengths of the parts must be constants")
    size = None if x.shape is None else x.shape[axis_of(x, axis)]
    if lengths.ndim:
        if (lengths < 0).any() or (isinstance(size, int) and lengths.sum() != size):
            raise FormatError(f"a size of {size} cannot be split into {lengths.tolist()}")
        ends = np.cumsum(lengths).tolist()
        return list(shapes.split(x, ends, axis)[:-1])
    step = int(lengths)
    # The standard ignores keepdims if there is a split, but PyTorch writes `unbind` with both.
    drops_axis = step == 1 and not keeps_axis
    if not isinstance(size, int):
        if step != 1:
            raise UnsupportedError("an axis whose size is open can be split only into parts of 1")
        rows = moved_axis(x, axis, 0)
        return Stacked(rows if drops_axis else shapes.expand_dims(rows, axis_of(x, axis) + 1))
    if step < 1:
        raise FormatError(f"the parts cannot have a length of {step}")
    if not size:
        return []
    limits.check_parts(size // step)
    if drops_axis:
        return list(shapes.unstack(x, axis))
    return list(shapes.split(x, list(range(step, size, step)), axis))


@converts("SequenceMap")
def _map(node: OnnxNode) -> tuple[list[Variable], ...]:
    body, length = node.take("body"), len(node.sequence(0))
    columns = [x if isinstance(x, list) else [x] * length for x in node.values]
    if any(len(column) != length for column in columns):
        raise ExecutionError("the sequences differ in length")
    rows = [node.scope.run_subgraph(body, row) for row in zip(*columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(len(body.output)))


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
