"""Shifts, rotations and bit patterns in every dtype."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, bitwise

INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]


def patterns(dtype, *shape):
    size = np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, (*shape, size), np.uint8).view(dtype)[..., 0]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_and_rotations_by_any_count(dtype, backend):
    width = 8 * np.dtype(dtype).itemsize
    x = patterns(dtype, 9, 1)
    counts = np.array([0, 1, width - 1, width, width + 3, 127, -1, -128]).astype(dtype)

    def expect(function, rule):
        want = [[rule(a, k) % 2**width for k in counts.tolist()] for (a,) in x.tolist()]
        got = function(x, counts, backend=backend)
        np.testing.assert_array_equal(got, np.array(want, np.uint64).astype(dtype), strict=True)

    def rotate(a, k):
        return (a % 2**width) * (2**width + 1) >> (k % width)

    expect(bitwise.left_shift, lambda a, k: a << (k if 0 <= k < width else width))
    expect(bitwise.right_shift, lambda a, k: a >> (k if 0 <= k < width else width))
    expect(bitwise.bit_rotr, rotate)
    expect(bitwise.bit_rotl, lambda a, k: rotate(a, -k))


def test_a_rotation_keeps_the_dtype_where_a_shift_promotes():
    x, count = np.uint8(0x81), np.int64(1)
    assert (bitwise.bit_rotl(x, count), bitwise.bit_rotl(x, -1)) == (3, 0xC0)
    assert bitwise.left_shift(x, count) == 0x102


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_hamming_distance_counts_within_the_width(dtype):
    ones = np.array([-1, -1, 0]).astype(dtype)
    assert bitwise.bits_hamming_distance(ones, 0) == 16 * ones.itemsize


@pytest.mark.parametrize("wide", ["float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("narrow", ["int8", "bfloat16"])
def test_bitcast_keeps_every_bit_there_and_back(narrow, wide, backend):
    x = patterns(wide, 300)
    pieces = samediff.execute("bitcast", x, narrow, backend=backend)
    ratio = x.itemsize // pieces.itemsize
    assert (pieces.dtype, pieces.shape) == (narrow, (300, ratio) if ratio > 1 else (300,))
    back = samediff.execute("bitcast", pieces, wide, backend=backend)
    assert (back.dtype, back.shape) == (x.dtype, x.shape)
    assert pieces.tobytes() == back.tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_bitcast_of_a_constant_keeps_the_payload_of_a_nan(dtype, backend):
    unsigned = f"uint{8 * np.dtype(dtype).itemsize}"
    signalling = np.array(np.inf, dtype).view(unsigned) + np.ones((), unsigned)
    constant = SameDiff(backend=backend).constant("pattern", np.array(signalling))
    assert samediff.execute("bitcast", constant, dtype).eval().tobytes() == signalling.tobytes()


@pytest.mark.parametrize(
    ("op", "args", "error", "message"),
    [
        ("left_shift", (np.ones(2), 1), samediff.DTypeError, "float64"),
        ("bit_rotl", (np.int8(1), 1.0), samediff.DTypeError, "must be integers"),
        ("bitcast", (np.ones(2, np.uint8), "bool"), samediff.DTypeError, "only numbers"),
        ("bitcast", (np.ones(3, np.uint8), "int32"), samediff.ShapeError, "last size of 4"),
        ("bitcast", (np.uint8(1), "int32"), samediff.ShapeError, "last size of 4"),
        ("compare_and_bitpack", (np.ones(12), 0), samediff.ShapeError, "multiple of 8"),
    ],
)
def test_bad_input(op, args, error, message):
    with pytest.raises(error, match=message):
        samediff.execute(op, *args)
