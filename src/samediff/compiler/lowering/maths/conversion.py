"""Casts. Half floats are converted in integer operations, which need no compiler runtime."""

from __future__ import annotations

import numpy as np

from samediff.compiler.loop_ir.expr import Expr, call, literal, rint, select
from samediff.core import dtypes
from samediff.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INTEGERS,
    UINT16,
    UINT32,
    DType,
)

_INFINITY = 0x7F800000


def cast(x: Expr, source: DType, target: DType) -> Expr:
    """An element of dtype `source` as one of dtype `target`."""
    if source == target:
        return x
    if source in HALVES:
        return cast(
            call(_from_bfloat16 if source == BFLOAT16 else _from_float16, x), FLOAT32, target
        )
    if target in HALVES:
        single = x if source == FLOAT32 else call(_round_to_odd, x.to(FLOAT64))
        return call(_to_bfloat16 if target == BFLOAT16 else _to_float16, single)
    if target == BOOL:
        return ~x.equals(0)
    if source in FLOATS and target in INTEGERS:
        return call(_saturate, x, target=target)
    return x.to(target)


def _saturate(x: Expr, target: DType) -> Expr:
    low, high = dtypes.extremes(target)
    too_high = x >= float(high + 1)
    inside = select(too_high | x.is_nan(), 0, select(x < float(low), float(low), x))
    return select(too_high, high, inside.to(target))


def quantize(x: Expr, scale: Expr, zero: Expr, dtype: DType) -> Expr:
    # Limiting it first keeps the conversion in range. Each select is then one instruction on x86,
    # unless its bound is 0.
    low, high = (literal(each, INT32) - zero for each in dtypes.extremes(dtype))
    steps, low, high = x / scale, low.to(x.dtype) - 0.25, high.to(x.dtype)
    steps = select(steps > low, steps, low)
    return call(_narrowed, rint(select(steps < high, steps, high)).to(INT32) + zero, dtype=dtype)


def _narrowed(x: Expr, dtype: DType) -> Expr:
    """As a routine, it makes a loop take several vectors at once, which then pack into one."""
    # x is in range already, but LLVM must see that to choose the saturating packs.
    low, high = dtypes.extremes(dtype)
    x = select(x > low, x, low)
    return select(x < high, x, high).to(dtype)


def dequantize(q: Expr, scale: Expr, zero: Expr) -> Expr:
    is_just_made = q.op == "call" and q.detail.name.startswith(f"{__name__}.{_narrowed.__name__}")
    return ((q.args[0] if is_just_made else q.to(INT32)) - zero).to(scale.dtype) * scale


def _round_to_odd(x: Expr) -> Expr:
    """float64 to float32 such that rounding again to a half float is as if rounding once."""
    nearest = x.to(FLOAT32)
    back = nearest.to(FLOAT64)
    truncated = nearest.bits_as(UINT32) - (abs(back) > abs(x)).to(UINT32)
    return (truncated | (~back.equals(x)).to(UINT32)).bits_as(FLOAT32)


def _from_bfloat16(x: Expr) -> Expr:
    return (x.to(UINT32) << 16).bits_as(FLOAT32)


def _to_bfloat16(x: Expr) -> Expr:
    bits = x.bits_as(UINT32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return select(x.is_nan(), (bits >> 16) | 0x40, rounded).to(UINT16)


def _from_float16(x: Expr) -> Expr:
    bits = x.to(UINT32)
    abs_x = bits & 0x7FFF
    normal = (abs_x << 13) + ((127 - 15) << 23)
    subnormal = (abs_x.to(INT32).to(FLOAT32) * 2.0**-24).bits_as(UINT32)
    result = select(abs_x < 0x0400, subnormal, select(abs_x < 0x7C00, normal, normal | _INFINITY))
    return (result | ((bits & 0x8000) << 16)).bits_as(FLOAT32)


def _to_float16(x: Expr) -> Expr:
    abs_x = abs(x)
    bits = abs_x.bits_as(UINT32)
    normal = (bits - ((127 - 15) << 23) + 0x0FFF + ((bits >> 13) & 1)) >> 13
    # Near 0.5, float32 has the spacing of float16's subnormals, so the addition does the rounding.
    subnormal = (abs_x + 0.5).bits_as(UINT32) - int(np.float32(0.5).view(np.uint32))
    result = select(abs_x < 2.0**-14, subnormal, select(abs_x < 2.0**16, normal, 0x7C00))
    result = select(x.is_nan(), 0x7E00, result)
    return (result | ((x.bits_as(UINT32) >> 16) & 0x8000)).to(UINT16)
