"""The supported dtypes, which are NumPy's own objects, and their promotion."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from samediff.core.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Scalar: TypeAlias = bool | int | float

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
NUMBERS = INTEGERS | FLOATS
ALL = NUMBERS | {BOOL}

_CANONICAL = {dtype: dtype for dtype in ALL}
_BY_NAME = {dtype.name: dtype for dtype in ALL}


def as_dtype(spec: object) -> DType:
    """The supported dtype, in native byte order, that a name, type or dtype stands for."""
    if isinstance(spec, np.dtype) and spec in _CANONICAL:
        return _CANONICAL[spec]
    try:
        name = None if spec is None else np.dtype(spec).name  # type: ignore[call-overload]
    except (TypeError, ValueError):
        name = None
    if name not in _BY_NAME:
        known = ", ".join(sorted(_BY_NAME))
        raise DTypeError(f"dtype {name or repr(spec)} is not supported; choose from {known}")
    return _BY_NAME[name]


def promote_types(a: DType, b: DType) -> DType:
    """The result type of a pairwise op. Unlike in NumPy, an integer never widens a float."""
    if a == b or b == BOOL:
        return a
    if a == BOOL:
        return b
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if a in HALVES and b in HALVES:
        return FLOAT32
    if a in FLOATS or a.kind == b.kind:
        return a if a.itemsize > b.itemsize else b
    if UINT64 in (a, b):
        raise DTypeError(f"no integer type holds both {a} and {b}; cast one of them")
    return np.promote_types(a, b)


def working_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype in HALVES else dtype


def extremes(dtype: DType) -> tuple[Scalar, Scalar]:
    """The least and the greatest value of a dtype, infinities included."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)
