"""All that we assume about the internals of CPython and NumPy, and the self-tests of it.

Generated code reads tuples and arrays directly, which saves about a microsecond for each. The
driver cannot run without the tuple layout and an array's data pointer, so a mismatch there is an
error. Only the fast call needs the rest, so any other mismatch just turns the fast call off.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.backends.llvm.cpython import make_immortal, python_function, python_name
from samediff.core.errors import UnsupportedError

# Offsets in 64-bit words. The last word of an object's header is its type.
_HEADER = object.__basicsize__ // 8
_TUPLE_ITEMS = tuple.__basicsize__ // 8
# The fields of PyArrayObject_fields, in NumPy's ndarraytypes.h.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7)
# Slots of NumPy's C API table, in __multiarray_api.h, and the ABI version that fixes them.
_GET_ABI_VERSION, _NEW_FROM_DESCR, _NUMPY_ABI = 0, 94, 0x02000000
# From CPython's methodobject.h: a built-in function of one argument.
_METH_O = 8


def require_driver_layouts() -> None:
    """Raise unless a real tuple and a real array are laid out as the driver expects."""
    array = np.empty(1)
    items = (array, None)
    fields = [_peek(items, x) for x in (_HEADER, _TUPLE_ITEMS, _TUPLE_ITEMS + 1)]
    if fields != [len(items), *map(id, items)]:
        unknown = f"the tuples of {python_name()}"
    elif _peek(array, _DATA) != array.ctypes.data:
        unknown = f"the arrays of NumPy {np.__version__}"
    else:
        return
    raise UnsupportedError(f"the cpu back end cannot read {unknown}; use backend='reference'")


def has_fast_call_layouts() -> bool:
    """Whether a real array has its type, rank, dtype, flags and shape where we read them."""
    array = np.empty((2, 3, 5))
    return (
        [_peek(array, x) for x in (_HEADER - 1, _DTYPE)] == [id(np.ndarray), id(array.dtype)]
        and [_peek(array, x, ctypes.c_int) for x in (_RANK, _FLAGS)] == [3, array.flags.num]
        # This follows a pointer, so it comes after the fields on both sides have matched.
        and tuple((ctypes.c_int64 * 3).from_address(_peek(array, _SHAPE))) == array.shape
    )


def _peek(anything: object, word: int, c_type: Any = ctypes.c_uint64) -> int:
    return int(c_type.from_address(id(anything) + 8 * word).value)


def array_constructor() -> int | None:
    """The address of `PyArray_NewFromDescr`, or None if NumPy's C API is not the one we know."""
    pointer = ctypes.c_void_p
    open_capsule = python_function("PyCapsule_GetPointer", pointer, ctypes.py_object, pointer)
    try:
        address = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    except (AttributeError, ValueError):
        return None
    table = (ctypes.c_int64 * (_NEW_FROM_DESCR + 1)).from_address(address)
    abi_version = ctypes.PYFUNCTYPE(ctypes.c_uint)(table[_GET_ABI_VERSION])()
    return table[_NEW_FROM_DESCR] if abi_version == _NUMPY_ABI else None


def builtin_factory(name: bytes, address: int) -> Callable[[object], Any] | None:
    """A function that binds `self` in the native `f(self, argument)`, giving a Python built-in.

    Returns None if CPython does not read our `PyMethodDef` as we wrote it.
    """
    pointer, py_object = ctypes.c_void_p, ctypes.py_object
    if python_function("PyCFunction_GetFlags", ctypes.c_int, py_object)(len) != _METH_O:
        return None
    text = ctypes.create_string_buffer(name)
    method_def = (ctypes.c_int64 * 4)(ctypes.addressof(text), address, _METH_O, 0)
    make_immortal((text, method_def))  # every bound function points into these
    new = python_function("PyCFunction_NewEx", py_object, pointer, py_object, pointer)

    def bind(bound_self: object) -> Any:
        return new(ctypes.addressof(method_def), bound_self, None)

    address_of = python_function("PyCFunction_GetFunction", pointer, py_object)
    return bind if address_of(bind(())) == address else None


def type_of(code: Code, anything: str) -> str:
    return code.pointer(anything, _HEADER - 1)


def length(code: Code, items: str) -> Int:
    return code.word(items, _HEADER)


def item(code: Code, items: str, number: IntLike) -> str:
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
