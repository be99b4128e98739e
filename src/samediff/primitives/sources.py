"""Primitives without inputs, and reading a tensor's contents at compile time."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from samediff import primitives as p
from samediff.core import limits
from samediff.core.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    INTEGERS,
    STORAGE_ONLY,
    UINT64,
    Array,
    DType,
    Scalar,
    refusal,
)
from samediff.core.errors import DTypeError, ShapeError
from samediff.ir.value import Primitive, Value
from samediff.primitives.shape_values import followed
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Shape, Size, SymbolicSize


def _unbound() -> NoReturn:
    raise AssertionError("a parameter has no value of its own")


PARAMETER = Primitive("parameter", "source", _unbound, None)
CONSTANT = Primitive("constant", "source", lambda contents: contents, None)
SIZES = Primitive("sizes", "source", lambda contents: contents.astype(np.int64), None)
IOTA = Primitive("iota", "source", lambda length: np.arange(length), None)


def parameter(dtype: DType, shape: Shape, *, weak: bool = False) -> Value:
    """An array that is handed to the program."""
    return Value(PARAMETER, (), dtype, shape, {}, weak=weak)


def constant(contents: Array | Scalar, dtype: DType | None = None) -> Value:
    if dtype is not None and dtype in STORAGE_ONLY and not isinstance(contents, np.ndarray):
        # Ops ask for 0 to fill what has no value, which for a string is the empty one.
        if contents != 0:
            raise refusal(dtype)
        contents = np.zeros((), dtype)
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(contents, dtype)
    except OverflowError:
        raise DTypeError(f"{dtype} cannot hold {contents}") from None
    return Value(CONSTANT, (), array.dtype, array.shape, {"contents": array})


def number(value: Scalar) -> Value:
    """A Python number, as a weak constant."""
    dtype = BOOL if isinstance(value, bool) else FLOAT64
    if type(value) is int and -(2**63) <= value < 2**64:
        dtype = INT64 if value < 2**63 else UINT64
    elif type(value) is int:
        raise DTypeError(f"the integer {value} does not fit 64 bits; write it as a float")
    result = constant(value, dtype)
    result.weak = True
    return result


def from_sizes(contents: Any, dtype: DType = INT64) -> Value:
    """An integer tensor whose elements are sizes: one size, or an array or list of them."""
    array = np.asarray(contents, object)
    if any(isinstance(size, SymbolicSize) for size in array.flat):
        return Value(SIZES, (), dtype, array.shape, {"contents": array})
    try:
        return constant(array.astype(dtype if dtype == UINT64 else INT64).astype(dtype))
    except OverflowError:
        raise ShapeError(f"{array.tolist()} does not fit 64 bits") from None


def iota(length: Size) -> Value:
    """0, 1, ..., length - 1, in int64."""
    return IOTA.apply((), INT64, (length,), length=length)


def size_from_data(count: Value) -> Size:
    """An integer scalar that is computed from data and is not negative, as a size."""
    env = shape_env.current()
    is_inferring = env.hints is None and not env.is_export
    return (
        read_sizes(count)[0]
        if is_inferring or count.contents is not None
        else env.bind_symbol(count)
    )


def read_sizes(x: Value) -> list[Size]:
    """The elements of an integer scalar or vector that shapes depend on."""
    if x.dtype not in INTEGERS:
        raise DTypeError(f"sizes, axes and bounds must be integers, got {x.dtype}")
    if x.ndim > 1:
        raise ShapeError(f"expected a scalar or a vector, got shape {guards.show_shape(x.shape)}")
    if x.contents is not None:
        return list(x.contents.ravel().tolist())
    if env := shape_env.compiling_env():
        found = followed(x)
        return list((env.evaluator.specialise(x) if found is None else found).ravel().tolist())
    count = guards.concrete(x.size, guess=1)
    limits.check_parts(count)
    if not shape_env.current().is_export:
        return [sizes.unknown() for _ in range(count)]
    # A symbol is never negative, so each number is the difference of two.
    vector = p.maximum(p.cast(p.reshape(x, (count,)), INT64), -(2**62))
    numbers = [p.narrow(vector, 0, position, 1) for position in range(count)]
    return [size_from_data(number) - size_from_data(-number) for number in numbers]
