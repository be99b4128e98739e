"""Weak constants, `iota` and `undefined`. The other leaves are part of the IR, in `ir/value.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, DType
from samediff.core.errors import DTypeError
from samediff.ir.value import Primitive, Value, constant
from samediff.shapes.sizes import Size

IOTA = Primitive("iota", "source", lambda length: np.arange(length), None)
UNDEFINED = Primitive("undefined", "source", np.zeros, None)


def number(value: complex) -> Value:
    """A Python number, as a weak constant."""
    dtype = BOOL if isinstance(value, bool) else COMPLEX128 if type(value) is complex else FLOAT64
    if type(value) is int and -(2**63) <= value < 2**64:
        dtype = INT64 if value < 2**63 else UINT64
    elif type(value) is int:
        raise DTypeError(f"the integer {value} does not fit 64 bits; write it as a float")
    result = constant(value, dtype)
    result.weak = True
    return result


def iota(length: Size) -> Value:
    """0, 1, ..., length - 1, in int64."""
    return IOTA.apply((), INT64, (length,), length=length)


def undefined(shape: Sequence[Size], dtype: DType) -> Value:
    """Scratch memory, whose elements must be written before they are read.

    An update of it skips the fill, and so costs nothing for its size. Elsewhere it is zeros.
    """
    shape = tuple(shape)
    return UNDEFINED.apply((), dtype, shape, shape=shape, dtype=dtype)
