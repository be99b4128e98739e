"""Arithmetic, comparisons, logic and casts, and other primitives that are one operator."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOATS, INT32, INTEGERS, SIGNED, UINT32, UINT64, DType
from samediff.core.errors import UnsupportedError
from samediff.formats.export.decompositions import OF_QUANTISATION, is_nan
from samediff.formats.onnx.export.calls import converted, like
from samediff.formats.onnx.export.rules.table import rule, splat_value
from samediff.formats.onnx.tensors import code_of
from samediff.ir.value import Value
from samediff.primitives.bits import shift_left, shift_right, unsigned_type
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.randomness import threefry_rounds

_SAME_NAME = (
    "add sub mul div neg abs sqrt floor ceil exp log tanh erf sin cos tan asin acos atan sinh cosh "
    "asinh acosh atanh equal less"
)
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "rint": "Round",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "select": "Where",
    "determinant": "Det",
    "matmul": "MatMul",
}


@rule(*_OPERATORS)
def _one_operator(out: Value, *inputs: Value) -> Value:
    return like(out, _OPERATORS[out.primitive.name], *inputs)


@rule("and", "or", "xor", "not")
def _logic(out: Value, *inputs: Value) -> Value:
    return like(out, "Bitwise" * (out.dtype != BOOL) + out.primitive.name.capitalize(), *inputs)


@rule("sign")
def _sign(out: Value, x: Value) -> Value:
    sign = like(out, "Sign", x)
    return p.select(is_nan(x), x, sign) if x.dtype in FLOATS else sign


@rule("cast")
def _cast(out: Value, x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return converted(x, dtype)
    # ONNX leaves NaN and what is out of range undefined.
    x, (low, high) = p.cast(x, dtypes.working_type(x.dtype)), dtypes.extremes(dtype)
    too_high = x >= float(high + 1)
    inside = p.select(x < float(high + 1), p.maximum(x, float(low)), 0)
    return p.select(too_high, high, converted(inside, dtype))


@rule("bitcast")
def _bitcast(out: Value, x: Value, dtype: DType) -> Value:
    if {x.dtype, dtype} <= INTEGERS or dtype in dtypes.LOW_BIT_INTEGERS:
        return converted(x, dtype)
    if x.dtype in dtypes.LOW_BIT_INTEGERS:
        return p.cast(converted(x, INT32) & (2 ** dtypes.bit_width(x.dtype) - 1), dtype)
    if dtypes.bit_width(x.dtype) != dtypes.bit_width(dtype):
        raise UnsupportedError("ONNX cannot read the bits of a float of less than a byte")
    return like(out, "BitCast", x, to=code_of(dtype))


def _is_positive(x: Value) -> bool:
    return x.dtype in dtypes.UNSIGNED or (splat_value(x) or 0) > 0


def _safe_divisor(y: Value) -> Value:
    """1 in place of -1, by which the least integer cannot be divided without a trap."""
    return y if _is_positive(y) else p.select(p.equal(y, -1), 1, y)


@rule("truncate_div")
def _truncate_div(out: Value, x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        is_regular = (p.absolute(x) < np.inf) & ~p.equal(y, 0)
        return p.select(is_regular, p.rint((x - p.truncate_mod(x, y)) / y), x / y)
    if splat_value(x) == 1:
        # onnxruntime would take 1 / y * z for z / y, even in integers.
        return p.select(p.equal(p.absolute(y), 1), y, 0)
    quotient = like(out, "Div", x, _safe_divisor(y))
    return quotient if _is_positive(y) else p.select(p.equal(y, -1), -x, quotient)


@rule("truncate_mod")
def _truncate_mod(out: Value, x: Value, y: Value) -> Value:
    # onnxruntime takes an integer fmod through float64.
    return like(out, "Mod", x, y, fmod=1) if x.dtype in FLOATS else x - p.truncate_div(x, y) * y


def _truncation_rounded_up(x: Value, y: Value) -> Value:
    remainder = p.truncate_mod(x, y)
    return ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))


@rule("floor_div")
def _floor_div(out: Value, x: Value, y: Value) -> Value:
    quotient = p.truncate_div(x, y)
    if x.dtype in dtypes.UNSIGNED:
        return quotient
    if x.dtype in FLOATS:
        # An infinite dividend has no remainder, and so no quotient unless the divisor is 0.
        quotient = p.select(p.equal(p.absolute(x), np.inf) & ~p.equal(y, 0), np.nan, quotient)
    return quotient - p.cast(_truncation_rounded_up(x, y), x.dtype)


@rule("floor_mod")
def _floor_mod(out: Value, x: Value, y: Value) -> Value:
    if x.dtype in INTEGERS:
        return like(out, "Mod", x, _safe_divisor(y))
    remainder = p.truncate_mod(x, y)
    return p.select(_truncation_rounded_up(x, y), remainder + y, remainder)


@rule("pow")
def _power(out: Value, x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        return like(out, "Pow", x, y)
    # By squaring, since onnxruntime takes an integer power through float64.
    known, result = splat_value(y), p.full(x.shape, 1, x.dtype)
    for bit in range(8 * x.dtype.itemsize - (x.dtype in SIGNED)):
        if known is None:
            result = p.select(p.equal(p.floor_mod(y, 2), 1), result * x, result)
            y = p.truncate_div(y, 2)
        elif known >> bit & 1:
            result = result * x
        x = x * x
    return result


@rule("shift_left", "shift_right")
def _shift(out: Value, x: Value, count: Value) -> Value:
    direction, width = out.primitive.name.removeprefix("shift_").upper(), 8 * x.dtype.itemsize
    unsigned = unsigned_type(x.dtype)
    if x.dtype in SIGNED and direction == "RIGHT":
        # The complement of a negative number has no sign bit to repeat.
        mask = -p.cast(x < 0, x.dtype)
        shifted = shift_right(p.cast(p.bit_xor(x, mask), unsigned), p.cast(count, unsigned))
        return p.bit_xor(p.cast(shifted, x.dtype), mask)
    known = splat_value(count)
    bits, count = p.cast(x, unsigned), p.cast(count, unsigned)
    shifted = like(bits, "BitShift", bits, count, direction=direction)
    if known is None or not 0 <= known < width:
        shifted = p.select(count < width, shifted, 0)
    return p.cast(shifted, x.dtype)


class _Word:
    """A uint32 value, with the operators that `threefry_rounds` uses."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def _apply(self, function: Elementwise, other: _Word | int) -> _Word:
        return _Word(function(self.value, other.value if isinstance(other, _Word) else other))

    __add__ = functools.partialmethod(_apply, p.add)
    __xor__ = functools.partialmethod(_apply, p.bit_xor)
    __or__ = functools.partialmethod(_apply, p.bit_or)
    __lshift__ = functools.partialmethod(_apply, shift_left)
    __rshift__ = functools.partialmethod(_apply, shift_right)


@rule("random_bits")
def _random_bits(out: Value, key: Value, counter: Value) -> Value:
    def words(x: Value) -> tuple[_Word, _Word]:
        return _Word(p.cast(x, UINT32)), _Word(p.cast(shift_right(x, 32), UINT32))

    low, high = (p.cast(x.value, UINT64) for x in threefry_rounds(words(key), words(counter)))
    return low | shift_left(high, 32)


@rule(*OF_QUANTISATION)
def _expanded(out: Value, *inputs: Value, **attributes: Any) -> Value:
    return OF_QUANTISATION[out.primitive.name](*inputs, **attributes)
