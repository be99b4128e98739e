"""Casts, with the standard's rules for the types of 8 bits or fewer."""

from __future__ import annotations

from samediff.core.dtypes import (
    BOOL,
    FLOAT8_E8M0,
    FLOAT32,
    FLOAT64,
    INT64,
    LOW_BIT_FLOATS,
    LOW_BIT_INTEGERS,
    STRING,
    UINT8,
    DType,
    bit_width,
    limits_of,
)
from samediff.core.errors import FormatError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import choice, in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, bits, logic

# Added to the bits of a float64 before its fraction is cleared.
_FRACTION = (1 << 52) - 1
_ROUNDING_OFFSETS = {"up": _FRACTION, "down": 0, "nearest": 1 << 51}


def within_range(x: Variable, dtype: DType) -> Variable:
    """Floats, clipped to the finite values of `dtype` if that is a narrow float."""
    if dtype not in LOW_BIT_FLOATS:
        return x
    limits = limits_of(dtype)
    return arithmetic.clip_by_value(x, float(limits.min), float(limits.max))


def _power_of_two(x: Variable, mode: str, saturate: bool) -> Variable:
    size = abs(in_dtype(x, FLOAT64))
    limits = limits_of(FLOAT8_E8M0)
    if saturate:
        size = within_range(size, FLOAT8_E8M0)
    pattern = (bits.bitcast(size, INT64) + _ROUNDING_OFFSETS[mode]) & ~_FRACTION
    rounded = bits.bitcast(pattern, FLOAT64)
    is_valid = (size >= float(limits.min)) & (size <= float(limits.max))
    return logic.where(is_valid, rounded, float("nan"))


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> Variable:
    x = node.input(0)
    dtype = dtype_of(node.take("to")) if node.op_type == "Cast" else node.input(1).dtype
    saturate, mode = node.take("saturate", 1), choice(node, "round_mode", *_ROUNDING_OFFSETS)
    if dtype == FLOAT8_E8M0:
        x = _power_of_two(x, mode, saturate)
    elif dtype in LOW_BIT_FLOATS and saturate:
        is_wide = x.dtype in (FLOAT64, STRING)
        x = within_range(in_dtype(x, FLOAT64 if is_wide else FLOAT32), dtype)
    elif dtype in LOW_BIT_INTEGERS:
        # The standard leaves floats that are out of range open, but its cases wrap them around.
        x = in_dtype(x, INT64)
    return x.astype(dtype)


@converts("BitCast")
def _bit_cast(node: OnnxNode) -> Variable:
    x, dtype = node.input(0), dtype_of(node.take("to"))
    if bit_width(dtype) != bit_width(x.dtype):
        raise FormatError(f"{x.dtype} and {dtype} differ in width")
    x = in_dtype(x, UINT8) if x.dtype == BOOL else x
    return bits.bitcast(x, UINT8).astype(BOOL) if dtype == BOOL else bits.bitcast(x, dtype)
