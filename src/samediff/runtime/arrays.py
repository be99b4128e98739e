"""Turns what users pass into arrays that native code can read."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS, Array, DType, as_dtype
from samediff.core.errors import DTypeError, SameDiffError, ShapeError

# NumPy's flag bits for "C-contiguous" and "aligned".
DENSE = 0x0101


def as_array(data: Any, what: str) -> Array:
    """An array of a supported dtype, in any layout. `what` names it in errors."""
    try:
        if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = np.from_dlpack(data)
        if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
            raise DTypeError("masked elements have no value; fill them first")
        array = np.asarray(data)
        as_dtype(array.dtype)
    except SameDiffError as error:
        raise type(error)(f"{what}: {error.cause}") from None
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        kind = ShapeError if isinstance(error, ValueError) else DTypeError
        raise kind(f"{what} cannot be made an array: {error}") from None
    return array


def dense(array: Array, dtype: DType) -> Array:
    """The array as C-contiguous, aligned `dtype`, copied only if need be."""
    if array.dtype == dtype and array.flags.num & DENSE == DENSE:
        return array
    return np.array(array, dtype, order="C")


def convert(data: Any, dtype: DType, what: str) -> Array:
    """A dense array of `dtype`, cast if nothing is lost or from a wider float."""
    array = as_array(data, what)
    source = as_dtype(array.dtype)
    if source == dtype:
        return dense(array, dtype)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = dense(array, dtype)
        if source in FLOATS and dtype in FLOATS and source.itemsize != dtype.itemsize:
            return result
        # The round trip alone misses a wrapped sign, and the comparison alone a rounded integer.
        kept = (result.astype(source) == array) & (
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
    copy = np.array(array, as_dtype(array.dtype), order="C")
    copy.flags.writeable = False
    return copy
