"""Turns what users pass into arrays that native code can read."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import (
    DENSE,
    FLOAT32,
    FLOATS,
    NARROW,
    STRING,
    Array,
    DType,
    as_dtype,
    name_of,
)
from samediff.core.errors import DTypeError, SameDiffError, ShapeError
from samediff.core.memory import allocating

# Copying these takes less time than asking whether they fit.
_FEW_ELEMENTS = 1 << 16


def as_array(data: Any, what: str) -> Array:
    """An array of a supported dtype, in any layout. `what` names it in errors."""
    try:
        if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = np.from_dlpack(data)
        if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
            raise DTypeError("masked elements have no value; fill them first")
        array = np.asarray(data)
        if array.dtype.kind in "OSUT":
            array = _strings(data)
        as_dtype(array.dtype)
    except SameDiffError as error:
        raise type(error)(f"{what}: {error.cause}") from None
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        kind = ShapeError if isinstance(error, ValueError) else DTypeError
        raise kind(f"{what} cannot be made an array: {error}") from None
    return array


def _strings(data: Any) -> Array:
    """Bytes are read as UTF-8. NumPy alone would make strings of numbers, and drop final NULs."""
    if isinstance(data, np.ndarray) and data.dtype == STRING:
        return np.asarray(data)
    items = np.asarray(data, object)
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in items.flat]
        if all(isinstance(text, str) for text in texts):
            return np.array(texts, STRING).reshape(items.shape)
    except (UnicodeError, TypeError):
        raise DTypeError("strings must be valid UTF-8") from None
    if items.ndim == 0 and not isinstance(data, np.ndarray):
        raise DTypeError(f"expected an array, got {type(data).__name__}")
    raise DTypeError("dtype object is not supported, unless every element is a string")


def dense(array: Array, dtype: DType) -> Array:
    """The array as C-contiguous, aligned `dtype`, copied only if need be."""
    if array.dtype == dtype and array.flags.num & DENSE == DENSE:
        return array
    return _copy(array, dtype)


def _copy(array: Array, dtype: DType) -> Array:
    """A broadcast array may stand for far more memory than it has."""
    if array.size < _FEW_ELEMENTS:
        return np.array(array, dtype, order="C")
    with allocating(array.shape, dtype.itemsize):
        return np.array(array, dtype, order="C")


def convert(data: Any, dtype: DType, what: str) -> Array:
    """A dense array of `dtype`, cast if nothing is lost or rounded from a wider float that fits."""
    array = as_array(data, what)
    source = as_dtype(array.dtype)
    if source == dtype:
        return dense(array, dtype)
    if STRING in (source, dtype):
        if array.size:
            raise DTypeError(f"{what} is {name_of(dtype)}, but got {name_of(source)} values")
        return np.zeros(array.shape, dtype)
    with np.errstate(all="ignore"):
        # The narrow types cannot all be cast to one another, but float32 holds each of them.
        array = dense(array, FLOAT32) if source in NARROW else array
        result = dense(array, dtype)
        if source in FLOATS and dtype in FLOATS and source.itemsize != dtype.itemsize:
            if source.itemsize < dtype.itemsize or (kept := np.isfinite(result)).all():
                return result
            kept = kept | ~np.isfinite(array)
        else:
            # The round trip alone misses a wrapped sign, and the comparison a rounded integer.
            kept = (result.astype(array.dtype) == array) & (
                result.astype(np.float64) == array.astype(np.float64)
            )
            kept |= (result != result) & (array != array)
    if not kept.all():
        raise DTypeError(
            f"{what} is {dtype}, but got {source} values that it cannot hold, "
            f"such as {array[~kept].flat[0]}"
        )
    return result


def frozen(array: Array) -> Array:
    """A private, dense, read-only copy."""
    copy = _copy(array, as_dtype(array.dtype))
    copy.flags.writeable = False
    return copy
