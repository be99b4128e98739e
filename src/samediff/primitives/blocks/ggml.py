"""The block formats of GGUF files, as ggml-common.h lays them out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8, Array, DType
from samediff.ir.value import Value
from samediff.primitives.bits import bitcast, shift_left, shift_right, unsigned_type
from samediff.shapes.sizes import Size

IQ4_LEVELS = np.array(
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

    data: Value

    def numbers(self, start: int, length: int = 1, dtype: DType = FLOAT16) -> Value:
        size = dtype.itemsize
        places = (p.narrow(self.data, 1, start + i, length, size) for i in range(size))
        parts = [shift_left(p.cast(x, unsigned_type(dtype)), 8 * i) for i, x in enumerate(places)]
        return p.cast(bitcast(functools.reduce(p.bit_or, parts), dtype), FLOAT32)

    def codes(self, start: int, length: int, width: int, run: int | None = None) -> Value:
        """Codes of `width` bits. A run of bytes gives all its lowest codes, then the next."""
        run = run or length
        runs = self._shaped(p.narrow(self.data, 1, start, length), length // run, 1, run)
        planes = shift_right(runs, p.constant(np.arange(0, 8, width, dtype=UINT8)[:, None]))
        return self._shaped(p.cast(planes & (2**width - 1), INT32), length * 8 // width)

    def trits(self, start: int, length: int, digits: int) -> Value:
        """A byte is a fraction of 256, whose digits in base 3 are the codes."""
        fractions = self._shaped(self.codes(start, length, 8), 1, length)
        shifted = fractions * p.constant(3 ** np.arange(digits, dtype=INT32)[:, None])
        return self._shaped(shift_right((shifted & 255) * 3, 8), length * digits)

    def scaled(self, codes: Value, scales: Value, minima: Value | None = None) -> Value:
        """Apply each scale and minimum to its own sub-block. Sub-blocks have equal lengths."""
        count = scales.shape[1]
        parts = self._shaped(_floats(codes), count, codes.shape[1] // count)
        values = parts * self._shaped(scales, count, 1)
        return values if minima is None else values - self._shaped(minima, count, 1)

    def _shaped(self, x: Value, *shape: Size) -> Value:
        return p.reshape(x, (self.data.shape[0], *shape))


def _floats(x: Value) -> Value:
    return p.cast(x, FLOAT32)


def _halves(x: Value) -> Iterator[Value]:
    return p.split(x, 1, [x.shape[1] // 2] * 2)


def _levels(table: Array, codes: Value) -> Value:
    return p.gather(p.constant(table), p.cast(codes, INT64), 0)


def _plain(b: _Blocks, codes: Value, scale: int = 0) -> Value:
    return b.numbers(scale) * _floats(codes)


def _five_bits(b: _Blocks, start: int) -> Value:
    return b.codes(start + 4, 16, 4) + 16 * b.codes(start, 4, 1, run=1)


def _q2_k(b: _Blocks) -> Value:
    scales, minima = _halves(b.codes(0, 16, 4))
    return b.scaled(b.codes(16, 64, 2, run=32), _plain(b, scales, 80), _plain(b, minima, 82))


def _q3_k(b: _Blocks) -> Value:
    scales = b.codes(96, 8, 4) + 16 * b.codes(104, 4, 2) - 32
    return b.scaled(b.codes(32, 64, 2, run=32) + 4 * b.codes(0, 32, 1) - 4, _plain(b, scales, 108))


def _with_six_bit_scales(b: _Blocks, codes: Value) -> Value:
    """The last four scales and minima take their top bits from the bytes of the first four."""
    low, high = _halves(b.codes(12, 4, 4))

    def unpacked(start: int, low: Value) -> Value:
        first = b.codes(start, 4, 8)
        return p.concat([first & 63, low + 16 * shift_right(first, 6)], 1)

    scales, minima = unpacked(4, low), unpacked(8, high)
    return b.scaled(codes, _plain(b, scales), _plain(b, minima, 2))


def _q5_k(b: _Blocks) -> Value:
    return _with_six_bit_scales(b, b.codes(48, 128, 4, run=32) + 16 * b.codes(16, 32, 1))


def _q6_k(b: _Blocks) -> Value:
    codes = b.codes(0, 128, 4, run=64) + 16 * b.codes(128, 64, 2, run=32) - 32
    return b.scaled(codes, b.numbers(208) * b.numbers(192, 16, INT8))


def _iq4_xs(b: _Blocks) -> Value:
    scales = b.codes(4, 4, 4, run=1) + 16 * b.codes(2, 2, 2, run=1) - 32
    return b.scaled(_levels(IQ4_LEVELS, b.codes(8, 128, 4, run=16)), _plain(b, scales))


def _tq1_0(b: _Blocks) -> Value:
    codes = p.concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1)
    return _plain(b, codes - 1, 52)


def _fp4(b: _Blocks, scales: Array, sub_blocks: int, length: int) -> Value:
    codes = b.codes(sub_blocks, length, 4, run=length // sub_blocks)
    return b.scaled(_levels(_FP4_LEVELS, codes), _levels(scales, b.codes(0, sub_blocks, 8)))


# The elements and the bytes of a block, and its values.
LAYOUTS: dict[str, tuple[int, int, Callable[[_Blocks], Value]]] = {
    "q1_0": (128, 18, lambda b: _plain(b, 2 * b.codes(2, 16, 1, run=1) - 1)),
    "q2_0": (64, 18, lambda b: _plain(b, b.codes(2, 16, 2, run=1) - 1)),
    "q4_0": (32, 18, lambda b: _plain(b, b.codes(2, 16, 4) - 8)),
    "q4_1": (32, 20, lambda b: _plain(b, b.codes(4, 16, 4)) + b.numbers(2)),
    "q5_0": (32, 22, lambda b: _plain(b, _five_bits(b, 2) - 16)),
    "q5_1": (32, 24, lambda b: _plain(b, _five_bits(b, 4)) + b.numbers(2)),
    "q8_0": (32, 34, lambda b: b.numbers(0) * b.numbers(2, 32, INT8)),
    "q8_1": (32, 36, lambda b: b.numbers(0) * b.numbers(4, 32, INT8)),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.codes(16, 128, 4, run=32))),
    "q5_k": (256, 176, _q5_k),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: b.numbers(0, 1, FLOAT32) * b.numbers(4, 256, INT8)),
    "iq4_nl": (32, 18, lambda b: b.numbers(0) * _levels(IQ4_LEVELS, b.codes(2, 16, 4))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _plain(b, b.codes(0, 64, 2, run=32) - 1, 64)),
    "mxfp4": (32, 17, lambda b: _fp4(b, _MXFP4_SCALES, 1, 16)),
    "nvfp4": (64, 36, lambda b: _fp4(b, _NVFP4_SCALES, 4, 32)),
}


def decode(name: str, blocks: Value) -> Value:
    """The values of a matrix of bytes, which has a row for each block."""
    return LAYOUTS[name][2](_Blocks(blocks))
