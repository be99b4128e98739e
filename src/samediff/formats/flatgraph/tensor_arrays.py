"""Reads tensor array ops. Each takes a handle first, and last a flow, here a `TensorList`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import DType
from samediff.core.errors import UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow import Opaque, TensorList
from samediff.formats.flatgraph.call import Call

# The actions that ND4J's list ops name otherwise than TensorFlow's.
_LIST_NAMES = {"": "create", "concat": "stack"}
# What each op does, under both of its names.
ACTIONS = {
    name: action
    for action in ("", "read", "write", "size", "gather", "scatter", "split", "concat")
    for name in (f"tensorarray{action}v3", f"{_LIST_NAMES.get(action, action)}_list")
}
WRITES = ("write", "scatter", "split")


@dataclass(frozen=True, eq=False)
class _Handle(Opaque):
    starts_empty: bool


def create(call: Call, dtype: DType) -> tuple[Any, ...]:
    size = call.inputs[0] if call.inputs else add_constant(call.graph, np.int32(0))
    known = known_value(size)
    handle = _Handle("a tensor array", known is not None and not known.any())
    return handle, TensorList.empty(size, dtype)


def use(call: Call) -> tuple[Any, ...]:
    """Converts any tensor array op other than the one that creates the array."""
    action, (handle, *operands, array) = ACTIONS[call.op_type], call.inputs
    if not isinstance(array, TensorList) or not isinstance(handle, _Handle):
        raise UnsupportedError("it is not plain which writes come before it")
    known = known_value(operands[0]) if operands else None
    if action in WRITES:
        # A list that may grow in a loop takes two passes, so one created with a size stays fixed.
        return (getattr(array, action)(*operands, grow=handle.starts_empty or known is not None),)
    if action == "size":
        return (call.add("identity", array.size),)
    if action == "concat":
        return array.concat()[: len(call.dtypes)]
    if action == "gather" and known is not None and known.ravel().tolist() == [-1]:
        return (array.stack(),)
    return (getattr(array, action)(*operands),)
