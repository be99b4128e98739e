"""Lets Ctrl-C interrupt long native work.

Any code that can run long polls at intervals. In the main thread, a poll takes the GIL up to five
times a second and runs Python's signal handlers. If a handler raises, the run fails, and each of
its threads returns at its next poll. The exception stays set, and is raised when the driver
returns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from samediff.backends.cpu import abi
from samediff.backends.cpu.runtime.timing import nanoseconds
from samediff.backends.llvm import stacks
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.cpython import python_address

_SIGNAL_CHECK_PERIOD_NS = 200_000_000


def symbols() -> dict[str, int]:
    used = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
    return {f"samediff_{name}": python_address(name) for name in used}


def has_stopped(code: Code, frame: str = "%frame") -> str:
    """Emit a poll. Its result says whether the run has failed."""
    return code.call("i1", abi.POLL, ("ptr", frame))


def leave_if_stopped(code: Code) -> None:
    with code.when(has_stopped(code)):
        code.leave()


@contextmanager
def poll_chunks(
    code: Code, start: IntLike, stop: IntLike, length: IntLike
) -> Iterator[tuple[Int, Int]]:
    """Split a range into chunks with a poll between them, so that the inner loop has no calls."""
    with code.range(start, stop, length) as first:
        with code.when(first > start):
            leave_if_stopped(code)
        yield first, (first + length).minimum(stop)


def release_gil(code: Code, frame: str) -> None:
    code.set_word(frame, abi.THREAD_STATE, code.int(code.call("i64", "samediff_PyEval_SaveThread")))


def take_gil(code: Code, frame: str) -> None:
    code.call("void", "samediff_PyEval_RestoreThread", ("i64", code.word(frame, abi.THREAD_STATE)))


def define_poll(module: Module) -> None:
    code = module.function(abi.POLL, "ptr %own", returns="i1")
    frame = code.pointer("%own", abi.ROOT_FRAME)
    failure = code.at("i64", frame, abi.FAILURE)
    with code.when(
        code.int(code.let(f"load atomic i64, ptr {failure} monotonic, align 8")).differs(0)
    ):
        code.leave("i1 true")
    with code.when(stacks.thread_status(code).differs(stacks.MAIN_THREAD)):
        code.leave("i1 false")
    now, last = nanoseconds(code), code.word(frame, abi.LAST_SIGNAL_CHECK)
    # The comparison is unsigned, so that a clock that was set back does not delay the check.
    with code.when(code.let(f"icmp ult i64 {now - last}, {_SIGNAL_CHECK_PERIOD_NS}")):
        code.leave("i1 false")
    code.set_word(frame, abi.LAST_SIGNAL_CHECK, now)
    with code.when(last.equals(0)):
        code.leave("i1 false")
    take_gil(code, frame)
    raised = code.let(f"icmp ne i32 {code.call('i32', 'samediff_PyErr_CheckSignals')}, 0")
    release_gil(code, frame)
    with code.when(raised):
        code.do(f"store atomic i64 {abi.INTERRUPTED}, ptr {failure} monotonic, align 8")
    code.leave(f"i1 {raised}")
