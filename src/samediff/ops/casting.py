"""Casts to and from strings and the narrow types (the floats and integers of 8 bits or fewer that
have no arithmetic).

A narrow element is stored in one byte. It is packed and unpacked with integer primitives, which
fuse.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT8_E8M0,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    INT64,
    INTEGERS,
    LOW_BIT,
    LOW_BIT_FLOATS,
    LOW_BIT_INTEGERS,
    STRING,
    UINT8,
    DType,
)
from samediff.core.errors import DTypeError
from samediff.primitives import Value, text
from samediff.primitives.bits import bitcast, shift_left, shift_right

# float8_e8m0fnu is the exponent of a float32, with this for NaN.
_NO_EXPONENT = 255


def cast_any(x: Value, dtype: DType) -> Value:
    """`p.cast`, for every dtype."""
    if x.dtype == dtype:
        return p.cast(x, dtype)
    if x.dtype in COMPLEX and dtype not in COMPLEX | {BOOL, STRING}:
        return cast_any(p.real(x), dtype)
    if x.dtype in LOW_BIT:
        return cast_any(_unpacked(x), dtype)
    if STRING in (x.dtype, dtype) and COMPLEX & {x.dtype, dtype}:
        raise DTypeError("complex numbers cannot be converted to or from strings")
    if x.dtype == STRING:
        read_as = dtype if dtype in INTEGERS else INT64 if dtype in LOW_BIT_INTEGERS else FLOAT64
        return cast_any(text.parse_numbers(x, read_as), dtype)
    if dtype == STRING:
        return text.format_numbers(x)
    return (
        bitcast(p.cast(_packed(x, dtype), UINT8), dtype) if dtype in LOW_BIT else p.cast(x, dtype)
    )


@dataclass(frozen=True)
class _Layout:
    """The encoding of a narrow float. `largest`, `overflow` and `nan` are bit patterns (codes)."""

    fraction_bits: int
    least_exponent: int
    sign: int
    largest: int
    overflow: int
    nan: int
    has_infinity: bool
    has_negative_zero: bool


@functools.cache
def _layout(dtype: DType) -> _Layout:
    limits = dtypes.limits_of(dtype)
    with np.errstate(all="ignore"):
        special = np.array([limits.max, np.inf, np.nan, -0.0], FLOAT32).astype(dtype)
    largest, overflow, nan, negative_zero = special.view(UINT8).tolist()
    sign, has_infinity = 1 << (limits.bits - 1), math.isinf(special[1])
    return _Layout(
        limits.nmant, limits.minexp, sign, largest, overflow, nan, has_infinity, negative_zero != 0
    )


def _unpacked(x: Value) -> Value:
    """Narrow elements as float32 or 8-bit integers, which hold every value exactly."""
    if x.dtype in LOW_BIT_FLOATS:
        code = p.cast(bitcast(x, UINT8), INT32)
        return _power_of_two(code) if x.dtype == FLOAT8_E8M0 else _float(code, _layout(x.dtype))
    unused_bits = 8 - dtypes.bit_width(x.dtype)
    byte = bitcast(x, INT8 if dtypes.extremes(x.dtype)[0] else UINT8)
    return shift_right(shift_left(byte, unused_bits), unused_bits)


def _power_of_two(code: Value) -> Value:
    normal = bitcast(shift_left(code, 23), FLOAT32)
    finite = p.select(p.equal(code, 0), 2.0**-127, normal)
    return p.select(p.equal(code, _NO_EXPONENT), math.nan, finite)


def _float(code: Value, layout: _Layout) -> Value:
    size = code & (layout.sign - 1)
    moved = shift_left(size, 23 - layout.fraction_bits)
    normal = bitcast(moved + ((126 + layout.least_exponent) << 23), FLOAT32)
    subnormal = p.cast(size, FLOAT32) * 2.0 ** (layout.least_exponent - layout.fraction_bits)
    result = p.select(size < 1 << layout.fraction_bits, subnormal, normal)
    if layout.largest < layout.sign - 1:
        result = p.select(size > layout.largest, math.nan, result)
    if layout.has_infinity:
        result = p.select(p.equal(size, layout.overflow), math.inf, result)
    if not layout.has_negative_zero:
        result = p.select(p.equal(code, layout.nan), math.nan, result)
    return p.select(code >= layout.sign, -result, result)


def _packed(x: Value, dtype: DType) -> Value:
    """The bit patterns of x in a narrow dtype, as integers."""
    if dtype in LOW_BIT_INTEGERS:
        low, high = dtypes.extremes(dtype)
        whole = p.cast(x, INT32)
        if x.dtype in FLOATS:
            whole = p.minimum(p.maximum(whole, low), high)
        return whole & (high - low)
    if dtype == FLOAT8_E8M0:
        return _exponent_code(p.cast(x, FLOAT64))
    # From a type that holds x, so as to round once.
    exact = x.dtype == FLOAT32 or x.dtype.itemsize < 4
    return _float_code(p.cast(x, FLOAT32 if exact else FLOAT64), _layout(dtype))


def _exponent_code(x: Value) -> Value:
    """The code of the nearest power of two, and of the greater one in a tie."""
    code = p.maximum(shift_right(bitcast(x, INT64) + (1 << 51), 52) - (1023 - 127), 0)
    return p.select(x > 0, p.minimum(code, _NO_EXPONENT), _NO_EXPONENT)


def _float_code(x: Value, layout: _Layout) -> Value:
    """The code of the nearest narrow float, and the even code in a tie."""
    wide, whole = np.finfo(x.dtype), INT32 if x.dtype == FLOAT32 else INT64
    dropped = wide.nmant - layout.fraction_bits
    size = p.absolute(x)
    bits = bitcast(size, whole) - ((layout.least_exponent - wide.minexp) << wide.nmant)
    halfway = (shift_right(bits, dropped) & 1) + ((1 << (dropped - 1)) - 1)
    normal = shift_right(bits + halfway, dropped)
    subnormal = p.rint(size * 2.0 ** (layout.fraction_bits - layout.least_exponent))
    code = p.select(size < 2.0**layout.least_exponent, p.cast(subnormal, whole), normal)
    code = p.select(code > layout.largest, layout.overflow, code)
    negative = bitcast(x, whole) < 0
    if not layout.has_negative_zero:
        negative = negative & (code > 0)
    return p.select(p.equal(x, x), p.select(negative, code | layout.sign, code), layout.nan)
