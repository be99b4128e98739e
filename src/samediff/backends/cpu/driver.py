"""The one native call of a run: it fills in the frame and walks a table of steps.

The driver is the same code for every program, so only kernels are ever compiled. It hands control
back to Python, and can be resumed, at a host step and every so often in a loop. That is when Python
sees Ctrl-C.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.backends.cpu import abi, jit, pool, stopwatch
from samediff.backends.cpu.assembly import Code, Int, Module, Variable
from samediff.backends.cpu.target import Target, host
from samediff.core.dtypes import Array

_RUN = "samediff_run"
# Where CPython keeps the items of a tuple, and NumPy the address of an array's elements.
# Reading them natively spares a microsecond of Python per array.
_TUPLE_ITEMS = tuple.__basicsize__ // 8
_ARRAY_DATA = object.__basicsize__ // 8
_PLAN_HEADER_WORDS = 4

# A record of the table is an address, a number of arguments and those. No code has these addresses.
END, HOST, JUMP, JUMP_UNLESS = range(4)
RECORD_HEADER_WORDS = 2
# The clock is read in steps of 2**26 ns, and a loop pauses when two have begun.
_TICK_BITS = 26


def make_plan(array_counts: tuple[int, int], sizes: Sequence[int], offsets: Sequence[int]) -> Array:
    """How to fill a frame: two tuples of arrays, then sizes, then offsets into the arena."""
    return np.array([*array_counts, len(sizes), len(offsets), *sizes, *offsets], np.int64)


@dataclass(frozen=True)
class Driver:
    library: jit.Library
    pool: pool.Pool
    # (table, plan, arena, arrays, more, pool, where to resume or 0) -> where it stopped, or 0.
    run: Callable[..., int]


@functools.cache
def driver() -> Driver:
    unit = jit.Unit(
        "samediff_driver",
        lambda: driver_module(host()),
        (_RUN, abi.PARALLEL_FOR, pool.WORKER, stopwatch.STAMP),
    )
    library = jit.link([unit], pool.system_symbols())
    # Workers run this code until the process ends, so it must outlive Python's own clean-up.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 5, *[ctypes.c_int64] * 2)
    return Driver(library, pool.Pool(library[pool.WORKER]), prototype(library[_RUN]))


def driver_module(target: Target) -> Module:
    module = Module()
    pool.define_pool(module, target)
    stopwatch.define_stamp(module)
    parameters = "ptr %table, ptr %plan, ptr %arena, ptr %arrays, ptr %more, i64 %pool, i64 %resume"
    code = module.function(_RUN, parameters, returns="i64")
    table, plan, frame = (
        code.pointer(array, _ARRAY_DATA) for array in ("%table", "%plan", "%arena")
    )
    with code.when(code.int("%resume").equals(0)):
        _fill_frame(code, plan, frame)
    cursor, deadline = code.variable("i64", code.int("%resume").maximum(1)), code.variable("i64", 0)
    with code.loop(lambda: "true"):
        at = code.int(cursor.get())
        kind, arguments = code.word(table, at), code.at("i64", table, at + RECORD_HEADER_WORDS)
        cursor.set(at + RECORD_HEADER_WORDS + code.word(table, at + 1))
        with code.when(kind > JUMP_UNLESS):
            code.call("void", code.pointer(table, at), ("ptr", frame), ("ptr", arguments))
            with code.when(code.word(frame, abi.FAILURE).differs(0)):
                code.leave(f"i64 {at}")
        with code.when(kind < JUMP):
            code.leave(f"i64 {code.choose(kind.equals(END), 0, at)}")
        with code.when(kind.equals(JUMP_UNLESS)):
            flag = code.let(f"load i8, ptr {code.pointer(frame, code.word(arguments, 1))}")
            with code.when(code.let(f"icmp eq i8 {flag}, 0")):
                cursor.set(code.word(arguments, 0))
        with code.when(kind.equals(JUMP)):
            cursor.set(code.word(arguments, 0))
            _pause_if_due(code, deadline, code.word(arguments, 0))
    return module


def _pause_if_due(code: Code, deadline: Variable, resume: Int) -> None:
    time = code.stack("i64", 2)
    code.call("i32", "timespec_get", ("ptr", time), ("i32", 1))
    nanoseconds = code.int(code.let(f"and i64 {code.word(time, 1)}, {2**30 - 1}"))
    tick = (code.word(time, 0) * 10**9 + nanoseconds) // 2**_TICK_BITS
    with code.when(code.int(deadline.get()).equals(0)):
        deadline.set(tick + 1)
    with code.when(tick > code.int(deadline.get())):
        code.leave(f"i64 {resume}")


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
