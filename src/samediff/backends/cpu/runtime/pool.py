"""The thread pool: Python threads parked in a native loop, without the GIL.

A job's tasks are dealt out in runs, one run per thread, so that a thread tends to meet the same
data in one kernel after another. A thread that finishes its run takes from the others. The caller
works too, so it never waits for a sleeping thread. Idle threads spin briefly and then sleep.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading

from samediff.backends.cpu import abi
from samediff.backends.cpu.python.interrupts import has_stopped, leave_if_stopped
from samediff.backends.cpu.python.objects import python_function
from samediff.backends.llvm.builder import Code, Int, Module, Whole
from samediff.backends.llvm.stacks import start_roomy
from samediff.backends.llvm.target import Target
from samediff.core.settings import MAX_THREADS

WORKER = "samediff_worker"

# Words of the shared state. Those that different threads write lie in different cache lines.
_BUSY, THREADS, _EPOCH, _DONE = 0, 8, 16, 24
_TASK, _FRAME, _ARGUMENTS, _COUNT, _RUNS, _POLLS = range(32, 38)
# Each thread has a record: its run of tasks, and the lock that it sleeps on.
_RECORDS, _RECORD_WORDS = 48, 16
_REMAINING, _END, _ASLEEP, _LOCK = 0, 1, 8, 9
_STATE_WORDS = _RECORDS + _RECORD_WORDS * MAX_THREADS

# About a third of a millisecond in all: longer than the gap between calls in a Python loop.
_SPINS = 16384
_SPINS_PER_YIELD = 256


def system_symbols() -> dict[str, int]:
    """Python's own locks and the system's yield are portable, and need no GIL."""
    if sys.platform == "win32":
        yielder = ctypes.windll.kernel32.SwitchToThread
    else:
        yielder = ctypes.CDLL(None).sched_yield
    functions = {
        "samediff_yield": yielder,
        "samediff_acquire": ctypes.pythonapi.PyThread_acquire_lock,
        "samediff_release": ctypes.pythonapi.PyThread_release_lock,
    }
    return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in functions.items()}


class Pool:
    """There is one, for the life of the process."""

    def __init__(self, worker_address: int) -> None:
        self._worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(worker_address)
        # Never freed: a worker may still be spinning on it while the interpreter shuts down.
        allocate = python_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)
        self.address = (allocate(8 * _STATE_WORDS + 128) + 127) // 128 * 128
        self._state = (ctypes.c_int64 * _STATE_WORDS).from_address(self.address)
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        ctypes.memset(self.address, 0, 8 * _STATE_WORDS)
        self.threads = 0
        self._started = 1
        self._resizing = threading.Lock()

    def resize(self, threads: int) -> None:
        new_lock = python_function("PyThread_allocate_lock", ctypes.c_void_p)
        with self._resizing:
            for number in range(self._started, threads):
                self._started = number + 1
                self._state[_RECORDS + _RECORD_WORDS * number + _LOCK] = new_lock()
                work = functools.partial(self._worker, self.address, number)
                # If the system refuses a thread, the others take its tasks.
                start_roomy(work, f"samediff-{number}", daemon=True)
            self.threads = self._state[THREADS] = threads


def define_pool(module: Module, target: Target) -> None:
    _define_drain(
        _Shared(module.function("drain", "ptr %pool, i64 %own", export=False), "%pool", target)
    )
    parameters = f"{abi.STEP_PARAMETERS}, ptr %task, i64 %count, i64 %polled"
    code = module.function(abi.PARALLEL_FOR, parameters)
    _define_parallel_for(_Shared(code, code.pointer("%frame", abi.POOL), target))
    _define_worker(_Shared(module.function(WORKER, "ptr %pool, i64 %own"), "%pool", target))


class _Shared:
    """Atomic access to the shared state."""

    def __init__(self, code: Code, pool: str, target: Target) -> None:
        self.code, self.pool, self._target = code, pool, target

    def record(self, thread: Int, field: int) -> Int:
        return thread * _RECORD_WORDS + (_RECORDS + field)

    def get(self, word: Whole) -> Int:
        address = self.code.at("i64", self.pool, word)
        return self.code.int(self.code.let(f"load atomic i64, ptr {address} seq_cst, align 8"))

    def put(self, word: Whole, value: Whole) -> None:
        address = self.code.at("i64", self.pool, word)
        self.code.do(f"store atomic i64 {value}, ptr {address} release, align 8")

    def update(self, how: str, word: Whole, value: Whole) -> Int:
        """Returns what the word held before."""
        address = self.code.at("i64", self.pool, word)
        return self.code.int(self.code.let(f"atomicrmw {how} ptr {address}, i64 {value} seq_cst"))

    def relax(self, spins: Int) -> None:
        """One turn of a wait. Yielding now and then lets another process on this core work."""
        if self._target.is_x86:
            self.code.call("void", "llvm.x86.sse2.pause")
        with self.code.when((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
            self.code.call("i32", "samediff_yield")


def _define_drain(shared: _Shared) -> None:
    code = shared.code
    runs = shared.get(_RUNS)
    with code.range(0, runs) as step:
        thread = (code.int("%own") + step) % runs
        remaining = shared.record(thread, _REMAINING)
        finished = code.variable("i64", 0)
        with code.loop(lambda: shared.get(remaining) > 0):
            ticket = shared.update("sub", remaining, 1)
            # The job is read only after a claim, since until that task is done it cannot change.
            with code.when(ticket > 0):
                task, frame, arguments = (
                    code.pointer(shared.pool, w) for w in (_TASK, _FRAME, _ARGUMENTS)
                )
                number = code.word(shared.pool, shared.record(thread, _END)) - ticket
                count = code.word(shared.pool, _COUNT)
                is_wanted = code.variable("i1", "true")
                with code.when(code.word(shared.pool, _POLLS) > 0):
                    is_wanted.set(code.let(f"xor i1 {has_stopped(code, frame)}, true"))
                with code.when(is_wanted.get()):
                    _run_task(code, task, frame, arguments, number, count)
                finished.set(code.int(finished.get()) + 1)
        with code.when(code.int(finished.get()) > 0):
            shared.update("add", _DONE, code.int(finished.get()))


def _run_task(code: Code, task: str, frame: str, arguments: str, number: Int, count: Int) -> None:
    code.call("void", task, ("ptr", frame), ("ptr", arguments), ("i64", number), ("i64", count))


def _define_parallel_for(shared: _Shared) -> None:
    """Unless `polled` is 0, there are at least that many tasks, with a poll before each."""
    code = shared.code
    polled = code.int("%polled")
    count = code.int("%count").maximum(polled)
    runs = code.word("%frame", abi.THREADS).minimum(count)
    # While another call has the pool, this one works alone.
    with code.when(runs > 1), code.when(shared.update("xchg", _BUSY, 1).equals(0)):
        for word, pointer in ((_TASK, "%task"), (_FRAME, "%frame"), (_ARGUMENTS, "%arguments")):
            code.do(f"store ptr {pointer}, ptr {code.at('i64', shared.pool, word)}")
        for word, value in ((_COUNT, count), (_RUNS, runs), (_POLLS, polled), (_DONE, code.int(0))):
            shared.put(word, value)
        with code.range(0, runs) as thread:
            end = count * (thread + 1) // runs
            shared.put(shared.record(thread, _END), end)
            shared.put(shared.record(thread, _REMAINING), end - count * thread // runs)
        shared.update("add", _EPOCH, 1)
        with code.range(1, runs) as thread:
            asleep = shared.record(thread, _ASLEEP)
            with code.when(shared.get(asleep) > 0), code.when(shared.update("xchg", asleep, 0) > 0):
                code.call(
                    "void",
                    "samediff_release",
                    ("ptr", code.pointer(shared.pool, shared.record(thread, _LOCK))),
                )
        code.call("void", "drain", ("ptr", shared.pool), ("i64", 0))
        spins = code.variable("i64", 0)
        with code.loop(lambda: shared.get(_DONE) < count):
            shared.relax(code.int(spins.get()))
            spins.set(code.int(spins.get()) + 1)
            with code.when(polled > 0):
                has_stopped(code)
        shared.put(_BUSY, 0)
        code.leave()
    parts = polled.maximum(1).minimum(count)
    with code.range(0, parts) as number:
        with code.when(polled > 0):
            leave_if_stopped(code)
        _run_task(code, "%task", "%frame", "%arguments", number, parts)


def _define_worker(shared: _Shared) -> None:
    code = shared.code
    own = code.int("%own")
    asleep = shared.record(own, _ASLEEP)
    lock = ("ptr", code.pointer(shared.pool, shared.record(own, _LOCK)))
    seen, spins = code.variable("i64", 0), code.variable("i64", 0)

    def has_work() -> str:
        is_new, is_wanted = (
            shared.get(_EPOCH).differs(code.int(seen.get())),
            own < shared.get(_RUNS),
        )
        return code.let(f"and i1 {is_new}, {is_wanted}")

    # The lock is held from here on, so acquiring it again sleeps until a caller releases it.
    code.call("i32", "samediff_acquire", lock, ("i32", 1))
    with code.loop(lambda: "true"):
        with code.when(has_work()):
            seen.set(shared.get(_EPOCH))
            code.call("void", "drain", ("ptr", shared.pool), ("i64", own))
            spins.set(0)
        shared.relax(code.int(spins.get()))
        spins.set(code.int(spins.get()) + 1)
        with code.when(code.int(spins.get()) > _SPINS):
            spins.set(0)
            shared.update("xchg", asleep, 1)
            # A job may have come just now. Whoever clears the flag decides if a release follows.
            sleeps = code.variable("i1", "true")
            with code.when(has_work()):
                sleeps.set(shared.update("xchg", asleep, 0).equals(0))
            with code.when(sleeps.get()):
                code.call("i32", "samediff_acquire", lock, ("i32", 1))
