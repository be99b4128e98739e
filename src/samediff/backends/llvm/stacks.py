"""Which threads have the stack for kernels, whose blocks take several hundred KiB.

A thread is looked at once, and marked in storage that native code can read. The driver turns away
a thread without a mark.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from samediff.backends.cpu.python.objects import python_address, python_function
from samediff.backends.llvm.builder import Code, Int
from samediff.core.locks import held_during_fork

T = TypeVar("T")

UNMARKED, ROOMY, MAIN = range(3)
_NEEDED_STACK = 1 << 20
# Only the pages that are touched take memory.
_GIVEN_STACK = 1 << 23

_starting = held_during_fork(threading.RLock())
_key: int = python_function("PyThread_tss_alloc", ctypes.c_void_p)()
python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(_key)
_set = python_function("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
if hasattr(os, "register_at_fork"):
    # The thread that forks becomes the main one.
    os.register_at_fork(after_in_child=lambda: _set(_key, UNMARKED))


def symbols() -> dict[str, int]:
    return {"samediff_mark_key": _key, "samediff_get_mark": python_address("PyThread_tss_get")}


def mark_of_thread(code: Code) -> Int:
    code.module.declare("void", "samediff_mark_key", [])
    return code.int(code.call("i64", "samediff_get_mark", ("ptr", "@samediff_mark_key")))


def with_enough_stack(action: Callable[[], T]) -> T:
    """Run in this thread, which is then marked, or else in one that has the room."""
    # The main thread's stack grows as needed, and only that thread can handle signals.
    is_main = threading.get_ident() == threading.main_thread().ident
    if is_main or _stack_bytes() >= _NEEDED_STACK:
        _set(_key, MAIN if is_main else ROOMY)
        return action()
    return in_own_thread(lambda: (_set(_key, ROOMY), action())[1])


def in_own_thread(action: Callable[[], T]) -> T:
    """It has room, and sees no signal. If the wait is interrupted, it finishes by itself."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    if (thread := start_roomy(run, "samediff-call")) is None:
        return action()
    # Python 3.11 does not wait at exit for a thread whose `join` was interrupted.
    outcome.exception()
    thread.join()
    return outcome.result()


def start_roomy(
    action: Callable[[], object], name: str, *, daemon: bool | None = None
) -> threading.Thread | None:
    """A thread with a large stack. None if the system has no more, or Python is shutting down."""
    has_room: Future[bool] = Future()

    def run_if_roomy() -> None:
        has_room.set_result(_stack_bytes() >= _GIVEN_STACK // 2)
        if has_room.result():
            action()

    try:
        (thread := threading.Thread(target=run_if_roomy, name=name, daemon=daemon)).start()
        if has_room.result():
            return thread
        # Python can choose a stack only through a setting of the whole process, so this comes last.
        with _starting:
            usual = threading.stack_size(_GIVEN_STACK)
            try:
                (thread := threading.Thread(target=action, name=name, daemon=daemon)).start()
            finally:
                threading.stack_size(usual)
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
