"""TensorFlow's element types, shapes and tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import (
    BOOL,
    COMPLEX,
    HALVES,
    UINT8,
    UINT16,
    Array,
    DType,
    as_dtype,
    real_type,
)
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import read_only
from samediff.formats.tensorflow.messages import REFERENCE, TYPE_NAMES

# Each type that we have, and the field in which a tensor lists elements of that type.
_TYPES = {
    "FLOAT": ("float32", "float_val"),
    "DOUBLE": ("float64", "double_val"),
    "HALF": ("float16", "half_val"),
    "BFLOAT16": ("bfloat16", "half_val"),
    "COMPLEX64": ("complex64", "scomplex_val"),
    "COMPLEX128": ("complex128", "dcomplex_val"),
    "BOOL": ("bool", "bool_val"),
    "INT8": ("int8", "int_val"),
    "INT16": ("int16", "int_val"),
    "INT32": ("int32", "int_val"),
    "INT64": ("int64", "int64_val"),
    "UINT8": ("uint8", "int_val"),
    "UINT16": ("uint16", "int_val"),
    "UINT32": ("uint32", "uint32_val"),
    "UINT64": ("uint64", "uint64_val"),
}


def type_name(code: int) -> str:
    plain = code - REFERENCE if code > REFERENCE else code
    return TYPE_NAMES[plain] if 0 <= plain < len(TYPE_NAMES) else f"number {code}"


def is_supported(code: int) -> bool:
    return type_name(code) in _TYPES


def dtype_of(code: int) -> DType:
    if not is_supported(code):
        raise UnsupportedError(f"the type {type_name(code).lower()} is not supported")
    return as_dtype(_TYPES[type_name(code)][0])


def shape_of(proto: Any) -> list[int | None] | None:
    """None stands for an unknown size, or for the whole shape if its rank is unknown."""
    return None if proto.unknown_rank else [x.size if x.size >= 0 else None for x in proto.dim]


def fixed_shape(proto: Any, dtype: DType) -> tuple[int, ...]:
    shape = tuple(x.size for x in proto.dim)
    if proto.unknown_rank or min(shape, default=0) < 0:
        raise FormatError("a stored tensor has an unknown size")
    limits.check_tensor(shape, dtype.itemsize, "a stored tensor")
    return shape


def from_content(content: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A dense, read-only array of little-endian elements."""
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise FormatError(f"{len(content)} bytes are not a {dtype} tensor of shape {shape}")
    # Native code relies on a bool being 0 or 1.
    flat = np.frombuffer(content, UINT8) != 0 if dtype == BOOL else np.frombuffer(content, dtype)
    return read_only(flat.reshape(shape))


def array_of(tensor: Any) -> Array:
    dtype = dtype_of(tensor.dtype)
    shape = fixed_shape(tensor.tensor_shape, dtype)
    if tensor.tensor_content:
        return from_content(tensor.tensor_content, dtype, shape)
    listed = np.array(getattr(tensor, _TYPES[type_name(tensor.dtype)][1]))
    if dtype in COMPLEX:
        if len(listed) % 2:
            raise FormatError(f"a {dtype} tensor lists a real part without its imaginary part")
        listed = listed.astype(real_type(dtype)).view(dtype)
    values = listed.astype(UINT16).view(dtype) if dtype in HALVES else listed.astype(dtype)
    if dtype.name == "uint64":
        values = np.array(list(tensor.uint64_val), dtype)
    # The last element that is listed fills the rest, and with none they are all 0.
    count = math.prod(shape)
    limits.current_usage().add_bytes(count * dtype.itemsize)
    flat = np.full(count, values[-1] if len(values) else 0, dtype)
    flat[: len(values)] = values[:count]
    return read_only(flat.reshape(shape))
