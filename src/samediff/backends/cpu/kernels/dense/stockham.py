"""Stockham's FFT, which goes back and forth between two arrays and so needs no bit reversal.

Before a pass, the array holds `stride` interleaved signals of one length. A pass of radix r turns
each into r signals, r times as short (decimation in frequency). With m = length / r:

    y[q + stride * (r * p + k)] = w**(p * k) * butterfly(x[q + stride * (p + m * j)] for all j)[k]

The loads are always contiguous in t = q + stride * p. So are the stores once the stride fills a
vector. Before that, a butterfly's results are shuffled together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.backends.cpu.kernels.dense.butterflies import Complex, butterfly, roots_of_unity
from samediff.backends.cpu.kernels.dense.registers import Memory, Registers
from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.compiler.loop_ir.dense import radices
from samediff.core.dtypes import Array, DType

# Planes that lie a power of two apart would compete for the same sets of the cache.
_PLANE_GAP_BYTES = 320


@dataclass(frozen=True)
class Planes:
    """Complex numbers, as an array of real parts and one of imaginary parts."""

    real: Memory
    imag: Memory

    @classmethod
    def on_stack(cls, code: Code, dtype: DType, count: int) -> Planes:
        padded = count + _PLANE_GAP_BYTES // dtype.itemsize
        return cls(Memory.on_stack(code, dtype, padded), Memory.on_stack(code, dtype, padded))

    @classmethod
    def constant(cls, code: Code, dtype: DType, numbers: Array) -> Planes:
        parts = (x.astype(dtype).tobytes() for x in (numbers.real, numbers.imag))
        return cls(*(Memory(code, code.module.constant(x), dtype) for x in parts))

    def __add__(self, offset: IntLike) -> Planes:
        return Planes(self.real + offset, self.imag + offset)

    def swapped(self) -> Planes:
        return Planes(self.imag, self.real)

    def read(self, vector: Registers) -> Complex:
        return Complex(vector.read(self.real), vector.read(self.imag))

    def read_repeated(self, vector: Registers) -> Complex:
        """The first number, in every lane."""
        scalar, parts = Registers(vector.code, 1), (self.real, self.imag)
        return Complex(*(vector.repeat(scalar.value(scalar.read(x)), x.dtype) for x in parts))

    def write(self, vector: Registers, z: Complex) -> None:
        vector.write(self.real, z.real)
        vector.write(self.imag, z.imag)


def widest(count: int, lanes: int) -> int:
    """The lanes of the widest vector that `count` elements fill."""
    return min(lanes, 1 << (count.bit_length() - 1))


def strips(code: Code, count: int, lanes: int) -> Iterator[tuple[Registers, Int]]:
    """Loop over `count` positions in vectors. The last may overlap the one before it."""
    if count:
        width = widest(count, lanes)
        with code.range(0, count, width) as start:
            yield Registers(code, width), start.minimum(count - width) if count % width else start


def transform(signals: Planes, spare: Planes, points: int, count: int, lanes: int) -> Planes:
    """The forward transforms of `count` interleaved signals, in whichever array they end up."""
    length, stride = points, count
    for radix in radices(points) or ():
        width = widest(length // radix * stride, lanes)
        is_shuffled = stride < width and width % stride == 0
        (_shuffling_pass if is_shuffled else _pass)(signals, spare, radix, length, stride, lanes)
        signals, spare, length, stride = spare, signals, length // radix, stride * radix
    return signals


def _twiddles(like: Planes, radix: int, length: int, repeats: int) -> Planes:
    """w**(p * k) for k from 1 on, with a row for each k, in which each p is repeated."""
    powers = np.outer(np.arange(1, radix), np.arange(length // radix).repeat(repeats))
    return Planes.constant(like.real.code, like.real.dtype, roots_of_unity(powers, length))


def _twiddled(
    x: Planes, vector: Registers, span: int, twiddles: Sequence[Complex]
) -> list[Complex]:
    first, *rest = butterfly([(x + j * span).read(vector) for j in range(len(twiddles) + 1)])
    return [first, *(z * w for z, w in zip(rest, twiddles, strict=True))]


def _pass(x: Planes, y: Planes, radix: int, length: int, stride: int, lanes: int) -> None:
    code, parts = x.real.code, length // radix
    if parts == 1:
        for vector, q in strips(code, stride, lanes):
            terms = [(x + q + j * stride).read(vector) for j in range(radix)]
            for k, z in enumerate(butterfly(terms)):
                (y + q + k * stride).write(vector, z)
        return
    table = _twiddles(x, radix, length, 1)
    with code.range(0, parts) as p:
        for vector, q in strips(code, stride, lanes):
            twiddles = [(table + p + k * parts).read_repeated(vector) for k in range(radix - 1)]
            results = _twiddled(x + (p * stride + q), vector, parts * stride, twiddles)
            start = y + (p * (radix * stride) + q)
            for k, z in enumerate(results):
                (start + k * stride).write(vector, z)


def _shuffling_pass(x: Planes, y: Planes, radix: int, length: int, stride: int, lanes: int) -> None:
    span, table = length // radix * stride, _twiddles(x, radix, length, stride)
    for vector, t in strips(x.real.code, span, lanes):
        twiddles = [(table + t + k * span).read(vector) for k in range(radix - 1)]
        results, start = _twiddled(x + t, vector, span, twiddles), y + t * radix
        vector.write_interleaved(start.real, [z.real for z in results], stride)
        vector.write_interleaved(start.imag, [z.imag for z in results], stride)
