"""The dtypes that onnxruntime lacks for an operator, and wider ones that give the same results."""

from __future__ import annotations

from samediff.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, INTEGERS, DType

# The operators that only move elements, and take every dtype.
_MOVING = {
    *("Cast", "BitCast", "Identity", "Shape", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Concat", "Split", "Gather", "GatherElements", "GatherND", "If", "Loop"),
}

_ARITHMETIC = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"

# The integers and bools that each operator runs in. Those that are not listed are left alone.
_DISCRETE = {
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

# These have no float64 kernel. Nothing wider exists, so it takes a series to do without them.
SINGLE_PRECISION_ONLY = frozenset(
    {"Erf", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}
)


def running_type(operator: str, dtype: DType) -> DType:
    """The dtype to compute in. uint64 may wrap into int64, which changes its order."""
    if operator in _MOVING:
        return dtype
    # onnxruntime widens float16 by itself, except where a kernel takes it and then refuses.
    if dtype == BFLOAT16 or (dtype == FLOAT16 and operator == "ScatterElements"):
        return FLOAT32
    if operator not in _DISCRETE or dtype.name in _DISCRETE[operator]:
        return dtype
    if dtype in INTEGERS or dtype.kind == "b":
        return INT32 if dtype.itemsize < 4 else INT64
    return dtype
