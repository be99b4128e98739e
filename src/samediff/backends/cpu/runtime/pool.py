"""The thread pool: threads that are parked in a native loop.

A job's tasks are split into one contiguous range per thread, so that a thread tends to see the same
data in successive kernels. A thread that finishes its range steals from the others. The caller
works too, so it never waits for a sleeping thread. Idle threads spin briefly, then sleep.

Starting a job takes the same few stores for any number of threads. Tasks are numbered through all
jobs, so no counter is reset, and a thread that comes late finds the numbers of its job used up.
Wake-ups go down a tree, and the counts of finished tasks go up one.
"""

from __future__ import annotations

from samediff.backends.cpu import abi
from samediff.backends.cpu.python.interrupts import has_stopped, leave_if_stopped
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.core.settings import MAX_THREADS

WORKER = "samediff_worker"

# Words of the shared state. Those that different threads write lie in different cache lines.
_BUSY = 0
# How many tasks the pool has ever finished.
DONE = 16
# The job. `_END` is the number after its last task, or 0 while the other words change.
_END, _COUNT, _RANGES, _TASK, _FRAME, _ARGUMENTS, _POLLS = range(32, 39)
# Each thread has a record: the next task of its range, and the lock that it sleeps on. The first
# of each group of threads also counts the finished tasks of the group's ranges.
_RECORDS, _RECORD_WORDS = 48, 48
_NEXT, _ASLEEP, _LOCK, _GROUP_DONE = 0, 16, 17, 32
STATE_WORDS = _RECORDS + _RECORD_WORDS * MAX_THREADS
# The threads in a group, and the threads that one thread wakes.
_FAN = 8

# About a third of a millisecond in all: longer than the gap between calls in a Python loop.
_SPINS = 16384
# While others finish a job, the next is likely to follow at once, so a thread waits longer.
_SPINS_AT_BARRIER = 16 * _SPINS
_SPINS_PER_YIELD = 256


def lock_word(thread: int) -> int:
    """The word of the shared state that holds the lock that a thread sleeps on."""
    return _RECORDS + _RECORD_WORDS * thread + _LOCK


def define_pool(module: Module, target: Target) -> None:
    parameters = "ptr %pool, i64 %own, i64 %end, i64 %count, i64 %ranges"
    _define_work(_PoolState(module.function("work", parameters, export=False), "%pool", target))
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

    def replace(self, word: IntLike, old: Int, new: Int) -> str:
        """A compare-and-swap, which says whether it swapped."""
        address = self.code.at("i64", self.pool, word)
        pair = self.code.let(f"cmpxchg ptr {address}, i64 {old}, i64 {new} seq_cst seq_cst")
        return self.code.let(f"extractvalue {{i64, i1}} {pair}, 1")

    def work(self, own: IntLike, end: Int, count: Int, ranges: Int) -> None:
        job = (("i64", x) for x in (own, end, count, ranges))
        self.code.call("void", "work", ("ptr", self.pool), *job)

    def spin_once(self, spins: Int) -> None:
        """One iteration of a spin-wait. An occasional yield lets other processes use the core."""
        if self._target.is_x86:
            self.code.call("void", "llvm.x86.sse2.pause")
        elif self._target.triple.startswith(("aarch64", "arm64")):
            self.code.call("void", "llvm.aarch64.isb", ("i32", 15))  # `yield` takes no time
        with self.code.when((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
            self.code.call("i32", "samediff_yield")


def _define_work(state: _PoolState) -> None:
    """Wake this thread's children. Then run its range of tasks, and what is left of the others."""
    code = state.code
    own, end, count, ranges = map(code.int, ("%own", "%end", "%count", "%ranges"))

    def start_of(thread: Int) -> Int:
        return end - count + count * thread // ranges

    def drain(thread: Int) -> Int:
        """Run the range's tasks until none is left, and return how many this thread ran."""
        start, stop, word = start_of(thread), start_of(thread + 1), state.record(thread, _NEXT)
        finished, seen = code.variable("i64", 0), code.variable("i64", state.get(word))
        with code.loop(lambda: code.int(seen.get()) < stop):
            number = code.int(seen.get()).maximum(start)
            with code.when(state.replace(word, code.int(seen.get()), number + 1)):
                _run_claimed(state, number - (end - count), count)
                finished.set(code.int(finished.get()) + 1)
            seen.set(state.get(word))
        return code.int(finished.get())

    def report(thread: Int, finished: Int) -> None:
        total = code.variable("i64", finished)
        with code.when(ranges > _FAN):
            first = thread // _FAN * _FAN
            word = state.record(first, _GROUP_DONE)
            tasks = start_of((first + _FAN).minimum(ranges)) - start_of(first)
            with code.when(state.update("add", word, finished) + finished < tasks):
                total.set(0)
            with code.when(code.int(total.get()) > 0):
                state.put(word, 0)
                total.set(tasks)
        with code.when(code.int(total.get()) > 0):
            state.update("add", DONE, code.int(total.get()))

    with code.range(own * _FAN + 1, (own * _FAN + _FAN + 1).minimum(ranges)) as child:
        asleep = state.record(child, _ASLEEP)
        with code.when(state.get(asleep) > 0), code.when(state.update("xchg", asleep, 0) > 0):
            lock = code.pointer(state.pool, state.record(child, _LOCK))
            code.call("void", "samediff_release", ("ptr", lock))
    with code.range(own, own + ranges) as position:
        thread = code.choose(position < ranges, position, position - ranges)
        finished = drain(thread)
        with code.when(finished > 0):
            report(thread, finished)
        with code.when(state.get(DONE) > end - 1):
            code.leave()


def _run_claimed(state: _PoolState, number: Int, count: Int) -> None:
    """The job cannot change until a claimed task is done, so only now is it safe to read."""
    code = state.code
    task, frame, arguments = (code.pointer(state.pool, x) for x in (_TASK, _FRAME, _ARGUMENTS))
    is_wanted = code.variable("i1", "true")
    with code.when(code.word(state.pool, _POLLS) > 0):
        is_wanted.set(code.let(f"xor i1 {has_stopped(code, frame)}, true"))
    with code.when(is_wanted.get()):
        _run_task(code, task, frame, arguments, number, count)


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
        end = state.get(DONE) + count
        state.put(_END, 0)
        for word, pointer in ((_TASK, "%task"), (_FRAME, "%frame"), (_ARGUMENTS, "%arguments")):
            code.do(f"store ptr {pointer}, ptr {code.at('i64', state.pool, word)}")
        for word, value in ((_COUNT, count), (_RANGES, ranges), (_POLLS, polled)):
            state.put(word, value)
        state.update("xchg", _END, end)
        state.work(0, end, count, ranges)
        spins = code.variable("i64", 0)
        with code.loop(lambda: state.get(DONE) < end):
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
    code, own = state.code, state.code.int("%own")
    asleep = state.record(own, _ASLEEP)
    lock = ("ptr", code.pointer(state.pool, state.record(own, _LOCK)))
    last_end, spins = code.variable("i64", 0), code.variable("i64", 0)
    patience = code.variable("i64", _SPINS)

    def is_new(end: Int, ranges: Int) -> str:
        return code.let(f"and i1 {end > code.int(last_end.get())}, {own < ranges}")

    # The lock is held from here on, so acquiring it again sleeps until another thread releases it.
    code.call("i32", "samediff_acquire", lock, ("i32", 1))
    with code.loop(lambda: "true"):
        end, count, ranges = (state.get(x) for x in (_END, _COUNT, _RANGES))
        with code.when(is_new(end, ranges)), code.when(state.get(_END).equals(end)):
            last_end.set(end)
            state.work(own, end, count, ranges)
            spins.set(0)
            patience.set(_SPINS)
        spun = code.int(spins.get()) + 1
        state.spin_once(spun)
        spins.set(spun)
        with code.when((spun % (_SPINS // 4)).equals(0)):
            with code.when(state.get(DONE) < code.int(last_end.get())):
                patience.set((spun + _SPINS).minimum(_SPINS_AT_BARRIER))
            with code.when(spun > code.int(patience.get()) - 1):
                spins.set(0)
                patience.set(_SPINS)
                state.update("xchg", asleep, 1)
                # A job may have come just now. Whoever clears the flag says if a release follows.
                sleeps = code.variable("i1", "true")
                with code.when(is_new(state.get(_END), state.get(_RANGES))):
                    sleeps.set(state.update("xchg", asleep, 0).equals(0))
                with code.when(sleeps.get()):
                    code.call("i32", "samediff_acquire", lock, ("i32", 1))
