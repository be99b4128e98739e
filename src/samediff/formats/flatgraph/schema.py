"""The tables of a `.fb` file as dataclasses, whose fields are in the order of their slots."""

# The calls in the defaults give fields.
# ruff: noqa: RUF009
from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from samediff.core.dtypes import Array


class VarType(IntEnum):
    VARIABLE = 0
    CONSTANT = 1
    ARRAY = 2
    PLACEHOLDER = 3


class OpType(IntEnum):
    """The kinds of op that are written. A file may hold others, which are read by name."""

    TRANSFORM_FLOAT = 0
    TRANSFORM_SAME = 1
    TRANSFORM_BOOL = 2
    TRANSFORM_STRICT = 3
    REDUCE_FLOAT = 5
    REDUCE_SAME = 6
    REDUCE_LONG = 7
    REDUCE_BOOL = 8
    SCALAR = 10
    REDUCE_3 = 16
    SUMMARYSTATS = 17
    RANDOM = 20
    CUSTOM = 21
    LOGIC = 119


def _one(kind: Any, default: Any = 0) -> Any:
    """`kind` is a NumPy scalar type, `str`, `bytes` or a table."""
    return field(default=default, metadata={"kind": kind, "many": False})


def _many(kind: Any, *, optional: bool = False) -> Any:
    metadata = {"kind": kind, "many": True}
    return field(default_factory=(lambda: None) if optional else list, metadata=metadata)


@dataclass(frozen=True)
class IntPair:
    first: int = _one(np.int32)
    second: int = _one(np.int32)


@dataclass
class FlatArray:
    shape_info: list[int] = _many(np.int64)
    buffer: Array | None = _one(bytes, None)
    dtype: int = _one(np.int8)
    byte_order: int = _one(np.int8)


@dataclass
class FlatProperty:
    name: str = _one(str, "")
    ints: list[int] = _many(np.int32)
    longs: list[int] = _many(np.int64)
    doubles: list[float] = _many(np.float64)
    arrays: list[FlatArray] = _many(FlatArray)
    bools: list[bool] = _many(np.bool_)
    strings: list[str] = _many(str)
    shape: list[int] = _many(np.int32)


@dataclass
class FlatVariable:
    id: IntPair = _one(IntPair, IntPair())
    name: str = _one(str, "")
    dtype: int = _one(np.int8)
    shape: list[int] | None = _many(np.int64, optional=True)
    array: FlatArray | None = _one(FlatArray, None)
    device: int = _one(np.int32)
    kind: int = _one(np.int8)
    control_deps: list[str] = _many(str)
    control_deps_for_op: list[str] = _many(str)
    control_deps_for_var: list[str] = _many(str)


@dataclass
class FlatNode:
    id: int = _one(np.int32)
    name: str = _one(str, "")
    op_type: int = _one(np.int8)
    op_num: int = _one(np.int64)
    properties: list[FlatProperty] = _many(FlatProperty)
    input_ids: list[int] = _many(np.int32)
    inputs: list[IntPair] = _many(IntPair)
    outputs: list[int] = _many(np.int32)
    floats: list[float] = _many(np.float64)
    ints: list[int] = _many(np.int64)
    bools: list[bool] = _many(np.bool_)
    dimensions: list[int] = _many(np.int32)
    device: int = _one(np.int32)
    scope_id: int = _one(np.int32)
    scope_name: str = _one(str, "")
    output_names: list[str] = _many(str)
    op_name: str = _one(str, "")
    output_types: list[int] = _many(np.int8)
    scalar: FlatArray | None = _one(FlatArray, None)
    control_deps: list[str] = _many(str)
    var_control_deps: list[str] = _many(str)
    control_dep_for: list[str] = _many(str)
    types: list[int] = _many(np.int8)


@dataclass
class UpdaterState:
    name: str = _one(str, "")
    keys: list[str] = _many(str)
    values: list[FlatArray] = _many(FlatArray)


@dataclass
class FlatConfiguration:
    id: int = _one(np.int64)
    execution_mode: int = _one(np.int8)
    profiling_mode: int = _one(np.int8)
    output_mode: int = _one(np.int8)
    timestats: bool = _one(np.bool_, False)


@dataclass
class FlatGraph:
    id: int = _one(np.int64)
    variables: list[FlatVariable] = _many(FlatVariable)
    nodes: list[FlatNode] = _many(FlatNode)
    outputs: list[IntPair] = _many(IntPair)
    configuration: FlatConfiguration | None = _one(FlatConfiguration, None)
    placeholders: list[str] = _many(str)
    losses: list[str] = _many(str)
    training_config: str | None = _one(str, None)
    updater_state: list[UpdaterState] = _many(UpdaterState)
