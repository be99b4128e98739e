"""The driver's entry point from Python. It unpacks tuples of arrays, and releases the GIL."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.cpu import abi
from samediff.backends.cpu.python import interrupts, objects, threads
from samediff.backends.cpu.runtime import pool, timing
from samediff.backends.cpu.runtime.driver import FILL, WALK, define_driver
from samediff.backends.cpu.runtime.size_table import EVALUATE
from samediff.backends.llvm import jit, stacks
from samediff.backends.llvm.builder import Code, Module
from samediff.backends.llvm.cpython import make_immortal
from samediff.backends.llvm.target import Target, host

_RUN, ENTER = "samediff_run", "samediff_enter"
# `run` returns this, having run nothing, if the thread's stack has not been checked.
NEEDS_STACK_CHECK = -1
_ARRAYS_AND_MORE = "ptr %feeds, ptr %results, ptr %resident, i64 %pool, i64 %resume"


@dataclass(frozen=True)
class Driver:
    library: jit.Library
    pool: threads.Pool
    # (table, plan, arena, feeds, results, resident, pool, where to resume or 0)
    # -> where it stopped, or 0. It raises what a signal handler raised meanwhile.
    run: Callable[..., int]
    evaluate: Callable[[int, int, int], int]


@functools.cache
def driver() -> Driver:
    objects.require_driver_layouts()
    exports = _RUN, ENTER, EVALUATE, abi.PARALLEL_FOR, pool.WORKER, timing.STAMP, abi.POLL
    unit = jit.Unit("samediff_driver", lambda: driver_module(host()), exports)
    library = jit.link([unit], driver_imports())
    # Workers run this code until the process ends, so it must outlive Python's own clean-up.
    make_immortal(library)
    word = ctypes.c_int64
    run = ctypes.PYFUNCTYPE(word, *[ctypes.py_object] * 6, word, word)(library[_RUN])
    evaluate = ctypes.PYFUNCTYPE(word, word, word, word)(library[EVALUATE])
    return Driver(library, threads.Pool(library[pool.WORKER]), run, evaluate)


def driver_imports() -> dict[str, int]:
    return threads.symbols() | stacks.symbols() | interrupts.symbols() | timing.symbols()


def driver_module(target: Target) -> Module:
    module = Module()
    interrupts.define_poll(module)
    pool.define_pool(module, target)
    timing.define_stamp(module)
    define_driver(module)
    parameters = f"ptr %table, ptr %plan, ptr %frame, {_ARRAYS_AND_MORE}"
    _define_enter(module.function(ENTER, parameters, returns="i64"))
    code = module.function(_RUN, parameters, returns="i64")
    with code.when(stacks.thread_status(code).equals(stacks.STACK_UNCHECKED)):
        code.leave(f"i64 {NEEDS_STACK_CHECK}")
    data = ", ".join(f"ptr {objects.data(code, x)}" for x in ("%table", "%plan", "%frame"))
    code.leave(f"i64 {code.let(f'call i64 @{ENTER}({data}, {_ARRAYS_AND_MORE})')}")
    return module


def _define_enter(code: Code) -> None:
    frame = "%frame"
    with code.when(code.int("%resume").equals(0)):
        code.call("void", FILL, ("ptr", "%plan"), ("ptr", frame), ("i64", "%pool"))
        filled = code.int(abi.HEADER_WORDS)
        # Arrays that no step reads may be left off the end of a tuple.
        for section, arrays in enumerate(("%feeds", "%results", "%resident")):
            with code.range(0, objects.length(code, arrays)) as i:
                address = objects.data(code, objects.item(code, arrays, i))
                code.do(f"store ptr {address}, ptr {code.at('i64', frame, filled + i)}")
            filled = filled + code.word("%plan", section)
    interrupts.release_gil(code, frame)
    position = code.call("i64", WALK, ("ptr", "%table"), ("ptr", frame), ("i64", "%resume"))
    interrupts.take_gil(code, frame)
    code.leave(f"i64 {position}")
