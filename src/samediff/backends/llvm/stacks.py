"""Makes sure that kernels, which keep several hundred KiB on the stack, have enough of it.

Each thread's stack is checked once, and the result goes into thread-local storage that native code
can read. The driver refuses to run in an unchecked thread.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

from samediff.backends.llvm.builder import Code, Int
from samediff.backends.llvm.cpython import python_address, python_function
from samediff.core.locks import held_during_fork

T = TypeVar("T")

STACK_UNCHECKED, STACK_OK, MAIN_THREAD = range(3)
_NEEDED_STACK = 1 << 20
# Only the pages that are touched take memory.
_GIVEN_STACK = 1 << 23

_stack_size_lock = held_during_fork(threading.RLock())
_key: int = python_function("PyThread_tss_alloc", ctypes.c_void_p)()
python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(_key)
_set_status = python_function("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
if hasattr(os, "register_at_fork"):
    # The thread that forks becomes the main one.
    os.register_at_fork(after_in_child=lambda: _set_status(_key, STACK_UNCHECKED))


def symbols() -> dict[str, int]:
    return {"samediff_mark_key": _key, "samediff_get_mark": python_address("PyThread_tss_get")}


def thread_status(code: Code) -> Int:
    """Emit a read of this thread's status: STACK_UNCHECKED, STACK_OK or MAIN_THREAD."""
    code.module.declare("void", "samediff_mark_key", [])
    return code.int(code.call("i64", "samediff_get_mark", ("ptr", "@samediff_mark_key")))


def with_enough_stack(action: Callable[[], T]) -> T:
    """Run `action` in this thread if its stack is large enough, or else in a new thread."""
    # The main thread's stack grows as needed, and only that thread can handle signals.
    is_main = threading.get_ident() == threading.main_thread().ident
    if is_main or _stack_bytes() >= _NEEDED_STACK:
        _set_status(_key, MAIN_THREAD if is_main else STACK_OK)
        return action()
    return in_own_thread(lambda: (_set_status(_key, STACK_OK), action())[1])


def in_own_thread(action: Callable[[], T]) -> T:
    """Run `action` in a new thread, which has a large stack and receives no signals.

    If the caller is interrupted while waiting, the thread still finishes.
    """
    ((_, result),) = in_own_threads([action], 1)
    return result


def in_own_threads(actions: Iterable[Callable[[], T]], at_once: int) -> Iterator[tuple[int, T]]:
    """`in_own_thread` for several actions. Yields each one's position and result when it ends.

    After an error or an interruption, the threads that are running finish, and no more start.
    """
    ended: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
    running: dict[int, threading.Thread | None] = {}

    def run(number: int, action: Callable[[], T]) -> None:
        try:
            ended.put((number, action(), None))
        except BaseException as error:
            ended.put((number, None, error))

    def wait() -> tuple[int, T]:
        # Python 3.11 does not wait at exit for a thread whose `join` was interrupted.
        number, result, error = ended.get()
        if thread := running.pop(number):
            thread.join()
        if error is not None:
            raise error
        return number, result

    for number, action in enumerate(actions):
        finished = [wait()] if len(running) == at_once else []
        job = functools.partial(run, number, action)
        running[number] = start_with_large_stack(job, "samediff-call")
        if running[number] is None:
            job()
        yield from finished
    while running:
        yield wait()


def start_with_large_stack(
    action: Callable[[], object], name: str, *, daemon: bool | None = None
) -> threading.Thread | None:
    """Start a thread with a large stack. None if the system refuses, or Python is exiting."""
    answers: SimpleQueue[bool] = SimpleQueue()

    def run_if_large() -> None:
        answers.put(is_large := _stack_bytes() >= _GIVEN_STACK // 2)
        if is_large:
            action()

    try:
        (thread := threading.Thread(target=run_if_large, name=name, daemon=daemon)).start()
        if answers.get():
            return thread
        # Python's stack size is a process-wide setting, so changing it is the last resort.
        with _stack_size_lock:
            previous = threading.stack_size(_GIVEN_STACK)
            try:
                (thread := threading.Thread(target=action, name=name, daemon=daemon)).start()
            finally:
                threading.stack_size(previous)
    except RuntimeError:
        return None
    return thread


def _stack_bytes() -> int:
    if sys.platform == "win32":
        low, high = ctypes.c_size_t(), ctypes.c_size_t()
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(high))
        return high.value - low.value
    system: Any = ctypes.CDLL(None)
    thread = ctypes.c_void_p(threading.get_ident())
    if hasattr(system, "pthread_get_stacksize_np"):  # macOS
        system.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return int(system.pthread_get_stacksize_np(thread))
    attributes, size = (ctypes.c_int64 * 32)(), ctypes.c_size_t()
    if hasattr(system, "pthread_getattr_np") and not system.pthread_getattr_np(thread, attributes):
        system.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        system.pthread_attr_destroy(attributes)
    return size.value
