"""The fast call: a native entry point for small calls, where Python's overhead would dominate.

It checks the feeds, allocates the results and runs the steps with the arena on the stack. On any
mismatch or failed check it returns None, and the normal path then converts the feeds or raises the
error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.python import objects
from samediff.backends.cpu.python.entry import ENTER, driver
from samediff.backends.executable import FastCall
from samediff.backends.llvm import jit, stacks
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.cpython import make_immortal, python_address
from samediff.core.dtypes import DENSE, Array, DType

ArrayType: TypeAlias = tuple[tuple[int, ...], DType]

MAX_ARENA_BYTES = 1 << 16
_ENTRY = "samediff_shortcut"
# The header of the `types` array. Each feed and result then has its dtype, rank and sizes.
_POOL, _FEEDS, _RESULTS, _FIRST_ARRAY = range(4)


def make_fast_call(
    table: Array,
    plan: Array,
    resident: tuple[Array, ...],
    feeds: Sequence[ArrayType],
    results: Sequence[ArrayType],
    *,
    owner: object,
) -> FastCall | None:
    """A fast call, if this Python and NumPy allow one. `owner` keeps the kernels loaded."""
    if (bind := _binder()) is None:
        return None
    arrays = [*feeds, *results]
    described = (word for shape, dtype in arrays for word in (id(dtype), len(shape), *shape))
    types = np.array([driver().pool.address, len(feeds), len(results), *described], np.int64)
    return bind((table, plan, resident, types, arrays, owner))


@functools.cache
def _binder() -> Callable[[object], FastCall] | None:
    """Link the entry point, once. None if a self-test of CPython's or NumPy's internals fails."""
    if not objects.has_fast_call_layouts() or (new_array := objects.array_constructor()) is None:
        return None
    used = ("PyTuple_New", "Py_IncRef", "Py_DecRef")
    imports = {f"samediff_{name}": python_address(name) for name in used} | stacks.symbols()
    imports |= {ENTER: driver().library[ENTER]}
    imports |= {"samediff_new_array": new_array}
    imports |= {"samediff_none": id(None), "samediff_ndarray": id(np.ndarray)}
    library = jit.link([jit.Unit(_ENTRY, fast_call_module, [_ENTRY])], imports)
    make_immortal(library)
    return objects.builtin_factory(b"fast_call", library[_ENTRY])


def fast_call_module() -> Module:
    module = Module()
    for symbol in ("samediff_none", "samediff_ndarray"):
        module.declare("void", symbol, [])
    parameters = "ptr %self, ptr %feeds"
    _define_call(module.function("call", parameters, returns="ptr", export=False))
    # Check the stack in a separate function, since `call` reserves its arena on entry.
    code = module.function(_ENTRY, parameters, returns="ptr")
    _decline_if(code, stacks.thread_status(code).equals(stacks.STACK_UNCHECKED))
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
    given = (("ptr", x) for x in (table, plan, frame, "%feeds", results, resident))
    stopped = code.int(
        code.call("i64", ENTER, *given, ("i64", code.word(types, _POOL)), ("i64", 0))
    )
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
    """Emit: if the condition holds, release `dropped` and return None."""
    with code.when(condition):
        code.call("void", "samediff_Py_DecRef", ("ptr", dropped))
        code.call("void", "samediff_Py_IncRef", ("ptr", "@samediff_none"))
        code.leave("ptr @samediff_none")


def _raise_if(code: Code, condition: str, dropped: str) -> None:
    """Emit: if the condition holds, release `dropped` and propagate the pending exception."""
    with code.when(condition):
        code.call("void", "samediff_Py_DecRef", ("ptr", dropped))
        code.leave("ptr null")
