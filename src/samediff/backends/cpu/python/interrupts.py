"""How long native work lets Python see Ctrl-C.

Whatever can take long polls now and then. In the main thread, a poll takes the GIL five times a
second and runs Python's signal handlers. If one raises, the run fails, and every thread that works
on it leaves at its next poll. The exception stays set, and surfaces when the driver returns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from samediff.backends.cpu import abi
from samediff.backends.cpu.python.objects import python_address
from samediff.backends.cpu.runtime.timing import nanoseconds
from samediff.backends.llvm import stacks
from samediff.backends.llvm.builder import Code, Int, Module, Whole

POLL = "samediff_poll"
_PERIOD_NS = 200_000_000


def symbols() -> dict[str, int]:
    used = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
    return {f"samediff_{name}": python_address(name) for name in used}


def has_stopped(code: Code, frame: str = "%frame") -> str:
    """Polls, and gives whether the run has failed."""
    return code.call("i1", POLL, ("ptr", frame))


def leave_if_stopped(code: Code) -> None:
    with code.when(has_stopped(code)):
        code.leave()


@contextmanager
def stretches(code: Code, start: Whole, stop: Whole, length: int) -> Iterator[tuple[Int, Int]]:
    """Cuts a range up, with a poll between each two parts. The loop within stays free of calls."""
    with code.range(start, stop, length) as first:
        with code.when(first > start):
            leave_if_stopped(code)
        yield first, (first + length).minimum(stop)


def release_gil(code: Code, frame: str) -> None:
    code.set_word(frame, abi.THREAD_STATE, code.int(code.call("i64", "samediff_PyEval_SaveThread")))


def take_gil(code: Code, frame: str) -> None:
    code.call("void", "samediff_PyEval_RestoreThread", ("i64", code.word(frame, abi.THREAD_STATE)))


def define_poll(module: Module) -> None:
    code = module.function(POLL, "ptr %own", returns="i1")
    frame = code.pointer("%own", abi.OUTERMOST)
    failure = code.at("i64", frame, abi.FAILURE)
    with code.when(
        code.int(code.let(f"load atomic i64, ptr {failure} monotonic, align 8")).differs(0)
    ):
        code.leave("i1 true")
    with code.when(stacks.mark_of_thread(code).differs(stacks.MAIN)):
        code.leave("i1 false")
    now, last = nanoseconds(code), code.word(frame, abi.LAST_LOOK)
    # Unsigned, so that a clock that was set back is no reason to wait.
    with code.when(code.let(f"icmp ult i64 {now - last}, {_PERIOD_NS}")):
        code.leave("i1 false")
    code.set_word(frame, abi.LAST_LOOK, now)
    with code.when(last.equals(0)):
        code.leave("i1 false")
    take_gil(code, frame)
    raised = code.let(f"icmp ne i32 {code.call('i32', 'samediff_PyErr_CheckSignals')}, 0")
    release_gil(code, frame)
    with code.when(raised):
        code.do(f"store atomic i64 {abi.INTERRUPTED}, ptr {failure} monotonic, align 8")
    code.leave(f"i1 {raised}")
