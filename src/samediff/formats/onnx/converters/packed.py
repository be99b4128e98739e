"""DequantizePacked: the block formats of GGUF, as onnx's DequantizePacked.md lays them out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, UINT8, Array, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import bits, indexing, shapes

_IQ4_LEVELS = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32
)
# Twice the values of float4_e2m1fn, without a negative zero. The scales below are halved to match.
_FP4_LEVELS = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel().astype(FLOAT32)
_CODES = np.arange(256)
_MXFP4_SCALES = np.ldexp(1.0, _CODES - 128).astype(FLOAT32)
# Four exponent bits and three of fraction. 127 would be NaN, and counts as 0.
_EXPONENTS = _CODES >> 3 & 15
_NVFP4_SCALES = np.ldexp(
    ((_CODES & 7) + 8 * (_EXPONENTS > 0)) * (_CODES != 127), np.maximum(_EXPONENTS, 1) - 11
).astype(FLOAT32)


@dataclass(frozen=True)
class _Blocks:
    """Reads the fields of every block. Each result has a row for each block."""

    data: Variable
    count: int

    def numbers(self, start: int, length: int = 1, dtype: DType = FLOAT16) -> Variable:
        field = self.data[:, start : start + length * dtype.itemsize]
        if dtype.itemsize > 1:
            field = field.reshape(self.count, length, dtype.itemsize)
        return in_dtype(bits.bitcast(field, dtype), FLOAT32)

    def codes(self, start: int, length: int, width: int, run: int | None = None) -> Any:
        """Codes of `width` bits. A run of bytes gives all its lowest codes, then the next."""
        run = run or length
        runs = self.data[:, start : start + length].reshape(self.count, length // run, 1, run)
        planes = bits.right_shift(runs, np.arange(0, 8, width, dtype=UINT8)[:, None])
        return (planes & (2**width - 1)).astype(INT32).reshape(self.count, length * 8 // width)

    def trits(self, start: int, length: int, digits: int) -> Variable:
        """A byte is a fraction of 256, whose digits in base 3 are the codes."""
        shifted = self.data[:, None, start : start + length] * 3 ** np.arange(digits)[:, None]
        return ((shifted & 255) * 3 // 256).reshape(self.count, length * digits)

    def scaled(self, codes: Any, scales: Any, minima: Any = None) -> Any:
        """Apply each scale and minimum to its own sub-block. Sub-blocks have equal lengths."""
        shape = self.count, scales.shape[1], codes.shape[1] // scales.shape[1]
        values = in_dtype(codes, FLOAT32).reshape(*shape) * scales[:, :, None]
        return values if minima is None else values - minima[:, :, None]


def _levels(table: Array, codes: Any) -> Any:
    return indexing.gather(table, codes, 0)


def _five_bits(b: _Blocks, start: int) -> Variable:
    return b.codes(start + 4, 16, 4) + 16 * b.codes(start, 4, 1, run=1)


def _q2_k(b: _Blocks) -> Any:
    both = b.codes(0, 16, 4)
    scales, minima = b.numbers(80) * both[:, :16], b.numbers(82) * both[:, 16:]
    return b.scaled(b.codes(16, 64, 2, run=32), scales, minima)


def _q3_k(b: _Blocks) -> Any:
    scales = b.codes(96, 8, 4) + 16 * b.codes(104, 4, 2) - 32
    return b.scaled(b.codes(32, 64, 2, run=32) + 4 * b.codes(0, 32, 1) - 4, b.numbers(108) * scales)


def _with_six_bit_scales(b: _Blocks, codes: Any) -> Any:
    """The last four scales and minima take their top bits from the bytes of the first four."""
    nibbles = b.codes(12, 4, 4)

    def unpacked(start: int, low: Any) -> Any:
        first = b.codes(start, 4, 8)
        return shapes.concat([first & 63, low + 16 * (first // 64)], 1)

    scales, minima = unpacked(4, nibbles[:, :4]), unpacked(8, nibbles[:, 4:])
    return b.scaled(codes, b.numbers(0) * scales, b.numbers(2) * minima)


def _q5_k(b: _Blocks) -> Any:
    return _with_six_bit_scales(b, b.codes(48, 128, 4, run=32) + 16 * b.codes(16, 32, 1))


def _q6_k(b: _Blocks) -> Any:
    codes = b.codes(0, 128, 4, run=64) + 16 * b.codes(128, 64, 2, run=32) - 32
    return b.scaled(codes, b.numbers(208) * b.numbers(192, 16, INT8))


def _iq4_xs(b: _Blocks) -> Any:
    scales = b.codes(4, 4, 4, run=1) + 16 * b.codes(2, 2, 2, run=1) - 32
    return b.scaled(_levels(_IQ4_LEVELS, b.codes(8, 128, 4, run=16)), b.numbers(0) * scales)


def _tq1_0(b: _Blocks) -> Any:
    codes = shapes.concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1)
    return b.numbers(52) * (codes - 1)


def _fp4(b: _Blocks, scales: Array, sub_blocks: int, length: int) -> Any:
    codes = b.codes(sub_blocks, length, 4, run=length // sub_blocks)
    return b.scaled(_levels(_FP4_LEVELS, codes), _levels(scales, b.codes(0, sub_blocks, 8)))


# The elements and the bytes of a block, and its values.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Any]]] = {
    "q1_0": (128, 18, lambda b: b.numbers(0) * (2 * b.codes(2, 16, 1, run=1) - 1)),
    "q2_0": (64, 18, lambda b: b.numbers(0) * (b.codes(2, 16, 2, run=1) - 1)),
    "q4_0": (32, 18, lambda b: b.numbers(0) * (b.codes(2, 16, 4) - 8)),
    "q4_1": (32, 20, lambda b: b.numbers(0) * b.codes(4, 16, 4) + b.numbers(2)),
    "q5_0": (32, 22, lambda b: b.numbers(0) * (_five_bits(b, 2) - 16)),
    "q5_1": (32, 24, lambda b: b.numbers(0) * _five_bits(b, 4) + b.numbers(2)),
    "q8_0": (32, 34, lambda b: b.numbers(0) * b.numbers(2, 32, INT8)),
    "q8_1": (32, 36, lambda b: b.numbers(0) * b.numbers(4, 32, INT8)),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.codes(16, 128, 4, run=32))),
    "q5_k": (256, 176, _q5_k),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: b.numbers(0, 1, FLOAT32) * b.numbers(4, 256, INT8)),
    "iq4_nl": (32, 18, lambda b: b.numbers(0) * _levels(_IQ4_LEVELS, b.codes(2, 16, 4))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: b.numbers(64) * (b.codes(0, 64, 2, run=32) - 1)),
    "mxfp4": (32, 17, lambda b: _fp4(b, _MXFP4_SCALES, 1, 16)),
    "nvfp4": (64, 36, lambda b: _fp4(b, _NVFP4_SCALES, 4, 32)),
}


@converts("DequantizePacked")
def _dequantize_packed(node: OnnxNode) -> Variable:
    x, name, shape = node.input(0), node.take("format"), node.take("shape")
    dtype = dtype_of(node.take("output_dtype", 1))
    family, _, own_name = name.partition(":")
    if family != "gguf" or own_name not in _FORMATS:
        raise UnsupportedError(f"the format {name!r} is not supported")
    elements, length, decode = _FORMATS[own_name]
    if x.dtype != UINT8 or dtype not in FLOATS:
        raise FormatError(f"it turns uint8 into floats, not {x.dtype} into {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise FormatError(f"rows of the shape {shape} do not hold whole blocks of {elements}")
    count = math.prod(shape) // elements
    return in_dtype(decode(_Blocks(x.reshape(count, length), count)).reshape(shape), dtype)
