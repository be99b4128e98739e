"""ND4J's type codes and arrays."""

from __future__ import annotations

import itertools
import math
from typing import Literal

import numpy as np

from samediff.core import dtypes, limits
from samediff.core.dtypes import Array, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.flatgraph.schema import FlatArray

# Each dtype's code, and the flags that name it in an array's shape information.
_UNSIGNED = 1 << 23
_TYPES: dict[DType, tuple[int, int]] = {
    dtypes.BOOL: (1, 1 << 19),
    dtypes.FLOAT16: (3, 1 << 12),
    dtypes.FLOAT32: (5, 1 << 13),
    dtypes.FLOAT64: (6, 1 << 14),
    dtypes.INT8: (7, 1 << 15),
    dtypes.INT16: (8, 1 << 16),
    dtypes.INT32: (9, 1 << 17),
    dtypes.INT64: (10, 1 << 18),
    dtypes.UINT8: (11, 1 << 15 | _UNSIGNED),
    dtypes.UINT16: (12, 1 << 16 | _UNSIGNED),
    dtypes.UINT32: (13, 1 << 17 | _UNSIGNED),
    dtypes.UINT64: (14, 1 << 18 | _UNSIGNED),
    dtypes.BFLOAT16: (17, 1 << 11),
    dtypes.STRING: (50, 1 << 20),
}
DTYPES = {code: dtype for dtype, (code, _) in _TYPES.items()}

_EMPTY = 8
ROW_MAJOR, COLUMN_MAJOR = ord("c"), ord("f")


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"the data type {code} of a .fb file is not supported")
    return DTYPES[code]


def code_of(dtype: DType) -> int:
    if dtype not in _TYPES:
        raise UnsupportedError(f"upstream has no {dtype}")
    return _TYPES[dtype][0]


def read_array(flat: FlatArray, owner_type: int | None = None) -> Array:
    """A dense, read-only copy. An empty array's dtype may be wrong, so it takes `owner_type`."""
    info = flat.shape_info
    if not info or len(info) != 2 * info[0] + 4 or min(info[: info[0] + 1]) < 0:
        raise FormatError(f"an array has the malformed shape information {info}")
    shape = info[1 : 1 + info[0]]
    declared = dtype_of(owner_type or flat.dtype)
    limits.check_tensor(shape, declared.itemsize, "an array")
    size = math.prod(shape)
    order: Literal["C", "F"] = "F" if info[-1] == COLUMN_MAJOR else "C"
    data = np.empty(0, np.uint8) if flat.buffer is None else flat.buffer
    if info[-3] & _EMPTY or 0 in shape:
        array = np.zeros(shape if 0 in shape else [0], declared)
    elif (dtype := dtype_of(flat.dtype)) == dtypes.STRING:
        texts = _read_strings(data.tobytes(), size)
        array = np.array(texts, dtype).reshape(shape, order=order).copy()
    else:
        if len(data) < size * dtype.itemsize:
            raise FormatError(f"an array of shape {tuple(shape)} has too few bytes")
        # As unsigned words, since bfloat16 has no byte order in NumPy.
        words = np.frombuffer(data, f"{'>' if flat.byte_order else '<'}u{dtype.itemsize}", size)
        words = words.reshape(shape, order=order)
        native = dtype if dtype == dtypes.BOOL else f"=u{dtype.itemsize}"
        array = words.astype(native, order="C").view(dtype)
    array.setflags(write=False)
    return array


def _read_strings(data: bytes, count: int) -> list[str]:
    """Offsets come before the text. In an older form they are big-endian, and follow the count."""
    is_old = any(data[:8])
    start = 8 * (count + 1 + is_old)
    if len(data) < start:
        raise FormatError(f"an array of {count} strings has too few bytes")
    offsets = np.frombuffer(data, ">i8" if is_old else "<i8", count + 1, 8 * is_old).tolist()
    if offsets != sorted(offsets):
        raise FormatError("the strings of an array overlap")
    spans = itertools.pairwise(offsets)
    return [data[start + a : start + b].decode(errors="replace") for a, b in spans]


def _string_bytes(array: Array) -> Array:
    texts = [text.encode() for text in array.ravel().tolist()]
    offsets = np.cumsum([0, *map(len, texts)], dtype="<i8")
    return np.frombuffer(b"".join([offsets.tobytes(), *texts]), np.uint8)


def write_array(array: Array) -> FlatArray:
    code, shape = code_of(array.dtype), array.shape
    flags = _TYPES[array.dtype][1] | (0 if array.size else _EMPTY)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Java ignores the byte order of these two dtypes. The rest are big-endian, as ND4J writes them.
    is_big = array.dtype not in (dtypes.UINT16, dtypes.BFLOAT16)
    if array.dtype == dtypes.STRING:
        buffer = _string_bytes(array)
    else:
        words = array.ravel().view(f"u{array.itemsize}")
        buffer = words.astype(f"{'>' if is_big else '<'}u{array.itemsize}").view(np.uint8)
    info = [len(shape), *shape, *strides, flags, 1, ROW_MAJOR]
    return FlatArray(info, buffer if array.size else None, code, int(is_big))
