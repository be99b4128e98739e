"""The tables of a `.fb` file as dataclasses, whose fields are in the order of their slots."""

# The calls in the defaults give fields.
# ruff: noqa: RUF009
from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from samediff.core.dtypes import Array
from samediff.formats.flat_tables import many, one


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


@dataclass(frozen=True)
class IntPair:
    first: int = one(np.int32)
    second: int = one(np.int32)


@dataclass
class FlatArray:
    shape_info: list[int] = many(np.int64)
    buffer: Array | None = one(bytes, None)
    dtype: int = one(np.int8)
    byte_order: int = one(np.int8)


@dataclass
class FlatProperty:
    name: str = one(str, "")
    ints: list[int] = many(np.int32)
    longs: list[int] = many(np.int64)
    doubles: list[float] = many(np.float64)
    arrays: list[FlatArray] = many(FlatArray)
    bools: list[bool] = many(np.bool_)
    strings: list[str] = many(str)
    shape: list[int] = many(np.int32)


@dataclass
class FlatVariable:
    id: IntPair = one(IntPair, IntPair())
    name: str = one(str, "")
    dtype: int = one(np.int8)
    shape: list[int] | None = many(np.int64, optional=True)
    array: FlatArray | None = one(FlatArray, None)
    device: int = one(np.int32)
    kind: int = one(np.int8)
    control_deps: list[str] = many(str)
    control_deps_for_op: list[str] = many(str)
    control_deps_for_var: list[str] = many(str)


@dataclass
class FlatNode:
    id: int = one(np.int32)
    name: str = one(str, "")
    op_type: int = one(np.int8)
    op_num: int = one(np.int64)
    properties: list[FlatProperty] = many(FlatProperty)
    input_ids: list[int] = many(np.int32)
    inputs: list[IntPair] = many(IntPair)
    outputs: list[int] = many(np.int32)
    floats: list[float] = many(np.float64)
    ints: list[int] = many(np.int64)
    bools: list[bool] = many(np.bool_)
    dimensions: list[int] = many(np.int32)
    device: int = one(np.int32)
    scope_id: int = one(np.int32)
    scope_name: str = one(str, "")
    output_names: list[str] = many(str)
    op_name: str = one(str, "")
    output_types: list[int] = many(np.int8)
    scalar: FlatArray | None = one(FlatArray, None)
    control_deps: list[str] = many(str)
    var_control_deps: list[str] = many(str)
    control_dep_for: list[str] = many(str)
    types: list[int] = many(np.int8)


@dataclass
class UpdaterState:
    name: str = one(str, "")
    keys: list[str] = many(str)
    values: list[FlatArray] = many(FlatArray)


@dataclass
class FlatConfiguration:
    id: int = one(np.int64)
    execution_mode: int = one(np.int8)
    profiling_mode: int = one(np.int8)
    output_mode: int = one(np.int8)
    timestats: bool = one(np.bool_, False)


@dataclass
class FlatGraph:
    id: int = one(np.int64)
    variables: list[FlatVariable] = many(FlatVariable)
    nodes: list[FlatNode] = many(FlatNode)
    outputs: list[IntPair] = many(IntPair)
    configuration: FlatConfiguration | None = one(FlatConfiguration, None)
    placeholders: list[str] = many(str)
    losses: list[str] = many(str)
    training_config: str | None = one(str, None)
    updater_state: list[UpdaterState] = many(UpdaterState)
