"""Widens the dtypes that an operator lacks, in ONNX or in onnxruntime: int16 Max runs in int32."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from samediff.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64, INTEGERS, DType
from samediff.formats.onnx.tensors import code_of

# The operators that only move elements, and take every dtype.
_DATA_MOVEMENT = {
    *("Cast", "BitCast", "Identity", "Shape", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Concat", "Split", "Gather", "GatherElements", "GatherND", "If", "Loop"),
}

_ARITHMETIC = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"

# The integer and bool dtypes that each operator supports. Unlisted operators are left alone.
_INTEGER_KERNELS = {
    name: frozenset(dtypes.split())
    for names, dtypes in {
        "Less LessOrEqual Greater GreaterOrEqual": _ARITHMETIC,
        "Neg": "int8 int16 int32 int64",
        "Max Min Clip": "int8 int32 int64 uint8 uint32 uint64",
        "Where": "int32 int64 uint8",
        "Pad": "bool int8 int32 int64 uint8 uint32 uint64",
        "Trilu": "bool int32 int64",
        "ScatterElements": _ARITHMETIC,
        "ReduceMax ReduceMin ArgMax ArgMin TopK": "int32 int64",
        "ReduceSum ReduceProd CumSum MatMul Einsum": "int32 int64",
    }.items()
    for name in names.split()
}

# These have no float64 kernel, so in float64 they are written with `series/`.
SINGLE_PRECISION_ONLY = frozenset(
    {"Erf", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}
)


def _compute_type(operator: str, dtype: DType) -> DType:
    """The dtype to compute in. uint64 may wrap into int64, which changes its order."""
    if operator in _DATA_MOVEMENT:
        return dtype
    # onnxruntime widens float16 by itself, except where a kernel takes it and then refuses.
    if dtype == BFLOAT16 or (dtype == FLOAT16 and operator == "ScatterElements"):
        return FLOAT32
    if operator not in _INTEGER_KERNELS or dtype.name in _INTEGER_KERNELS[operator]:
        return dtype
    if dtype in INTEGERS or dtype == BOOL:
        return INT32 if dtype.itemsize < 4 else INT64
    return dtype


class LegalTypes(NamedTuple):
    opset: int
    inputs: list[Any]
    outputs: list[DType]


@functools.lru_cache(maxsize=4096)
def legal_types(
    operator: str,
    inputs: Sequence[DType | None],
    outputs: Sequence[DType],
    attributes: frozenset[str],
    lowest: int,
) -> LegalTypes | None:
    """The dtypes to call an operator with, in the first opset from `lowest` on that allows it."""
    for version in range(lowest, onnx.defs.onnx_opset_version() + 1):
        schema = onnx.defs.has(operator, version) and onnx.defs.get_schema(operator, version)
        if schema and attributes <= schema.attributes.keys():
            taken = _legalised(operator, inputs, schema.inputs)
            given = _legalised(operator, outputs, schema.outputs)
            if taken is not None and given is not None:
                return LegalTypes(version, taken, given)
    return None


def _legalised(
    operator: str, dtypes: Sequence[DType | None], formals: Sequence[Any]
) -> list[Any] | None:
    """The dtype to use for each formal parameter, or None if one has no legal dtype."""
    legal = []
    for position, dtype in enumerate(dtypes):
        # The last formal parameter may be variadic.
        allowed = formals[min(position, len(formals) - 1)].types
        if dtype is not None:
            dtype = dtype if len(allowed) == 1 else _compute_type(operator, dtype)
            if f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})" not in allowed:
                return None
        legal.append(dtype)
    return legal
