"""Uniform draws, and the arguments that every random op reads alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, INT32, INT64, INTEGERS, UINT64, DType, as_dtype
from samediff.core.errors import DTypeError, ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import promote_to_float
from samediff.graph_api.settings import Sizes, read_shape_of_rank
from samediff.primitives import Value
from samediff.primitives.randomness import fresh_key, random_bits
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Shape, Size

_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_NEGATIVE_SEED = Failure(ExecutionError, "a seed must not be negative, got {}")


def key_for(seed: Value | None) -> Value:
    """The key that a seed stands for. Without a seed, one that is new in each call."""
    if seed is None:
        return fresh_key()
    if seed.dtype not in INTEGERS:
        raise DTypeError(f"a seed must be an integer, got {seed.dtype}")
    if seed.ndim:
        raise ShapeError(f"a seed must be a scalar, got shape {guards.show_shape(seed.shape)}")
    return p.cast(p.checked(seed, seed >= 0, _NEGATIVE_SEED), UINT64)


def with_check(key: Value, valid: Value, message: str) -> Value:
    """The key, with a check that raises when it is used if `valid` is false anywhere."""
    return p.checked(key, valid, Failure(ExecutionError, message))


def result_shape(shape: Sizes | None, *parameters: Value) -> Shape:
    """The shape that was asked for, which the parameters must fit, or else their own."""
    if shape is None:
        return guards.broadcast_shapes(*(x.shape for x in parameters))
    wanted = tuple(read_shape_of_rank(shape, max(x.ndim for x in parameters)))
    for parameter in parameters:
        p.broadcast_to(parameter, wanted)
    return wanted


def result_float(dtype: Any, *parameters: Value) -> DType:
    """The floating dtype that was asked for, or else that of the parameters."""
    chosen = promote_to_float(*parameters)[0].dtype if dtype is None else as_dtype(dtype)
    if chosen not in FLOATS:
        raise DTypeError(f"the dtype must be floating, got {chosen}")
    return chosen


def positions(shape: Sequence[Size]) -> Value:
    """Each element's number in row-major order: the counter of its draw."""
    total = p.full(shape, 0, INT64)
    for axis, stride in enumerate(sizes.row_major_strides(tuple(shape))):
        along = p.positions_along(shape[axis], axis, len(shape))
        total = total + along * p.from_sizes(stride)
    return total


def draw_bits(key: Value, counter: Value, stream: int = 0) -> Value:
    """64 bits for each counter. Different streams of one key are independent."""
    return random_bits(random_bits(key, stream), p.cast(counter, UINT64))


def draw_unit(key: Value, counter: Value, dtype: DType = FLOAT64, stream: int = 0) -> Value:
    """Uniform on [0, 1), on the finest even grid that the dtype holds exactly.

    The leading bits are used, so draws in different dtypes agree as far as they go.
    """
    precision = _SIGNIFICANT_BITS[dtype.name]
    whole = p.floor_div(draw_bits(key, counter, stream), 2 ** (64 - precision))
    return p.cast(p.cast(whole, INT64 if dtype == FLOAT64 else INT32), dtype) * 2.0**-precision


def draw_open_unit(key: Value, counter: Value, stream: int = 0) -> Value:
    """Uniform on (0, 1) in float64, symmetric about 1/2."""
    odd = p.floor_div(draw_bits(key, counter, stream), 2**11) | 1
    return p.cast(p.cast(odd, INT64), FLOAT64) * 2.0**-53


def draw_below(key: Value, counter: Value, count: Value) -> Value:
    """Uniform on 0 to count - 1, in uint64.

    It is count times a 128-bit fraction, rounded down, so no count is biased by more than 2**-64.
    """
    leading, trailing = draw_bits(key, counter), draw_bits(key, counter, stream=1)
    middle = count * leading
    carry = middle + _high_product(count, trailing) < middle
    return _high_product(count, leading) + p.cast(carry, UINT64)


def _high_product(a: Value, b: Value) -> Value:
    """The upper 64 bits of a * b, from 32-bit halves."""

    def halves(x: Value) -> tuple[Value, Value]:
        return p.floor_div(x, 2**32), x & (2**32 - 1)

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    upper, lower = halves(a_high * b_low + halves(a_low * b_low)[0])
    return a_high * b_high + upper + halves(a_low * b_high + lower)[0]
