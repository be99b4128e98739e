"""Reads tensor array ops. Each takes a handle first, and last a flow, here a `TensorList`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.dtypes import DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow import Opaque, TensorList
from samediff.formats.flatgraph.call import Call

# The actions that ND4J's list ops name otherwise than TensorFlow's.
_LIST_NAMES = {"": "create", "concat": "stack", "remove": "delete"}
# What each op does, under both of its names.
ACTIONS = {
    name: action
    for action in ("", "read", "write", "size", "gather", "scatter", "split", "concat", "remove")
    for name in (f"tensorarray{action}v3", f"{_LIST_NAMES.get(action, action)}_list")
}
WRITES = ("write", "scatter", "split")
# How many inputs come between the handle and the flow.
_OPERANDS = {"size": 0, "concat": 0, "read": 1, "gather": 1, "remove": 1} | dict.fromkeys(WRITES, 2)


@dataclass(frozen=True, eq=False)
class _Handle(Opaque):
    starts_empty: bool
    initial: TensorList


def create(call: Call, dtype: DType) -> tuple[Any, ...]:
    size = call.inputs[0] if call.inputs else add_constant(call.graph, np.int32(0))
    known = known_value(size)
    array = TensorList.empty(size, dtype)
    return _Handle("a tensor array", known is not None and not known.any(), array), array


def _parts(action: str, inputs: list[Any]) -> tuple[bool, list[Any], TensorList]:
    """Whether the array started empty, the operands, and the list that the op sees."""
    first, *operands = inputs
    has_flow = len(operands) > _OPERANDS[action]
    flow = operands.pop() if has_flow else first
    if len(operands) != _OPERANDS[action]:
        raise FormatError(f"it has {len(inputs)} inputs")
    # In a graph built in Java, the handle is the first flow, and a flow serves as a handle.
    if isinstance(flow, _Handle) and has_flow and action in WRITES:
        flow = flow.initial
    if not isinstance(flow, TensorList) or not isinstance(first, _Handle | TensorList):
        raise UnsupportedError("it is not plain which writes come before it")
    return isinstance(first, _Handle) and first.starts_empty, operands, flow


def _without(array: TensorList, position: int | None, call: Call) -> TensorList:
    count = len(array.items)
    if position is None or not -count <= position < count or max(array.items) >= count:
        raise UnsupportedError("unless it and the writes before it have fixed positions")
    kept = [x for i, x in sorted(array.items.items()) if i != position % count]
    size = add_constant(call.graph, np.int32(count - 1))
    return replace(array, size=size, items=dict(enumerate(kept)))


def use(call: Call) -> tuple[Any, ...]:
    """Converts any tensor array op other than the one that creates the array."""
    action, inputs = ACTIONS[call.op_type], call.inputs
    if action == "remove" and len(inputs) == 1:
        inputs = [*inputs, add_constant(call.graph, np.int64(call.ints(0, -1)[0]))]
    starts_empty, operands, array = _parts(action, inputs)
    known = known_value(operands[0]) if operands else None
    position = int(known.item()) if known is not None and known.size == 1 else None
    if action == "remove":
        return (_without(array, position, call),)
    if action == "scatter" and position == -1:
        operands[0], known = call.add("range", call.add("size_at", operands[1], 0)), None
    if action in WRITES:
        # A list that was created with a size stays fixed, so that its carry keeps one shape.
        grow = starts_empty or known is not None or action == "scatter"
        return (getattr(array, action)(*operands, grow=grow),)
    if action == "size":
        return (call.add("identity", array.size),)
    if action == "concat":
        return array.concat()[: len(call.dtypes)]
    if action == "gather" and position == -1:
        return (array.stack(),)
    if action == "read" and position is not None and position < 0:
        operands = [array.size + position]
    return (getattr(array, action)(*operands),)
