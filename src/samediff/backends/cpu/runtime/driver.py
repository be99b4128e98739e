"""The driver: the one native call of a run, which fills in the frame and walks a table of steps.

The driver is the same code for every program, so only kernels are compiled per program. At a host
step it returns to Python, which then resumes it.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.python import interrupts, objects
from samediff.backends.cpu.runtime import pool, timing
from samediff.backends.llvm import jit, stacks
from samediff.backends.llvm.builder import Code, IntLike, Module
from samediff.backends.llvm.cpython import make_immortal
from samediff.backends.llvm.target import Target, host
from samediff.core.dtypes import Array

_RUN, FILL, WALK = "samediff_run", "samediff_fill", "samediff_walk"
_PLAN_HEADER_WORDS = 5

# A record in the table is a kernel's address, an argument count and the arguments. These opcodes
# take the place of the address, since no code lies so low.
END, HOST, JUMP, ROW_POINTER, JUMP_UNLESS = range(5)
RECORD_HEADER_WORDS = 2
# The driver returns this, having run nothing, if the thread's stack has not been checked.
NEEDS_STACK_CHECK = -1
# A long kernel polls by itself. Polling after each short one would slow a small program.
_STEPS_PER_POLL = 16


def make_plan(array_counts: Sequence[int], sizes: Sequence[int], offsets: Sequence[int]) -> Array:
    """How to fill a frame: the three tuples of arrays, then sizes, then offsets into the arena."""
    return np.array([*array_counts, len(sizes), len(offsets), *sizes, *offsets], np.int64)


@dataclass(frozen=True)
class Driver:
    library: jit.Library
    pool: pool.Pool
    # (table, plan, arena, feeds, results, resident, pool, where to resume or 0)
    # -> where it stopped, or 0. It raises what a signal handler raised meanwhile.
    run: Callable[..., int]


@functools.cache
def driver() -> Driver:
    objects.require_driver_layouts()
    exports = _RUN, FILL, WALK, abi.PARALLEL_FOR, pool.WORKER, timing.STAMP, interrupts.POLL
    unit = jit.Unit("samediff_driver", lambda: driver_module(host()), exports)
    library = jit.link([unit], driver_imports())
    # Workers run this code until the process ends, so it must outlive Python's own clean-up.
    make_immortal(library)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 6, *[ctypes.c_int64] * 2)
    return Driver(library, pool.Pool(library[pool.WORKER]), prototype(library[_RUN]))


def driver_imports() -> dict[str, int]:
    return pool.system_symbols() | stacks.symbols() | interrupts.symbols() | timing.symbols()


def driver_module(target: Target) -> Module:
    module = Module()
    interrupts.define_poll(module)
    pool.define_pool(module, target)
    timing.define_stamp(module)
    arrays = "ptr %feeds, ptr %results, ptr %resident, i64 %pool"
    _define_fill(module.function(FILL, f"ptr %plan, ptr %frame, {arrays}"))
    _define_walk(module.function(WALK, "ptr %table, ptr %frame, i64 %resume", returns="i64"))
    parameters = f"ptr %table, ptr %plan, ptr %arena, {arrays}, i64 %resume"
    code = module.function(_RUN, parameters, returns="i64")
    with code.when(stacks.thread_status(code).equals(stacks.STACK_UNCHECKED)):
        code.leave(f"i64 {NEEDS_STACK_CHECK}")
    table, plan, frame = (objects.data(code, array) for array in ("%table", "%plan", "%arena"))
    with code.when(code.int("%resume").equals(0)):
        code.do(f"call void @{FILL}(ptr {plan}, ptr {frame}, {arrays})")
    code.leave(f"i64 {code.call('i64', WALK, ('ptr', table), ('ptr', frame), ('i64', '%resume'))}")
    return module


def _define_walk(code: Code) -> None:
    """Define the loop over the table. It releases the GIL on entry and takes it back on exit."""
    table, frame = "%table", "%frame"
    cursor, steps = code.variable("i64", code.int("%resume").maximum(1)), code.variable("i64", 0)

    def stop(position: IntLike) -> None:
        interrupts.take_gil(code, frame)
        code.leave(f"i64 {position}")

    interrupts.release_gil(code, frame)
    with code.loop(lambda: "true"):
        at = code.int(cursor.get())
        kind, arguments = code.word(table, at), code.at("i64", table, at + RECORD_HEADER_WORDS)
        cursor.set(at + RECORD_HEADER_WORDS + code.word(table, at + 1))
        with code.when(kind > JUMP_UNLESS):
            code.call("void", code.pointer(table, at), ("ptr", frame), ("ptr", arguments))
            with code.when(code.word(frame, abi.FAILURE).differs(0)):
                stop(at)
            steps.set(count := code.int(steps.get()) + 1)
            is_due = (count % _STEPS_PER_POLL).equals(0)
            with code.when(is_due), code.when(interrupts.has_stopped(code)):
                stop(at)
        with code.when(kind < JUMP):
            stop(code.choose(kind.equals(END), 0, at))
        with code.when(kind.equals(ROW_POINTER)):
            row, array, index, length = (code.word(arguments, i) for i in range(4))
            offset = code.word(code.pointer(frame, index), 0) * code.word(frame, length)
            code.set_word(frame, row, code.word(frame, array) + offset)
        with code.when(kind.equals(JUMP_UNLESS)):
            flag = code.let(f"load i8, ptr {code.pointer(frame, code.word(arguments, 1))}")
            with code.when(code.let(f"icmp eq i8 {flag}, 0")):
                cursor.set(code.word(arguments, 0))
        with code.when(kind.equals(JUMP)):
            cursor.set(code.word(arguments, 0))


def _define_fill(code: Code) -> None:
    plan, frame = "%plan", "%frame"
    code.set_word(frame, abi.FAILURE, 0)
    code.set_word(frame, abi.LAST_SIGNAL_CHECK, 0)
    base = code.int(code.let(f"ptrtoint ptr {frame} to i64"))
    code.set_word(frame, abi.ROOT_FRAME, base)
    code.set_word(frame, abi.POOL, code.int("%pool"))
    allowed = code.word(code.pointer(frame, abi.POOL), pool.THREADS)
    code.set_word(frame, abi.THREADS, allowed.maximum(1))
    filled = code.int(abi.HEADER_WORDS)
    # Arrays that no step reads may be left off the end of a tuple.
    for section, arrays in enumerate(("%feeds", "%results", "%resident")):
        with code.range(0, objects.length(code, arrays)) as i:
            address = objects.data(code, objects.item(code, arrays, i))
            code.do(f"store ptr {address}, ptr {code.at('i64', frame, filled + i)}")
        filled = filled + code.word(plan, section)
    sizes = code.word(plan, 3)
    with code.range(0, sizes + code.word(plan, 4)) as i:
        entry = code.word(plan, i + _PLAN_HEADER_WORDS)
        code.set_word(frame, filled + i, entry + code.choose(i < sizes, 0, base))
