"""Elementwise ops that ND4J gets wrong for some elements, written as ops that it gets right.

None uses `select`, which Java cannot differentiate.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from samediff.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INTEGERS,
    SIGNED,
    UINT16,
    DType,
    extremes,
)
from samediff.formats.flatgraph.arrays import write_array
from samediff.formats.flatgraph.emitter import Emitter, Ref


def with_scalar(out: Emitter, name: str, x: Ref, scalar: float) -> Ref:
    return out.op(name, [x], x.dtype, scalar=write_array(np.asarray(scalar, x.dtype)))


def times(out: Emitter, x: Ref, y: Ref | float) -> Ref:
    return out.op("multiply", [x, out.cast(y, x.dtype)], x.dtype)


def plus(out: Emitter, x: Ref, y: Ref | float) -> Ref:
    return out.op("add", [x, out.cast(y, x.dtype)], x.dtype)


def clip(out: Emitter, x: Ref, low: float, high: float) -> Ref:
    """Only for floats. Unlike ND4J's maximum and minimum, it keeps NaN."""
    return out.op("ClipByValue", [x], x.dtype, floats=[float(low), float(high)])


def _nonzero_sign(out: Emitter, x: Ref) -> Ref:
    """1 where x is positive, else -1. As a factor it gives |x|, with a slope at 0."""
    return plus(out, times(out, with_scalar(out, "step", x, 0), 2), -1)


def softplus(out: Emitter, x: Ref) -> Ref:
    """ND4J's log(1 + exp(x)) overflows."""
    tail = out.op("neg", [times(out, x, _nonzero_sign(out, x))], x.dtype)
    tail = out.op("log1p", [out.op("exp", [tail], x.dtype)], x.dtype)
    return plus(out, with_scalar(out, "relu", x, 0), tail)


def asinh(out: Emitter, x: Ref) -> Ref:
    """ND4J's log(x + sqrt(x² + 1)) cancels for a negative x, and overflows in a narrow type."""
    wide = out.cast(x, FLOAT64)
    factor = _nonzero_sign(out, wide)
    result = times(out, out.op("asinh", [times(out, wide, factor)], FLOAT64), factor)
    return out.cast(result, x.dtype)


def sign(out: Emitter, x: Ref) -> Ref:
    """ND4J's sign of NaN is 0."""
    result = out.op("sign", [x], x.dtype)
    if x.dtype not in FLOATS:
        return result
    return plus(out, result, times(out, out.op("hardtanh", [x], x.dtype), 0))


def _integer(out: Emitter, value: int, dtype: DType) -> Ref:
    """Java cannot load a constant of a wide unsigned type."""
    return out.constant(value, dtype) if dtype in SIGNED else out.cast(out.constant(value), dtype)


def _shift(name: str) -> Callable[[Emitter, Ref, Ref], Ref]:
    def write(out: Emitter, x: Ref, count: Ref) -> Ref:
        """ND4J leaves a count beyond the width to the processor, which wraps it."""
        dtype, last = x.dtype, 8 * x.dtype.itemsize - 1
        if count.known is not None and np.all((count.known >= 0) & (count.known <= last)):
            return out.op(name, [x, count], dtype)
        mask = _integer(out, last, dtype)
        wrapped = out.op("bitwise_and", [count, mask], dtype)
        if name == "rshift_bits" and dtype in SIGNED:
            is_beyond = out.op("not_equals", [wrapped, count], BOOL)
            limited = out.op("bitwise_or", [wrapped, times(out, mask, is_beyond)], dtype)
            return out.op(name, [x, limited], dtype)
        is_within = out.op("equals", [wrapped, count], BOOL)
        return times(out, out.op(name, [x, wrapped], dtype), is_within)

    return write


shift_left, shift_right = _shift("shift_bits"), _shift("rshift_bits")


def cast(out: Emitter, x: Ref, dtype: DType) -> Ref:
    # ND4J takes a uint16 for the bits of a float16, and a bfloat16 -0 for true.
    if (x.dtype, dtype) in ((UINT16, FLOAT16), (BFLOAT16, BOOL)):
        x = out.cast(x, FLOAT32)
    if x.dtype in FLOATS and dtype in INTEGERS:
        return _saturated(out, out.cast(x, FLOAT64), dtype)
    return out.cast(x, dtype)


def _saturated(out: Emitter, x: Ref, dtype: DType) -> Ref:
    """ND4J leaves NaN, and what is out of range, to the processor."""
    low, high = map(int, extremes(dtype))
    # A float64 cannot hold the greatest integer of 64 bits.
    held = high if float(high) == high else int(math.nextafter(high, 0))
    result = out.cast(clip(out, with_scalar(out, "replace_nans", x, 0), low, held), dtype)
    if held != high:
        is_above = out.op("greater", [x, out.constant(held, FLOAT64)], BOOL)
        result = plus(out, result, times(out, _integer(out, high - held, dtype), is_above))
    result.shape = x.shape
    return result
