"""A native entry point for small calls, in which Python's share would outweigh the arithmetic.

It checks the feeds, makes the results and runs the steps over an arena on the stack. If anything
is amiss it returns None, and the usual way converts the feeds or raises the error.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.python import objects
from samediff.backends.cpu.python.objects import python_address, python_function
from samediff.backends.cpu.runtime.driver import FILL, WALK, driver
from samediff.backends.executable import FastCall
from samediff.backends.llvm import jit, stacks
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.core.dtypes import DENSE, Array, DType

ArrayType: TypeAlias = tuple[tuple[int, ...], DType]

MAX_ARENA_BYTES = 1 << 16
_ENTRY = "samediff_shortcut"
# The types begin with these. Each array then has its dtype, its rank and its sizes.
_POOL, _FEEDS, _RESULTS, _FIRST_ARRAY = range(4)
# From CPython's methodobject.h, and NumPy's __multiarray_api.h.
_METH_O, _NEW_FROM_DESCR = 8, 94


def make_shortcut(
    table: Array,
    plan: Array,
    resident: tuple[Array, ...],
    feeds: Sequence[ArrayType],
    results: Sequence[ArrayType],
    *,
    keeps: object,
) -> FastCall:
    """`keeps` owns the kernels in the table."""
    arrays = [*feeds, *results]
    described = (word for shape, dtype in arrays for word in (id(dtype), len(shape), *shape))
    types = np.array([driver().pool.address, len(feeds), len(results), *described], np.int64)
    return _binder()((table, plan, resident, types, arrays, keeps))


@functools.cache
def _binder() -> Callable[[tuple[Any, ...]], FastCall]:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    open_capsule = python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    functions = (ctypes.c_int64 * (_NEW_FROM_DESCR + 1)).from_address(open_capsule(capsule, None))
    used = ("PyTuple_New", "Py_IncRef", "Py_DecRef")
    imports = {f"samediff_{name}": python_address(name) for name in used} | stacks.symbols()
    imports |= {name: driver().library[name] for name in (FILL, WALK)}
    imports |= {"samediff_new_array": functions[_NEW_FROM_DESCR]}
    imports |= {"samediff_none": id(None), "samediff_ndarray": id(np.ndarray)}
    library = jit.link([jit.Unit(_ENTRY, shortcut_module, [_ENTRY])], imports)
    name = ctypes.create_string_buffer(b"shortcut")
    # A PyMethodDef. Functions point into it, and may outlive Python's own clean-up.
    method = (ctypes.c_int64 * 4)(ctypes.addressof(name), library[_ENTRY], _METH_O, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, name, method)))
    new = python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return lambda binding: new(ctypes.addressof(method), binding, None)


def shortcut_module() -> Module:
    module = Module()
    for symbol in ("samediff_none", "samediff_ndarray"):
        module.declare("void", symbol, [])
    parameters = "ptr %self, ptr %feeds"
    _define_call(module.function("call", parameters, returns="ptr", export=False))
    # A function of its own, since the other takes its arena from the stack on entry.
    code = module.function(_ENTRY, parameters, returns="ptr")
    _decline_if(code, stacks.mark_of_thread(code).equals(stacks.UNMARKED))
    code.leave(f"ptr {code.call('ptr', 'call', ('ptr', '%self'), ('ptr', '%feeds'))}")
    return module


def _define_call(code: Code) -> None:
    table, plan, resident, types = (objects.item(code, "%self", i) for i in range(4))
    table, plan, types = (objects.data(code, array) for array in (table, plan, types))
    cursor = code.variable("i64", _FIRST_ARRAY)

    def next_type() -> tuple[str, Int, str]:
        at = code.int(cursor.get())
        rank = code.word(types, at + 1)
        cursor.set(at + rank + 2)
        return code.pointer(types, at), rank, code.at("i64", types, at + 2)

    _decline_if(code, objects.length(code, "%feeds").differs(code.word(types, _FEEDS)))
    with code.range(0, code.word(types, _FEEDS)) as number:
        _check_feed(code, objects.item(code, "%feeds", number), *next_type())

    results = code.call("ptr", "samediff_PyTuple_New", ("i64", code.word(types, _RESULTS)))
    _raise_if(code, code.let(f"icmp eq ptr {results}, null"), "null")
    with code.range(0, code.word(types, _RESULTS)) as number:
        array = _new_array(code, *next_type())
        _raise_if(code, code.let(f"icmp eq ptr {array}, null"), results)
        objects.set_item(code, results, number, array)

    frame = code.stack("i8", MAX_ARENA_BYTES)
    given = (("ptr", x) for x in (plan, frame, "%feeds", results, resident))
    code.call("void", FILL, *given, ("i64", code.word(types, _POOL)))
    stopped = code.int(code.call("i64", WALK, ("ptr", table), ("ptr", frame), ("i64", 0)))
    _raise_if(code, code.word(frame, abi.FAILURE).equals(abi.INTERRUPTED), results)
    _decline_if(code, stopped.differs(0), results)
    code.leave(f"ptr {results}")


def _check_feed(code: Code, array: str, dtype: str, rank: Int, shape: str) -> None:
    _decline_if(code, code.let(f"icmp ne ptr {objects.type_of(code, array)}, @samediff_ndarray"))
    _decline_if(code, code.let(f"icmp ne ptr {objects.dtype(code, array)}, {dtype}"))
    _decline_if(code, objects.rank(code, array).differs(rank))
    flags = code.let(f"and i64 {objects.flags(code, array)}, {DENSE}")
    _decline_if(code, code.int(flags).differs(DENSE))
    with code.range(0, rank) as axis:
        size = code.word(objects.shape(code, array), axis)
        _decline_if(code, size.differs(code.word(shape, axis)))


def _new_array(code: Code, dtype: str, rank: Int, shape: str) -> str:
    code.call("void", "samediff_Py_IncRef", ("ptr", dtype))  # the array takes this reference
    return code.call(
        "ptr",
        "samediff_new_array",
        *(("ptr", x) for x in ("@samediff_ndarray", dtype)),
        ("i32", code.let(f"trunc i64 {rank} to i32")),
        *(("ptr", x) for x in (shape, "null", "null")),
        ("i32", 0),
        ("ptr", "null"),
    )


def _decline_if(code: Code, condition: str, dropped: str = "null") -> None:
    with code.when(condition):
        code.call("void", "samediff_Py_DecRef", ("ptr", dropped))
        code.call("void", "samediff_Py_IncRef", ("ptr", "@samediff_none"))
        code.leave("ptr @samediff_none")


def _raise_if(code: Code, condition: str, dropped: str) -> None:
    with code.when(condition):
        code.call("void", "samediff_Py_DecRef", ("ptr", dropped))
        code.leave("ptr null")
