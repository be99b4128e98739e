"""Reads CPython's tuples and NumPy's arrays in native code, which spares a microsecond for each."""

from __future__ import annotations

import ctypes
from typing import Any

from samediff.backends.llvm.builder import Code, Int, Whole

# In words. An object's type is the last of its header.
_HEADER = object.__basicsize__ // 8
_TUPLE_ITEMS = tuple.__basicsize__ // 8
# The fields of PyArrayObject_fields, in NumPy's ndarraytypes.h.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7)


def python_function(name: str, returns: Any, *takes: Any) -> Any:
    """One of CPython's C API, with a prototype that nothing else shares."""
    return ctypes.PYFUNCTYPE(returns, *takes)((name, ctypes.pythonapi))


def python_address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def type_of(code: Code, anything: str) -> str:
    return code.pointer(anything, _HEADER - 1)


def length(code: Code, items: str) -> Int:
    return code.word(items, _HEADER)


def item(code: Code, items: str, number: Whole) -> str:
    return code.pointer(items, code.int(number) + _TUPLE_ITEMS)


def set_item(code: Code, items: str, number: Int, value: str) -> None:
    code.do(f"store ptr {value}, ptr {code.at('i64', items, number + _TUPLE_ITEMS)}")


def data(code: Code, array: str) -> str:
    return code.pointer(array, _DATA)


def shape(code: Code, array: str) -> str:
    return code.pointer(array, _SHAPE)


def dtype(code: Code, array: str) -> str:
    return code.pointer(array, _DTYPE)


def rank(code: Code, array: str) -> Int:
    return _c_int(code, array, _RANK)


def flags(code: Code, array: str) -> Int:
    return _c_int(code, array, _FLAGS)


def _c_int(code: Code, array: str, field: int) -> Int:
    narrow = code.let(f"load i32, ptr {code.at('i64', array, field)}")
    return code.int(code.let(f"zext i32 {narrow} to i64"))
