"""Lossless JSON for numbers, strings, dtypes, and lists and dicts of them."""

from __future__ import annotations

import math
import re
import reprlib
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from samediff.core.dtypes import DType, as_dtype, name_of
from samediff.core.errors import DTypeError, FormatError, UnsupportedError

Item = TypeVar("Item")

# Many readers of JSON round an integer beyond this.
_LARGEST_EXACT = 2**53


def write_literal(item: Any) -> Any:
    # Exact types, since a subclass such as an enum would come back as something else.
    if type(item) is int and abs(item) > _LARGEST_EXACT:
        return {"int": hex(item)}
    if type(item) is float and not math.isfinite(item):
        return {"float": struct.pack(">d", item).hex()}
    if type(item) is complex:
        return {"complex": [write_literal(item.real), write_literal(item.imag)]}
    if item is None or type(item) in (bool, int, float, str):
        return item
    if isinstance(item, np.dtype | type):
        try:
            return {"dtype": name_of(as_dtype(item))}
        except DTypeError:
            pass
    raise UnsupportedError(f"a file cannot hold {reprlib.repr(item)}, a {type(item).__name__}")


def read_literal(record: Any) -> Any:
    match record:
        case None | bool() | int() | float() | str():
            return record
        case {"int": str(digits)} if re.fullmatch(r"-?0x[0-9a-f]+", digits):
            return int(digits, 16)
        case {"float": str(bits)} if re.fullmatch(r"[0-9a-f]{16}", bits):
            return struct.unpack(">d", bytes.fromhex(bits))[0]
        case {"complex": [x, y]} if type(read_literal(x)) is type(read_literal(y)) is float:
            return complex(read_literal(x), read_literal(y))
        case {"dtype": name}:
            return read_dtype(name)
    raise FormatError(f"{reprlib.repr(record)} is not a value")


def write_data(item: Any) -> Any:
    """The JSON form of plain data: literals, lists, and dicts whose keys are strings."""
    if isinstance(item, list | tuple):
        return list(map(write_data, item))
    if isinstance(item, dict) and all(type(key) is str for key in item):
        return {"map": {key: write_data(each) for key, each in item.items()}}
    return write_literal(item.item() if isinstance(item, np.generic) else item)


def read_data(record: Any) -> Any:
    match record:
        case list():
            return list(map(read_data, record))
        case {"map": dict(items)}:
            return {key: read_data(each) for key, each in items.items()}
    return read_literal(record)


def read_dtype(name: Any) -> DType:
    dtype = as_dtype(name) if isinstance(name, str) and name.isidentifier() else None
    if dtype is None or name_of(dtype) != name:
        raise FormatError(f"{reprlib.repr(name)} is not the name of a dtype")
    return dtype


def read_count(record: Any) -> int:
    if type(record) is not int or not 0 <= record < 2**63:
        raise FormatError(f"{reprlib.repr(record)} is not a size, position or count")
    return record


def pick(items: Sequence[Item], position: int) -> Item:
    """`items[position]`, for a position that was read from a file."""
    if read_count(position) >= len(items):
        raise FormatError(f"position {position} is beyond a list of {len(items)}")
    return items[position]
