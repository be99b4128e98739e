"""Times steps natively. Reading the clock is itself a step, in a table that only profiles use."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.observers import StepTimer
from samediff.compiler.loop_ir.steps import Step

STAMP = "samediff_stamp"
# A log is a count, and then that many pairs of a step's number and the time at which it began.
_READINGS = 8192


def symbols() -> dict[str, int]:
    """C11's timespec_get. On Windows that is an inline function of the headers, over this one."""
    if sys.platform == "win32":
        function = ctypes.CDLL("ucrtbase")._timespec64_get
    else:
        function = ctypes.CDLL(None).timespec_get
    return {"samediff_time": ctypes.cast(function, ctypes.c_void_p).value or 0}


def nanoseconds(code: Code) -> Int:
    time = code.stack("i64", 2)
    code.call("i32", "samediff_time", ("ptr", time), ("i32", 1))
    # The fraction is a C long, which may be only the lower half of the word.
    fraction = code.int(code.let(f"and i64 {code.word(time, 1)}, {2**30 - 1}"))
    return code.word(time, 0) * 10**9 + fraction


def define_stamp(module: Module) -> None:
    """Define the step that logs the time and the next step's number.

    A full log stops the driver.
    """
    code = module.function(STAMP, abi.STEP_PARAMETERS)
    log, now = code.pointer("%arguments", 0), nanoseconds(code)
    count = code.word(log, 0) + 1
    code.set_word(log, 0, count)
    code.set_word(log, count * 2 - 1, code.word("%arguments", 1))
    code.set_word(log, count * 2, now)
    with code.when(count.equals(_READINGS)):
        code.set_word("%frame", abi.FAILURE, 1)


class Stopwatch:
    """The timing log of one launch."""

    def __init__(self, steps: Sequence[Step], keeper: StepTimer) -> None:
        self._steps, self._keeper = steps, keeper
        self._log = np.empty(1 + 2 * _READINGS, np.int64)
        self._log[0] = 0
        self.address = self._log.ctypes.data

    @property
    def is_full(self) -> bool:
        return bool(self._log[0] == _READINGS)

    def report(self) -> None:
        """Report the finished steps and empty the log. A resumed driver reads the clock first."""
        numbers, times = self._log[1 : 1 + 2 * self._log[0]].reshape(-1, 2).T
        self._log[0] = 0
        if len(times) > 1:
            self._keeper(self._steps, numbers[:-1].copy(), times.copy())
