"""Shifts, rotations, and the counting, packing and reinterpreting of bits.

Args:
    x: Integers.
    shift: The number of bit positions, which broadcasts with x.

Returns:
    Integers, in the broadcast shape of the inputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, INT64, INTEGERS, UINT8, UINT64, DType, as_dtype
from samediff.core.errors import DTypeError, ShapeError
from samediff.graph_api.promotion import convert, promote_to_number
from samediff.graph_api.registry import op
from samediff.ops.logic import bitwise_xor, gt
from samediff.primitives import Value, bits
from samediff.primitives.bits import shift_left, shift_right, unsigned_type
from samediff.shapes import guards


@op("shift_bits", "bit_shift", "left_shift", tensorflow="LeftShift")
def left_shift(x: Value, shift: Value) -> Value:
    """x << shift, for integers. A shift that is negative, or at least the width, gives 0."""
    return shift_left(*promote_to_number(x, shift))


@op("rshift_bits", "bit_shift_right", "right_shift", tensorflow="RightShift")
def right_shift(x: Value, shift: Value) -> Value:
    """x >> shift, for integers, keeping the sign.

    A shift that is negative, or at least the width, gives -1 for a negative x and otherwise 0.
    """
    return shift_right(*promote_to_number(x, shift))


def _rotate(x: Value, shift: Value, *, left: bool) -> Value:
    if not {x.dtype, shift.dtype} <= INTEGERS:
        raise DTypeError(f"x and shift must be integers, got {x.dtype} and {shift.dtype}")
    if x.weak:
        x = convert(x, shift.dtype)
    unsigned, width = unsigned_type(x.dtype), 8 * x.dtype.itemsize
    pattern, count = p.cast(x, unsigned), p.cast(shift, unsigned) & (width - 1)
    up, down = (count, width - count) if left else (width - count, count)
    return p.cast(shift_left(pattern, up) | shift_right(pattern, down), x.dtype)


@op("cyclic_shift_bits", "bit_rotl", "bit_shift_rotl", "left_shift_cyclic")
def bit_rotl(x: Value, shift: Value) -> Value:
    """The bits of x rotated to the left, by `shift` modulo the width. The dtype stays."""
    return _rotate(x, shift, left=True)


@op("cyclic_rshift_bits", "bit_rotr", "bit_shift_rotr", "right_shift_cyclic")
def bit_rotr(x: Value, shift: Value) -> Value:
    """The bits of x rotated to the right, by `shift` modulo the width. The dtype stays."""
    return _rotate(x, shift, left=False)


def _count_ones(x: Value) -> Value:
    """Sums the bits in pairs, nibbles and bytes, and then the bytes by one product."""
    word = p.cast(p.cast(x, unsigned_type(x.dtype)), UINT64)
    every_byte = (2**64 - 1) // 0xFF
    for width, mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        word = (word & mask * every_byte) + (shift_right(word, width) & mask * every_byte)
    return p.cast(shift_right(word * every_byte, 56), INT64)


@op("bits_hamming_distance")
def bits_hamming_distance(x: Value, y: Value) -> Value:
    """The number of bits in which x and y differ, over all their elements.

    Returns:
        An int64 scalar.
    """
    counts = _count_ones(bitwise_xor(x, y))
    return p.reshape(p.reduce("sum", counts, range(counts.ndim)), ())


def _join(pieces: Value, positions: Value) -> Value:
    """The unsigned pieces along the last axis as one word, each from its own bit position up."""
    word = p.reduce("sum", shift_left(pieces, positions), [pieces.ndim - 1])
    return p.reshape(word, pieces.shape[:-1])


@op("compare_and_bitpack", tensorflow="CompareAndBitpack")
def compare_and_bitpack(x: Value, threshold: Value) -> Value:
    """x > threshold, with each eight results along the last axis packed into a uint8.

    The first of the eight is the highest bit, as in `numpy.packbits`.

    Args:
        x: Numbers, with a last size that is a multiple of 8.
        threshold: The bound, which broadcasts with x.

    Returns:
        A uint8 tensor, whose last axis is an eighth as long.
    """
    above = p.cast(gt(x, threshold), UINT8)
    if not above.ndim or not guards.equal(above.shape[-1] % 8, 0, assume=True):
        shape = guards.show_shape(above.shape)
        raise ShapeError(f"the last size must be a multiple of 8, got the shape {shape}")
    groups = p.reshape(above, (*above.shape[:-1], above.shape[-1] // 8, 8))
    return _join(groups, p.constant(np.arange(7, -1, -1, dtype=UINT8)))


def _piece_positions(whole: DType, piece: DType) -> Value:
    starts = np.arange(0, 8 * whole.itemsize, 8 * piece.itemsize)
    return p.constant(starts.astype(unsigned_type(whole)))


@op("bitcast", tensorflow="Bitcast")
def bitcast(x: Value, dtype: Any) -> Value:
    """Reinterpret the bits of x as another dtype. No gradient passes between dtypes.

    Args:
        x: Numbers; not bools.
        dtype: The new dtype, which must not be bool.

    Returns:
        A tensor of that dtype. A dtype that is n times smaller adds a last axis of size n, with the
        lowest bits first. One that is n times larger needs such an axis, and removes it.
    """
    target = as_dtype(dtype)
    if BOOL in (x.dtype, target):
        raise DTypeError(f"cannot read {x.dtype} as {target}: only numbers have a bit pattern")
    widths = {dtypes.bit_width(x.dtype), dtypes.bit_width(target)}
    if len(widths) > 1 and min(widths) < 8:
        raise DTypeError(f"cannot read {x.dtype} as {target}: they differ in width")
    if target.itemsize == x.dtype.itemsize:
        return bits.bitcast(x, target)
    pattern, unsigned = bits.bitcast(x, unsigned_type(x.dtype)), unsigned_type(target)
    if target.itemsize < x.dtype.itemsize:
        pieces = shift_right(p.reshape(pattern, (*x.shape, 1)), _piece_positions(x.dtype, target))
        return bits.bitcast(p.cast(pieces, unsigned), target)
    count = target.itemsize // x.dtype.itemsize
    if not x.ndim or not guards.equal(x.shape[-1], count, assume=True):
        raise ShapeError(
            f"reading {x.dtype} as {target} needs a last size of {count}, "
            f"got the shape {guards.show_shape(x.shape)}"
        )
    return bits.bitcast(_join(p.cast(pattern, unsigned), _piece_positions(target, x.dtype)), target)
