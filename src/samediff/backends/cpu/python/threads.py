"""The pool's threads and locks, which are Python's own. The threads never take the GIL."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading

from samediff.backends.cpu import abi
from samediff.backends.cpu.runtime.pool import STATE_WORDS, lock_word
from samediff.backends.llvm.cpython import python_address, python_function
from samediff.backends.llvm.stacks import start_with_large_stack


def symbols() -> dict[str, int]:
    """Python's own locks and the system's yield are portable, and need no GIL."""
    if sys.platform == "win32":
        yielder = ctypes.windll.kernel32.SwitchToThread
    else:
        yielder = ctypes.CDLL(None).sched_yield
    return {
        "samediff_yield": ctypes.cast(yielder, ctypes.c_void_p).value or 0,
        "samediff_acquire": python_address("PyThread_acquire_lock"),
        "samediff_release": python_address("PyThread_release_lock"),
    }


class Pool:
    """The process's one thread pool, which is never shut down."""

    def __init__(self, worker_address: int) -> None:
        self._worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(worker_address)
        # Never freed: a worker may still be spinning on it while the interpreter shuts down.
        allocate = python_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)
        self.address = (allocate(8 * STATE_WORDS + 128) + 127) // 128 * 128
        self._state = (ctypes.c_int64 * STATE_WORDS).from_address(self.address)
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        ctypes.memset(self.address, 0, 8 * STATE_WORDS)
        self.threads = 0
        self._started = 1
        self._resizing = threading.Lock()

    def resize(self, threads: int) -> None:
        new_lock = python_function("PyThread_allocate_lock", ctypes.c_void_p)
        with self._resizing:
            for number in range(self._started, threads):
                self._started = number + 1
                self._state[lock_word(number)] = new_lock()
                work = functools.partial(self._worker, self.address, number)
                # If the system refuses a thread, the others take its tasks.
                start_with_large_stack(work, f"samediff-{number}", daemon=True)
            self.threads = self._state[abi.POOL_THREADS] = threads
