"""Shifts, rotations and bit patterns."""

import numpy as np

from op_cases.case import Case, uniform

BYTES = np.array([[0b10010110], [0b00000011]], np.uint8)
SHIFTED = (np.array([[-77], [5]], np.int32), np.array([0, 3, 31, 32], np.int32))
WORDS = np.array([[1, -2], [0x3F800000, 7]], np.int32)


def rotated(direction):
    def rotate(x, shift):
        return np.packbits(np.roll(np.unpackbits(x, axis=1), direction * shift, 1), axis=1)

    return rotate


def differing_bits(x, y):
    return np.unpackbits((x ^ y).view(np.uint8)).sum(dtype=np.int64)


CASES = [
    Case("shift_bits", SHIFTED, np.left_shift),
    Case("rshift_bits", SHIFTED, np.right_shift),
    Case("cyclic_shift_bits", (BYTES, 3), rotated(-1)),
    Case("cyclic_rshift_bits", (BYTES, 3), rotated(1)),
    Case("bits_hamming_distance", SHIFTED, differing_bits),
    Case("compare_and_bitpack", (uniform(2, 16), 0.25), lambda x, t: np.packbits(x > t, axis=-1)),
    Case("bitcast", (WORDS, "int64"), lambda x, dtype: x.view(dtype)[:, 0]),
    Case("bitcast", (WORDS, "uint8"), lambda x, dtype: x[..., None].view(dtype)),
]
