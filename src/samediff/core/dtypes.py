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

# NumPy's flag bits for "C-contiguous" and "aligned".
DENSE = 0x0101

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
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
NUMBERS = INTEGERS | FLOATS
# The dtypes that kernels compute with. Complex arithmetic is done on its real parts.
ALL = NUMBERS | {BOOL}
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
# The dtypes that have derivatives.
DIFFERENTIABLE = FLOATS | COMPLEX

# Storage-only dtypes, from model files. They can be moved and cast, but not computed on.
STRING: DType = np.dtype(np.dtypes.StringDType())
FLOAT8_E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
LOW_BIT_FLOATS = frozenset[DType](
    np.dtype(f"float{bits}_{layout}")
    for bits, layouts in [
        (8, ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]),
        (6, ["e2m3fn", "e3m2fn"]),
        (4, ["e2m1fn"]),
    ]
    for layout in layouts
)
LOW_BIT_INTEGERS = frozenset[DType](map(np.dtype, ["int2", "int4", "uint2", "uint4"]))
# In memory, each element of a low-bit dtype takes one whole byte.
LOW_BIT = LOW_BIT_FLOATS | LOW_BIT_INTEGERS
STORAGE_ONLY = LOW_BIT | {STRING}


def name_of(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


_CANONICAL = {dtype: dtype for dtype in ALL | COMPLEX | STORAGE_ONLY}
_BY_NAME = {name_of(dtype): dtype for dtype in _CANONICAL}


def as_dtype(spec: object) -> DType:
    """The supported dtype, in native byte order, for a name, a type or a dtype."""
    if isinstance(spec, np.dtype) and spec in _CANONICAL:
        return _CANONICAL[spec]
    try:
        # NumPy would read some shapes, given here by mistake, as structured dtypes.
        found = None if isinstance(spec, tuple | list | None) else np.dtype(spec)  # type: ignore[call-overload]
        name = None if found is None else "string" if found.kind in "UT" else found.name
    except (TypeError, ValueError):
        name = spec if isinstance(spec, str) else None
    if name not in _BY_NAME:
        known = ", ".join(sorted(map(name_of, ALL | COMPLEX)))
        raise DTypeError(f"dtype {name or repr(spec)} is not supported; choose from {known}")
    return _BY_NAME[name]


def storage_only_error(dtype: DType) -> DTypeError:
    """The error for an attempt to compute with a storage-only dtype."""
    return DTypeError(f"cannot compute with {name_of(dtype)}; use astype to cast to or from it")


def require_integers(dtype: DType, what: str) -> None:
    if dtype not in INTEGERS:
        raise DTypeError(f"{what} must be integers, got {dtype}")


def promote_types(a: DType, b: DType) -> DType:
    """The result type of a pairwise op. Unlike in NumPy, an integer never widens a float."""
    if a == b or b == BOOL:
        return a
    if a == BOOL:
        return b
    if a in STORAGE_ONLY or b in STORAGE_ONLY:
        raise storage_only_error(a if a in STORAGE_ONLY else b)
    if a in COMPLEX or b in COMPLEX:
        return complex_type(promote_types(real_type(a), real_type(b)))
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if a in HALVES and b in HALVES:
        return FLOAT32
    if a in FLOATS or a.kind == b.kind:
        return a if a.itemsize > b.itemsize else b
    if UINT64 in (a, b):
        raise DTypeError(f"no integer type holds both {a} and {b}; cast one of them")
    return np.promote_types(a, b)


def real_type(dtype: DType) -> DType:
    """The dtype of the parts of a complex dtype. Any other is its own."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def complex_type(dtype: DType) -> DType:
    """The complex dtype that holds a floating one. Integers take complex128."""
    return COMPLEX64 if working_type(dtype) in (FLOAT32, COMPLEX64) else COMPLEX128


def double_type(dtype: DType) -> DType:
    """float64, or complex128 for a complex dtype."""
    return COMPLEX128 if dtype in COMPLEX else FLOAT64


def working_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype in HALVES else dtype


def limits_of(dtype: DType) -> Any:
    """NumPy's `finfo` or `iinfo`, for every type of number."""
    describe: Any = ml_dtypes.finfo if dtype in FLOATS | LOW_BIT_FLOATS else ml_dtypes.iinfo
    return describe(dtype)


def extremes(dtype: DType) -> tuple[Scalar, Scalar]:
    """The least and the greatest value of a dtype, infinities included."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    if dtype in COMPLEX:
        raise DTypeError("complex numbers have no order")
    if dtype == STRING or dtype in LOW_BIT_FLOATS:
        raise storage_only_error(dtype)
    limits = limits_of(dtype)
    return int(limits.min), int(limits.max)


def bit_width(dtype: DType) -> int:
    """The bits in one element, without the padding that fills a low-bit element's byte."""
    if dtype == STRING:
        raise DTypeError("a string has no bit pattern")
    return int(limits_of(dtype).bits) if dtype in LOW_BIT else 8 * dtype.itemsize
