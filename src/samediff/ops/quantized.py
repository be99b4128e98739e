"""Conversions between floats and the integers that stand for them.

A matmul, convolution or look-up reads what is dequantised here in its stored form. Gradients pass
straight through the rounding, wherever it does not saturate.

Args:
    scale: The step from one integer to the next.
    zero_point: The integer that stands for 0. By default that is 0.
    axis: The axis of x along which vectors of scales and zero points run. If None, they broadcast.
"""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import (
    FLOAT32,
    FLOATS,
    HALVES,
    INT32,
    INTEGERS,
    LOW_BIT_INTEGERS,
    UINT8,
    DType,
    as_dtype,
    name_of,
)
from samediff.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from samediff.graph_api.promotion import promote_to_float, to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Axes, read_axes, read_axis
from samediff.ops.casting import cast_any
from samediff.primitives import Value, blocks, quantization
from samediff.primitives.blocks import BlockFormat
from samediff.primitives.blocks.ggml import LAYOUTS
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape

QUANTISERS = "quantize_linear", "dynamic_quantize_linear"


def _along(parameter: Value, x: Value, axis: int | None) -> Value:
    if parameter.size == 1:
        return p.reshape(parameter, ())
    if axis is not None:
        later = x.ndim - 1 - read_axis(axis, x.ndim)
        parameter = p.reshape(parameter, (parameter.size, *[1] * later))
    return p.broadcast_to(parameter, x.shape)


def _zero(zero_point: Value | None, x: Value, dtype: DType, axis: int | None) -> Value:
    if zero_point is None:
        return p.constant(0, INT32)
    if zero_point.dtype != dtype and not (zero_point.weak and zero_point.dtype in INTEGERS):
        raise DTypeError(
            f"the zero point must be {name_of(dtype)}, got {name_of(zero_point.dtype)}"
        )
    return _along(cast_any(cast_any(zero_point, dtype), INT32), x, axis)


@op("quantize_linear", onnx="QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    dtype: Any = UINT8,
) -> Value:
    """rint(x / scale) + zero_point, saturated. NaN gives the least integer.

    Args:
        dtype: That of the result and the zero point: an integer of 8 or 16 bits.

    Returns:
        A tensor in the shape of x.

    Examples:
        >>> samediff.nn.quantize_linear(np.float32([-1, 0.26, 99]), 0.1, 3)
        array([  0,   6, 255], dtype=uint8)
    """
    dtype = as_dtype(dtype)
    if dtype not in INTEGERS or dtype.itemsize > 2:
        raise DTypeError(f"it gives integers of 8 or 16 bits, not {name_of(dtype)}")
    x, scale = promote_to_float(x, scale)
    scale = _along(scale, x, axis)
    if x.dtype in HALVES:
        x, scale = widen(x / scale), p.constant(1, FLOAT32)
    return quantization.quantize(x, scale, _zero(zero_point, x, dtype, axis), dtype)


@op("dequantize_linear", onnx="DequantizeLinear")
def dequantize_linear(
    x: Value, scale: Value, zero_point: Value | None = None, *, axis: int | None = None
) -> Value:
    """(x - zero_point) * scale, for integers of up to 32 bits.

    Returns:
        A tensor in the shape of x and the dtype of `scale`, or float32 for a Python number.
    """
    if x.dtype not in LOW_BIT_INTEGERS and (x.dtype not in INTEGERS or x.dtype.itemsize > 4):
        raise DTypeError(f"it takes integers of up to 32 bits, not {name_of(x.dtype)}")
    scale, zero = (
        p.cast(scale, FLOAT32) if scale.weak else to_float(scale),
        _zero(zero_point, x, x.dtype, axis),
    )
    codes = cast_any(x, INT32) if x.dtype in LOW_BIT_INTEGERS else x
    return p.cast(quantization.dequantize(codes, _along(widen(scale), x, axis), zero), scale.dtype)


@op("dynamic_quantize_linear", onnx="DynamicQuantizeLinear")
def dynamic_quantize_linear(
    x: Value, axis: Axes = None, *, symmetric: bool = False
) -> tuple[Value, Value, Value]:
    """Quantise x to uint8, over the range of its elements and 0.

    Args:
        axis: The axes along which one range holds, such as -1 for a range for each row. By default
            all elements share one.
        symmetric: Whether the range is as wide on both sides of 0, which then becomes 128.

    Returns:
        The integers, the float32 scale and the zero point. The last two broadcast to x, and
        gradients take them as fixed.
    """
    x = p.cast(to_float(x), FLOAT32)
    ends = (p.reduce(kind, p.stop_gradient(x), read_axes(axis, x.ndim)) for kind in ("min", "max"))
    low, high = (limit(end, 0) for limit, end in zip((p.minimum, p.maximum), ends, strict=True))
    if axis is None:
        low, high = p.reshape(low, ()), p.reshape(high, ())
    step = p.maximum(-low, high) / 127 if symmetric else (high - low) / 255
    # The standard's function body divides 0 by 0 for an input of zeros.
    scale = p.select(p.equal(high, low), 1, step)
    if symmetric:
        zero = p.constant(128, UINT8)
    else:
        zero = quantization.quantize(-low, scale, p.constant(0, INT32), UINT8)
    return quantization.quantize(x, scale, p.cast(zero, INT32), UINT8), scale, zero


@op("dequantize_blocks")
def dequantize_blocks(x: Value, format: str, *, rounds: bool = False) -> Value:
    """The values of bytes in one of the block formats of GGUF files.

    Args:
        x: uint8, with whole blocks along the last axis.
        format: Such as "q4_0" or "q6_k".
        rounds: Whether a matmul by the result may round to 16-bit integers, which is faster. That
            adds an error of about 1e-5 of the largest terms, and of 1e-4 to its gradient.

    Returns:
        A float32 tensor, whose last axis has the values of those blocks.
    """
    if format not in LAYOUTS:
        raise UnsupportedError(f"the format {format!r} is not one of {', '.join(LAYOUTS)}")
    layout = BlockFormat.of_ggml(format)
    _require_bytes(x)
    if not x.ndim or not guards.equal(x.shape[-1] % layout.size, 0, assume=True):
        raise ShapeError(
            f"rows of {show_shape(x.shape)} do not hold whole blocks of {layout.size} bytes"
        )
    leading, count = x.shape[:-1], x.shape[-1] // layout.size
    plane = p.reshape(x, (sizes.product(leading), count, layout.size))
    matrix = blocks.decode([plane], layout, count * layout.length, bool(rounds))
    return p.reshape(matrix, (*leading, matrix.shape[1]))


@op("dequantize_n_bits")
def dequantize_n_bits(
    x: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    columns: int,
    bits: int = 4,
    block_size: int = 32,
    rounds: bool = False,
) -> Value:
    """The matrix (code - zero_point) * scale, as onnxruntime's MatMulNBits stores it.

    Args:
        x: uint8, with the rows along the first axis. A row holds whole blocks of codes, and a byte
            has its first code in its lowest bits.
        scales: One for each block of each row.
        zero_points: One for each block: floats, or uint8 that are packed as the codes are, with
            each row padded to a whole byte. By default they are 2**(bits - 1).
        columns: The length of a row of the result.
        bits: The bits of a code: 2, 4 or 8.
        block_size: The codes in a block.
        rounds: As for `dequantize_blocks`.

    Returns:
        A float32 matrix.
    """
    if bits not in (2, 4, 8) or min(columns, block_size) < 1 or block_size * bits % 8:
        raise ArgumentError("it needs some columns, and whole bytes of codes of 2, 4 or 8 bits")
    _require_bytes(x)
    layout, count = BlockFormat.of_bits(bits, block_size), -(-columns // block_size)

    def plane(data: Value, what: str, *each: int) -> Value:
        shape = *x.shape[:1], *each
        if not x.ndim or not guards.equal(data.size, sizes.product(shape), assume=True):
            raise ShapeError(
                f"the {what} do not fill {show_shape(shape)}: {show_shape(data.shape)}"
            )
        return p.reshape(data, shape)

    planes = [plane(x, "codes", count, layout.size), plane(_stored(scales), "scales", count, 1)]
    if zero_points is not None and zero_points.dtype == UINT8:
        codes = blocks.unpack_codes(plane(zero_points, "zero points", -(-count * bits // 8)), bits)
        zero_points = p.narrow(codes, 1, 0, count)
    elif zero_points is not None:
        zero_points = _stored(zero_points)
    planes += [] if zero_points is None else [plane(zero_points, "zero points", count, 1)]
    return blocks.decode(planes, layout, columns, bool(rounds))


def _stored(x: Value) -> Value:
    return x if x.dtype in FLOATS and x.dtype.itemsize <= 4 else p.cast(x, FLOAT32)


def _require_bytes(x: Value) -> None:
    if x.dtype != UINT8:
        raise DTypeError(f"packed codes must be uint8, got {name_of(x.dtype)}")
