"""Converts what users pass into arrays that native code can read."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import (
    COMPLEX,
    FLOAT32,
    FLOATS,
    LOW_BIT,
    STRING,
    Array,
    DType,
    as_dtype,
    name_of,
    real_type,
)
from samediff.core.errors import DTypeError, SameDiffError, ShapeError
from samediff.core.memory import allocating

# Copying an array this small is faster than checking that the memory is available.
_SMALL_ARRAY_SIZE = 1 << 16


def as_array(data: Any, what: str) -> Array:
    """An array of a supported dtype, in any layout. `what` names it in errors."""
    try:
        if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = np.from_dlpack(data)
        if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
            raise DTypeError("masked elements have no value; fill them first")
        array = np.asarray(data)
        if array.dtype.kind in "OSUT":
            array = _as_strings(data)
        as_dtype(array.dtype)
    except SameDiffError as error:
        raise type(error)(f"{what}: {error.cause}") from None
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        kind = ShapeError if isinstance(error, ValueError) else DTypeError
        raise kind(f"{what} cannot be made an array: {error}") from None
    return array


def _as_strings(data: Any) -> Array:
    """Convert to the string dtype, reading bytes as UTF-8.

    NumPy's own conversion would turn numbers into strings, and drop trailing NULs.
    """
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
    """The array as C-contiguous, aligned `dtype`, copied only if necessary."""
    if array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    return _copy(array, dtype)


def _copy(array: Array, dtype: DType) -> Array:
    """A dense copy. Its size is checked, since a broadcast array may expand to far more memory."""
    if array.size < _SMALL_ARRAY_SIZE:
        return np.array(array, dtype, order="C")
    with allocating(array.shape, dtype.itemsize):
        return np.array(array, dtype, order="C")


def convert(data: Any, dtype: DType, what: str) -> Array:
    """`data` as a dense array of `dtype`. `what` names it in errors.

    A cast must be exact, except that a float is rounded to a narrower float if it does not
    overflow. Complex numbers are never made real.
    """
    array = as_array(data, what)
    source = as_dtype(array.dtype)
    if source == dtype:
        return dense(array, dtype)
    if STRING in (source, dtype):
        if array.size:
            raise DTypeError(f"{what} is {name_of(dtype)}, but got {name_of(source)} values")
        return np.zeros(array.shape, dtype)
    if source in COMPLEX and dtype not in COMPLEX:
        raise DTypeError(f"{what} is {dtype}, but got {source} values; take their real or abs")
    if dtype in COMPLEX:
        result = np.zeros(array.shape, dtype)
        result.real = convert(array.real, real_type(dtype), what)
        if source in COMPLEX:
            result.imag = convert(array.imag, real_type(dtype), what)
        return result
    with np.errstate(all="ignore"):
        # The narrow types cannot all be cast to one another, but float32 holds each of them.
        array = dense(array, FLOAT32) if source in LOW_BIT else array
        result = dense(array, dtype)
        if source in FLOATS and dtype in FLOATS and source.itemsize != dtype.itemsize:
            if source.itemsize < dtype.itemsize or (is_preserved := np.isfinite(result)).all():
                return result
            is_preserved = is_preserved | ~np.isfinite(array)
        else:
            # The round trip alone misses a wrapped sign, and the comparison a rounded integer.
            is_preserved = (result.astype(array.dtype) == array) & (
                result.astype(np.float64) == array.astype(np.float64)
            )
            is_preserved |= (result != result) & (array != array)
    if not is_preserved.all():
        raise DTypeError(
            f"{what} is {dtype}, but got {source} values that it cannot hold, "
            f"such as {array[~is_preserved].flat[0]}"
        )
    return result


def frozen(array: Array) -> Array:
    """A private, dense, read-only copy."""
    copy = _copy(array, as_dtype(array.dtype))
    copy.flags.writeable = False
    return copy
