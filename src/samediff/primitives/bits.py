"""Bit shifts and bitcasts."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import INTEGERS, DType
from samediff.ir.value import Primitive, Value
from samediff.primitives.elementwise import Elementwise, zero_vjp

# A count that is negative, or at least the width, shifts every bit out.
shift_left = Elementwise("shift_left", INTEGERS, np.left_shift, zero_vjp)
shift_right = Elementwise("shift_right", INTEGERS, np.right_shift, zero_vjp)

BITCAST = Primitive(
    "bitcast", "elementwise", lambda x, dtype: x.view(dtype), lambda grad, out, x, dtype: (None,)
)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits as another type of number of the same size."""
    return x if x.dtype == dtype else BITCAST.apply((x,), dtype, x.shape, dtype=dtype)


def unsigned_type(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"uint{8 * dtype.itemsize}")
