"""Matrices that are stored in blocks of low-bit codes, along their rows.

The storage is one or more *planes*, each of the shape (rows, blocks, elements for each block).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, UINT8, Array
from samediff.ir.batching import BatchAxis, BatchRule
from samediff.ir.value import Gradients, Primitive, Value, toposort
from samediff.primitives.bits import shift_right
from samediff.primitives.blocks import ggml
from samediff.shapes.sizes import Size

N_BITS = "n_bits"


@dataclass(frozen=True)
class BlockFormat:
    """One of ggml's formats, with one plane of bytes, or `N_BITS`, which is onnxruntime's.

    That has a plane of codes, lowest bits first, one of scales, and perhaps one of zero points.
    Without those, the middle code stands for 0.
    """

    name: str
    # The values in a block, and its bytes in the first plane.
    length: int
    size: int

    @classmethod
    def of_ggml(cls, name: str) -> BlockFormat:
        return cls(name, *ggml.LAYOUTS[name][:2])

    @classmethod
    def of_bits(cls, bits: int, length: int) -> BlockFormat:
        return cls(N_BITS, length, length * bits // 8)

    @property
    def bits(self) -> int:
        return self.size * 8 // self.length

    def __str__(self) -> str:
        return f"{self.bits}-bit blocks of {self.length}" if self.name == N_BITS else self.name


def unpack_codes(packed: Value, bits: int) -> Value:
    """The numbers of 2, 4 or 8 bits in the bytes along the last axis, lowest first."""
    shifts = p.constant(np.arange(0, 8, bits, dtype=UINT8))
    codes = shift_right(p.reshape(packed, (*packed.shape, 1)), shifts) & (2**bits - 1)
    return p.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def expanded(data: Value, *others: Value, format: BlockFormat, columns: Size, **_: bool) -> Value:
    """`decode` in simpler primitives."""
    rows, blocks, size = data.shape
    if format.name == N_BITS:
        scales, *zeros = (p.cast(x, FLOAT32) for x in others)
        codes = p.cast(unpack_codes(data, format.bits), FLOAT32)
        values = (codes - (zeros[0] if zeros else 2 ** (format.bits - 1))) * scales
    else:
        values = ggml.decode(format.name, p.reshape(data, (rows * blocks, size)))
    return p.narrow(p.reshape(values, (rows, blocks * format.length)), 1, 0, columns)


def _decode_reference(*planes: Array, format: BlockFormat, columns: int, **_: bool) -> Any:
    arrays = {p.parameter(x.dtype, x.shape): x for x in planes}
    result = expanded(*arrays, format=format, columns=columns)
    for x in toposort([result]):
        if x not in arrays:
            arrays[x] = x.compute([arrays[each] for each in x.inputs], x.attributes)
    return arrays[result]


def _decode_vjp(
    grad: Value,
    out: Value,
    data: Value,
    *others: Value,
    format: BlockFormat,
    columns: Size,
    rounds: bool,
) -> Gradients:
    if not others:
        return (None,)
    (rows, blocks, _), (scales, *zeros) = data.shape, others

    def block_sums(x: Value) -> Value:
        whole = p.pad(x, [0, 0], [1, 1], (rows, blocks * format.length))
        return p.reduce("sum", p.reshape(whole, (rows, blocks, format.length)), [2])

    ones = p.full(scales.shape, 1, FLOAT32)
    of_scales = block_sums(grad * expanded(data, ones, *zeros, format=format, columns=columns))
    of_zeros = -block_sums(grad) * p.cast(scales, FLOAT32)
    return None, *(p.cast(x, y.dtype) for x, y in zip((of_scales, of_zeros), others, strict=False))


def _decode_batch_axes(value: Value) -> list[BatchAxis]:
    return [BatchAxis((0,) * len(value.inputs), 0)]


def _vectorise_decode(value: Value, count: Size, mapped: Sequence[bool], *planes: Value) -> Value:
    """The examples' matrices are decoded as one, with more rows."""
    stacks = (x if own else p.repeated(x, count) for x, own in zip(planes, mapped, strict=True))
    rows = [p.respell(x, (count * x.shape[1], *x.shape[2:])) for x in stacks]
    return p.respell(decode(rows, **value.attributes), (count, *value.shape))


DECODE = Primitive(
    "decode_blocks",
    "other",
    _decode_reference,
    _decode_vjp,
    batching=BatchRule(_decode_batch_axes, _vectorise_decode),
)


def decode(
    planes: Sequence[Value], format: BlockFormat, columns: Size, rounds: bool = False
) -> Value:
    """The float32 matrix. The last block of a row may hold more than its `columns`.

    With `rounds`, a product with it may round its operands to int16, a run of values at a time.
    """
    shape = planes[0].shape[0], columns
    return DECODE.apply(planes, FLOAT32, shape, format=format, columns=columns, rounds=rounds)
