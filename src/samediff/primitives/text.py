"""Numbers to and from strings, and looking values up in a table. All are host steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import FLOATS, INT64, INTEGERS, STRING, Array, DType
from samediff.core.errors import DTypeError, ExecutionError
from samediff.ir.batching import ELEMENTWISE, LOOK_UPS, BatchRule
from samediff.ir.value import Primitive, Value


def host_primitive(name: str, reference: Callable[..., Any], batching: BatchRule) -> Primitive:
    """A host step without a derivative, which may take and give strings."""
    return Primitive(name, "other", reference, None, accepts_storage_only=True, batching=batching)


def shaped(items: Iterable[Any], dtype: DType, shape: tuple[int, ...]) -> Array:
    return np.array(list(items), dtype).reshape(shape)


def _float_text(x: np.floating[Any]) -> str:
    if math.isfinite(x):
        return np.format_float_positional(x, trim="-")
    return "NaN" if math.isnan(x) else "INF" if x > 0 else "-INF"


def _format_reference(x: Array) -> Array:
    numbers = x.astype(dtypes.working_type(x.dtype)).flat
    texts = map(_float_text, numbers) if x.dtype in FLOATS else (str(int(n)) for n in numbers)
    return shaped(texts, STRING, x.shape)


FORMAT = host_primitive("format_numbers", _format_reference, ELEMENTWISE)


def format_numbers(x: Value) -> Value:
    """The fewest digits that read back as the same number, without an exponent."""
    return FORMAT.apply((x,), STRING, x.shape)


def _number(text: str, dtype: DType) -> int | float:
    try:
        # Python alone would also take "1_000", and the digits of other scripts.
        if "_" in text or not text.isascii():
            raise ValueError(text)
        if dtype not in INTEGERS:
            return float(text)
        is_whole = text.strip().lstrip("+-").isdecimal()
        return int(np.array(int(text) if is_whole else int(float(text)), dtype))
    except (ValueError, OverflowError):
        raise ExecutionError(f"cannot read {text!r} as {dtype}") from None


def _parse_reference(x: Array, dtype: DType) -> Array:
    return shaped((_number(text, dtype) for text in x.flat), dtype, x.shape)


PARSE = host_primitive("parse_numbers", _parse_reference, ELEMENTWISE)


def parse_numbers(x: Value, dtype: DType) -> Value:
    return PARSE.apply((x,), dtype, x.shape, dtype=dtype)


def _look_up_reference(x: Array, keys: Array) -> Array:
    def hashable(array: Array) -> list[Any]:
        return [item if item == item else None for item in array.ravel().tolist()]

    positions = {key: position for position, key in enumerate(hashable(keys))}
    return shaped((positions.get(item, -1) for item in hashable(x)), INT64, x.shape)


LOOK_UP = host_primitive("look_up", _look_up_reference, LOOK_UPS)


def look_up(x: Value, keys: Value) -> Value:
    """The last position of each element among the keys, or -1. NaN finds NaN."""
    if x.dtype != keys.dtype or x.dtype in dtypes.LOW_BIT:
        raise DTypeError(f"cannot look {x.dtype} up among keys of {keys.dtype}")
    return LOOK_UP.apply((x, keys), INT64, x.shape)
