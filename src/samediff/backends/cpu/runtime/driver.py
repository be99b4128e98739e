"""The driver: native code that fills in a run's frame, and walks a table of steps.

It is the same code for every program, so only kernels are compiled per program, and it takes only
plain pointers. It stops at a record that it cannot do by itself. Its caller then does that, and
resumes it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.runtime.size_table import EVALUATE, define_evaluate
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.core.dtypes import Array

FILL, WALK = "samediff_fill", "samediff_walk"
# A plan's header: three counts of arrays, the frame word of the first slot, and two lengths.
_FIRST_SLOT, _SLOTS, _SIZES, _PLAN_HEADER_WORDS = range(3, 7)

# A record in the table is a kernel's address, an argument count and the arguments. These opcodes
# take the place of the address, since no code lies so low. Arguments are the numbers of frame
# words, but for positions and addresses.
END = 0
STOP = 1
JUMP = 2  # position in the table
JUMP_UNLESS = 3  # position in the table, flag
ROW_POINTER = 4  # row, array, index, bytes of a row
BIND_SIZE = 5  # symbol, array, position in the array, first size; and operations on sizes
CHECK_SIZES = 6  # condition
RESERVE = 7  # bytes, capacity
NATIVE_LOOP = 8  # position of the next record, the function's address; and its own arguments
# Positions of the next record and of the loop's end; rows, bytes of weights, and the number of
# words in a task's private frame. For each word: its base, its factors of the task's first row and
# of its number of rows, and 1 if it points to a private scalar. And then the table that tasks walk.
SPLIT_LOOP = 9
RECORD_HEADER_WORDS = 2
_END_OF_LOOP, _ROWS, _WEIGHT_BYTES, _PRIVATE_WORDS, _FIRST_WORD = range(1, 6)
MAX_PRIVATE_WORDS = 256
# With fewer rows, a matmul waits for its weights.
MIN_OWN_ROWS = 4
# Every thread reads all the weights. They must stay in its cache, or else serve many rows.
_MAX_CACHED_WEIGHT_BYTES, _ROWS_THAT_HIDE_WEIGHTS = 1 << 19, 48
# Up to this product of rows and weight bytes, a turn is so short that idle threads are no loss.
_SHORT_TURN = 1 << 20
_BIND_ARGUMENTS, LOOP_ARGUMENTS = 4, 2
# A kernel polls by itself unless it is tiny, so only a loop of tiny steps needs this.
_STEPS_PER_POLL, _STEPS_IN_NATIVE_LOOP = 1024, 64


def make_plan(array_counts: Sequence[int], first_slot: int, offsets: Array, sizes: Array) -> Array:
    """How to fill a frame: from `first_slot` on, with addresses in the arena and then sizes."""
    header = [*array_counts, first_slot, len(offsets), len(sizes)]
    return np.concatenate([header, offsets, sizes], dtype=np.int64)


def define_driver(module: Module) -> None:
    define_evaluate(module)
    _define_fill(module.function(FILL, "ptr %plan, ptr %frame, i64 %pool"))
    walk = module.function(WALK, "ptr %table, ptr %frame, i64 %resume", returns="i64")
    _define_own_rows(module.function("own_rows", abi.TASK_PARAMETERS, export=False))
    _define_walk(walk)


def _define_walk(code: Code) -> None:
    """Define the loop over the table. It returns the position at which it stopped, or 0."""
    table, frame = "%table", "%frame"
    cursor, steps = code.variable("i64", code.int("%resume").maximum(1)), code.variable("i64", 0)

    def argument(number: int) -> Int:
        return code.word(arguments, number)

    def entry(number: int) -> Int:
        return code.word(frame, argument(number))

    def stop_if(condition: str) -> None:
        with code.when(condition):
            code.leave(f"i64 {at}")

    def run_kernel() -> None:
        code.call("void", code.pointer(table, at), ("ptr", frame), ("ptr", arguments))
        stop_if(code.word(frame, abi.FAILURE).differs(0))

    def run_native_loop() -> None:
        code.set_word(frame, abi.NEXT, at)
        code.call("void", code.pointer(arguments, 1), ("ptr", frame), ("ptr", arguments))
        cursor.set(code.word(frame, abi.NEXT))
        steps.set(code.int(steps.get()) + _STEPS_IN_NATIVE_LOOP)
        with code.when(code.word(frame, abi.FAILURE).differs(0)):
            code.leave(f"i64 {cursor.get()}")

    def run_split_loop() -> None:
        """If threads would not gain by rows of their own, the loop's usual records follow."""
        rows, weights, threads = entry(_ROWS), entry(_WEIGHT_BYTES), code.word(frame, abi.THREADS)
        parts = (rows // MIN_OWN_ROWS).minimum(threads).maximum(1)
        each = rows // parts
        least = code.choose(weights > _MAX_CACHED_WEIGHT_BYTES, _ROWS_THAT_HIDE_WEIGHTS, 0)
        fewest = code.choose(weights > code.int(_SHORT_TURN) // each.maximum(1), threads // 2, 0)
        with code.when(parts > fewest.maximum(1)), code.when(each > least - 1):
            job = ("ptr", frame), ("ptr", arguments), ("ptr", "@own_rows")
            tasks = parts * (each // _ROWS_THAT_HIDE_WEIGHTS).maximum(1)
            code.call("void", abi.PARALLEL_FOR, *job, ("i64", tasks), ("i64", 1))
            stop_if(code.word(frame, abi.FAILURE).differs(0))
            cursor.set(argument(_END_OF_LOOP))
            steps.set(code.int(steps.get()) + _STEPS_IN_NATIVE_LOOP)

    def jump() -> None:
        cursor.set(argument(0))
        with code.when(code.int(steps.get()) > _STEPS_PER_POLL):
            steps.set(0)
            stop_if(code.call("i1", abi.POLL, ("ptr", frame)))

    def jump_unless() -> None:
        flag = code.let(f"load i8, ptr {code.pointer(frame, argument(1))}")
        with code.when(code.let(f"icmp eq i8 {flag}, 0")):
            jump()

    def point_at_row() -> None:
        index = code.word(code.pointer(frame, argument(2)), 0)
        code.set_word(frame, argument(0), entry(1) + index * entry(3))

    def bind_size() -> None:
        code.set_word(frame, argument(0), code.word(code.pointer(frame, argument(1)), argument(2)))
        operations = ("ptr", code.at("i64", arguments, _BIND_ARGUMENTS))
        sizes = ("ptr", code.at("i64", frame, argument(3)))
        gave_up = code.call("i64", EVALUATE, operations, ("i64", count - _BIND_ARGUMENTS), sizes)
        stop_if(code.int(gave_up).differs(0))

    with code.loop(lambda: "true"):
        at = code.int(cursor.get())
        kind, count = code.word(table, at), code.word(table, at + 1)
        arguments = code.at("i64", table, at + RECORD_HEADER_WORDS)
        cursor.set(at + RECORD_HEADER_WORDS + count)
        steps.set(code.int(steps.get()) + 1)
        cases = {
            END: lambda: code.leave("i64 0"),
            STOP: lambda: stop_if("true"),
            JUMP: jump,
            JUMP_UNLESS: jump_unless,
            ROW_POINTER: point_at_row,
            BIND_SIZE: bind_size,
            CHECK_SIZES: lambda: stop_if(entry(0).equals(0)),
            RESERVE: lambda: stop_if(entry(0) > entry(1)),
            NATIVE_LOOP: run_native_loop,
            SPLIT_LOOP: run_split_loop,
        }
        code.switch(kind, cases, run_kernel)


def _define_own_rows(code: Code) -> None:
    """Define the task of a split loop: it fills in a private frame, and walks the loop's table."""
    frame, scalars = (code.stack("i64", MAX_PRIVATE_WORDS) for _ in range(2))
    for shared in (abi.POOL, abi.ROOT_FRAME):
        code.set_word(frame, shared, code.word("%frame", shared))
    code.set_word(frame, abi.FAILURE, 0)
    code.set_word(frame, abi.THREADS, 1)
    rows, task = code.word("%frame", code.word("%arguments", _ROWS)), code.int("%number")
    first, end = (rows * x // code.int("%count") for x in (task, task + 1))
    count = code.word("%arguments", _PRIVATE_WORDS)
    with code.range(0, count) as number:
        terms = code.at("i64", "%arguments", number * 4 + _FIRST_WORD)
        base, pitch, length = (code.word("%frame", code.word(terms, x)) for x in range(3))
        word = code.at("i64", frame, number + abi.HEADER_WORDS)
        code.set_word(word, 0, base + first * pitch + (end - first) * length)
        with code.when(code.word(terms, 3) > 0):
            # It lies in the arena, whose slots are padded to more than a word.
            code.set_word(scalars, number, code.word(code.pointer(word, 0), 0))
            code.do(f"store ptr {code.at('i64', scalars, number)}, ptr {word}")
    table = code.at("i64", "%arguments", count * 4 + _FIRST_WORD)
    code.call("i64", WALK, ("ptr", table), ("ptr", frame), ("i64", 0))


def _define_fill(code: Code) -> None:
    """Define what fills in a frame, all but the addresses of the caller's arrays and blocks."""
    plan, frame = "%plan", "%frame"
    code.set_word(frame, abi.FAILURE, 0)
    code.set_word(frame, abi.LAST_SIGNAL_CHECK, 0)
    base = code.int(code.let(f"ptrtoint ptr {frame} to i64"))
    code.set_word(frame, abi.ROOT_FRAME, base)
    code.set_word(frame, abi.POOL, code.int("%pool"))
    allowed = code.word(code.pointer(frame, abi.POOL), abi.POOL_THREADS)
    code.set_word(frame, abi.THREADS, allowed.maximum(1))
    first, slots = code.word(plan, _FIRST_SLOT), code.word(plan, _SLOTS)
    with code.range(0, slots + code.word(plan, _SIZES)) as i:
        entry = code.word(plan, i + _PLAN_HEADER_WORDS)
        code.set_word(frame, first + i, entry + code.choose(i < slots, base, 0))
