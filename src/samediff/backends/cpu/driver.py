"""The one native call of a run: it fills in the frame and walks a table of steps.

The driver is the same code for every program, so only kernels are ever compiled.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.backends.cpu import abi, jit, pool
from samediff.backends.cpu.assembly import Code, Int, Module
from samediff.backends.cpu.target import Target, host
from samediff.core.dtypes import Array

_RUN = "samediff_run"
# Where CPython keeps the items of a tuple, and NumPy the address of an array's elements.
# Reading them natively spares a microsecond of Python per array.
_TUPLE_ITEMS = tuple.__basicsize__ // 8
_ARRAY_DATA = object.__basicsize__ // 8
_PLAN_HEADER_WORDS = 4


def make_plan(array_counts: tuple[int, int], sizes: Sequence[int], offsets: Sequence[int]) -> Array:
    """How to fill a frame: two tuples of arrays, then sizes, then offsets into the arena."""
    return np.array([*array_counts, len(sizes), len(offsets), *sizes, *offsets], np.int64)


def make_table(steps: Sequence[tuple[int, Sequence[int]]]) -> Array:
    """The number of steps, then for each its address, its number of arguments and those."""
    words = [word for address, entries in steps for word in (address, len(entries), *entries)]
    return np.array([len(steps), *words], np.int64)


@dataclass(frozen=True)
class Driver:
    library: jit.Library
    pool: pool.Pool
    # (table, plan, arena, arrays, more arrays, pool) -> 0, or 1 + the step that failed.
    run: Callable[..., int]


@functools.cache
def driver() -> Driver:
    unit = jit.Unit(
        "samediff_driver", lambda: driver_module(host()), (_RUN, abi.PARALLEL_FOR, pool.WORKER)
    )
    library = jit.link([unit], pool.system_symbols())
    # Workers run this code until the process ends, so it must outlive Python's own clean-up.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 5, ctypes.c_void_p)
    return Driver(library, pool.Pool(library[pool.WORKER]), prototype(library[_RUN]))


def driver_module(target: Target) -> Module:
    module = Module()
    pool.define_pool(module, target)
    parameters = "ptr %table, ptr %plan, ptr %arena, ptr %arrays, ptr %more, i64 %pool"
    code = module.function(_RUN, parameters, returns="i64")
    table, plan, frame = (
        code.pointer(array, _ARRAY_DATA) for array in ("%table", "%plan", "%arena")
    )
    _fill_frame(code, plan, frame)
    cursor = code.variable("i64", 1)
    with code.range(0, code.word(table, 0)) as number:
        at = code.int(cursor.get())
        code.call(
            "void", code.pointer(table, at), ("ptr", frame), ("ptr", code.at("i64", table, at + 2))
        )
        with code.when(code.word(frame, abi.FAILURE).differs(0)):
            code.leave(f"i64 {number + 1}")
        cursor.set(at + 2 + code.word(table, at + 1))
    code.leave("i64 0")
    return module


def _fill_frame(code: Code, plan: str, frame: str) -> None:
    code.set_word(frame, abi.FAILURE, 0)
    code.set_word(frame, abi.POOL, code.int("%pool"))
    base = code.int(code.let(f"ptrtoint ptr {frame} to i64"))
    sources: list[Callable[[Int], Int]] = [
        lambda i: code.word(code.pointer("%arrays", i + _TUPLE_ITEMS), _ARRAY_DATA),
        lambda i: code.word(code.pointer("%more", i + _TUPLE_ITEMS), _ARRAY_DATA),
        lambda i: code.word(plan, i + _PLAN_HEADER_WORDS),
        lambda i: base + code.word(plan, i + code.word(plan, 2) + _PLAN_HEADER_WORDS),
    ]
    filled = code.int(abi.HEADER_WORDS)
    for section, source in enumerate(sources):
        count = code.word(plan, section)
        with code.range(0, count) as i:
            code.set_word(frame, filled + i, source(i))
        filled = filled + count
