"""The thread pool: threads that are parked in a native loop.

A job's tasks are split into one contiguous range per thread, so that a thread tends to see the same
data in successive kernels. A thread that finishes its range steals from the others. The caller
works too, so it never waits for a sleeping thread. Idle threads spin briefly, then sleep.
"""

from __future__ import annotations

from samediff.backends.cpu import abi
from samediff.backends.cpu.python.interrupts import has_stopped, leave_if_stopped
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.core.settings import MAX_THREADS

WORKER = "samediff_worker"

# Words of the shared state. Those that different threads write lie in different cache lines.
_BUSY, _EPOCH, _DONE = 0, 16, 24
_TASK, _FRAME, _ARGUMENTS, _COUNT, _RANGES, _POLLS = range(32, 38)
# Each thread has a record: its range of tasks, and the lock that it sleeps on.
_RECORDS, _RECORD_WORDS = 48, 16
_REMAINING, _END, _ASLEEP, _LOCK = 0, 1, 8, 9
STATE_WORDS = _RECORDS + _RECORD_WORDS * MAX_THREADS

# About a third of a millisecond in all: longer than the gap between calls in a Python loop.
_SPINS = 16384
_SPINS_PER_YIELD = 256


def lock_word(thread: int) -> int:
    """The word of the shared state that holds the lock that a thread sleeps on."""
    return _RECORDS + _RECORD_WORDS * thread + _LOCK


def define_pool(module: Module, target: Target) -> None:
    _define_drain(
        _PoolState(module.function("drain", "ptr %pool, i64 %own", export=False), "%pool", target)
    )
    parameters = f"{abi.STEP_PARAMETERS}, ptr %task, i64 %count, i64 %polled"
    code = module.function(abi.PARALLEL_FOR, parameters)
    _define_parallel_for(_PoolState(code, code.pointer("%frame", abi.POOL), target))
    _define_worker(_PoolState(module.function(WORKER, "ptr %pool, i64 %own"), "%pool", target))


class _PoolState:
    """Atomic access to the shared state."""

    def __init__(self, code: Code, pool: str, target: Target) -> None:
        self.code, self.pool, self._target = code, pool, target

    def record(self, thread: Int, field: int) -> Int:
        return thread * _RECORD_WORDS + (_RECORDS + field)

    def get(self, word: IntLike) -> Int:
        address = self.code.at("i64", self.pool, word)
        return self.code.int(self.code.let(f"load atomic i64, ptr {address} seq_cst, align 8"))

    def put(self, word: IntLike, value: IntLike) -> None:
        address = self.code.at("i64", self.pool, word)
        self.code.do(f"store atomic i64 {value}, ptr {address} release, align 8")

    def update(self, how: str, word: IntLike, value: IntLike) -> Int:
        """An atomic read-modify-write, which returns the old value."""
        address = self.code.at("i64", self.pool, word)
        return self.code.int(self.code.let(f"atomicrmw {how} ptr {address}, i64 {value} seq_cst"))

    def spin_once(self, spins: Int) -> None:
        """One iteration of a spin-wait. An occasional yield lets other processes use the core."""
        if self._target.is_x86:
            self.code.call("void", "llvm.x86.sse2.pause")
        with self.code.when((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
            self.code.call("i32", "samediff_yield")


def _define_drain(state: _PoolState) -> None:
    """Run tasks until none is left: first this thread's range, then those of the others."""
    code = state.code
    ranges = state.get(_RANGES)
    with code.range(0, ranges) as step:
        thread = (code.int("%own") + step) % ranges
        remaining = state.record(thread, _REMAINING)
        finished = code.variable("i64", 0)
        with code.loop(lambda: state.get(remaining) > 0):
            claim = state.update("sub", remaining, 1)
            # Read the job only after claiming a task: it cannot change until that task is done.
            with code.when(claim > 0):
                task, frame, arguments = (
                    code.pointer(state.pool, w) for w in (_TASK, _FRAME, _ARGUMENTS)
                )
                number = code.word(state.pool, state.record(thread, _END)) - claim
                count = code.word(state.pool, _COUNT)
                is_wanted = code.variable("i1", "true")
                with code.when(code.word(state.pool, _POLLS) > 0):
                    is_wanted.set(code.let(f"xor i1 {has_stopped(code, frame)}, true"))
                with code.when(is_wanted.get()):
                    _run_task(code, task, frame, arguments, number, count)
                finished.set(code.int(finished.get()) + 1)
        with code.when(code.int(finished.get()) > 0):
            state.update("add", _DONE, code.int(finished.get()))


def _run_task(code: Code, task: str, frame: str, arguments: str, number: Int, count: Int) -> None:
    code.call("void", task, ("ptr", frame), ("ptr", arguments), ("i64", number), ("i64", count))


def _define_parallel_for(state: _PoolState) -> None:
    """Run `count` tasks. If `polled` is not 0, run at least that many, with a poll before each."""
    code = state.code
    leave_if_stopped(code)
    polled = code.int("%polled")
    count = code.int("%count").maximum(polled)
    ranges = code.word("%frame", abi.THREADS).minimum(count)
    # While another call has the pool, this one works alone.
    with code.when(ranges > 1), code.when(state.update("xchg", _BUSY, 1).equals(0)):
        for word, pointer in ((_TASK, "%task"), (_FRAME, "%frame"), (_ARGUMENTS, "%arguments")):
            code.do(f"store ptr {pointer}, ptr {code.at('i64', state.pool, word)}")
        for word, value in ((_COUNT, count), (_RANGES, ranges), (_POLLS, polled), (_DONE, 0)):
            state.put(word, value)
        with code.range(0, ranges) as thread:
            end = count * (thread + 1) // ranges
            state.put(state.record(thread, _END), end)
            state.put(state.record(thread, _REMAINING), end - count * thread // ranges)
        state.update("add", _EPOCH, 1)
        with code.range(1, ranges) as thread:
            asleep = state.record(thread, _ASLEEP)
            with code.when(state.get(asleep) > 0), code.when(state.update("xchg", asleep, 0) > 0):
                code.call(
                    "void",
                    "samediff_release",
                    ("ptr", code.pointer(state.pool, state.record(thread, _LOCK))),
                )
        code.call("void", "drain", ("ptr", state.pool), ("i64", 0))
        spins = code.variable("i64", 0)
        with code.loop(lambda: state.get(_DONE) < count):
            state.spin_once(code.int(spins.get()))
            spins.set(code.int(spins.get()) + 1)
            with code.when(polled > 0):
                has_stopped(code)
        state.put(_BUSY, 0)
        code.leave()
    parts = polled.maximum(1).minimum(count)
    with code.range(0, parts) as number:
        with code.when(polled > 0):
            leave_if_stopped(code)
        _run_task(code, "%task", "%frame", "%arguments", number, parts)


def _define_worker(state: _PoolState) -> None:
    code = state.code
    thread_id = code.int("%own")
    asleep = state.record(thread_id, _ASLEEP)
    lock = ("ptr", code.pointer(state.pool, state.record(thread_id, _LOCK)))
    last_epoch, spins = code.variable("i64", 0), code.variable("i64", 0)

    def has_work() -> str:
        is_new, is_wanted = (
            state.get(_EPOCH).differs(code.int(last_epoch.get())),
            thread_id < state.get(_RANGES),
        )
        return code.let(f"and i1 {is_new}, {is_wanted}")

    # The lock is held from here on, so acquiring it again sleeps until a caller releases it.
    code.call("i32", "samediff_acquire", lock, ("i32", 1))
    with code.loop(lambda: "true"):
        with code.when(has_work()):
            last_epoch.set(state.get(_EPOCH))
            code.call("void", "drain", ("ptr", state.pool), ("i64", thread_id))
            spins.set(0)
        state.spin_once(code.int(spins.get()))
        spins.set(code.int(spins.get()) + 1)
        with code.when(code.int(spins.get()) > _SPINS):
            spins.set(0)
            state.update("xchg", asleep, 1)
            # A job may have come just now. Whoever clears the flag decides if a release follows.
            sleeps = code.variable("i1", "true")
            with code.when(has_work()):
                sleeps.set(state.update("xchg", asleep, 0).equals(0))
            with code.when(sleeps.get()):
                code.call("i32", "samediff_acquire", lock, ("i32", 1))
