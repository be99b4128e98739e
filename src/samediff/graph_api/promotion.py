"""Type promotion: brings the operands of an op to one dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import (
    BOOL,
    COMPLEX128,
    DIFFERENTIABLE,
    FLOAT64,
    INT8,
    INT64,
    INTEGERS,
    UINT64,
    UNSIGNED,
    DType,
    as_dtype,
)
from samediff.core.errors import DTypeError
from samediff.primitives import Value


def common_type(values: Sequence[Value]) -> DType:
    """The promoted dtype. A weak value (a Python number) counts only if it is of a higher kind."""
    strong = [x.dtype for x in values if not x.weak]
    weak = [x.dtype for x in values if x.weak]
    dtype = functools.reduce(dtypes.promote_types, strong, BOOL)
    if COMPLEX128 in weak and dtype not in dtypes.STORAGE_ONLY:
        return dtypes.complex_type(dtype)
    if dtype not in DIFFERENTIABLE and FLOAT64 in weak:
        return FLOAT64
    return functools.reduce(dtypes.promote_types, weak, BOOL) if dtype == BOOL else dtype


def convert(x: Value, dtype: DType) -> Value:
    """Cast x, but raise for a Python integer that does not fit the dtype."""
    if x.weak and x.dtype in INTEGERS and dtype in INTEGERS and x.known_value is not None:
        lowest, highest = dtypes.extremes(dtype)
        if not lowest <= x.known_value.item() <= highest:
            raise DTypeError(f"the Python integer {x.known_value.item()} does not fit {dtype}")
    return p.cast(x, dtype)


def promote(*values: Value) -> list[Value]:
    dtype = common_type(values)
    return [convert(x, dtype) for x in values]


def promote_to_number(*values: Value) -> list[Value]:
    """As `promote`, but bools become int8, as they do in NumPy's `//`, `%` and `**`."""
    return [p.cast(x, INT8) if x.dtype == BOOL else x for x in promote(*values)]


def promote_to_float(*values: Value) -> list[Value]:
    """As `promote`, but integers and bools alone give float64. Complex numbers stay complex."""
    floating = [x for x in values if x.dtype in DIFFERENTIABLE]
    dtype = common_type(floating) if floating else FLOAT64
    return [p.cast(x, dtype) for x in values]


def to_float(x: Value) -> Value:
    return promote_to_float(x)[0]


def sum_type(dtype: DType) -> DType:
    """The dtype of a sum: integers and bools take 64 bits."""
    return dtype if dtype in DIFFERENTIABLE else UINT64 if dtype in UNSIGNED else INT64


def to_sum_type(x: Value, dtype: Any) -> Value:
    """x in the dtype of its sum or product: the one given, or else `sum_type`."""
    return p.cast(x, sum_type(x.dtype) if dtype is None else as_dtype(dtype))


def to_double(x: Value) -> Value:
    """x in float64, or in complex128."""
    return p.cast(x, dtypes.double_type(x.dtype))


def widen(x: Value) -> Value:
    """Cast half floats to float32, so that an op made of several primitives rounds only once."""
    return p.cast(x, dtypes.working_type(x.dtype))
