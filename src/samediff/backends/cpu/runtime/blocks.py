"""Blocks: the memory of the buffers that a run reserves as it goes, outside its arena."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from samediff.backends.cpu.runtime import allocation
from samediff.compiler.loop_ir.expr import Buffer
from samediff.core import memory
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError

# This much is always kept for the next call. More is kept only while each call makes use of it, and
# never more than a part of the machine's memory.
_ALWAYS_KEPT_BYTES, _MAX_KEPT_PER_USED, _MEMORY_PARTS = 1 << 28, 4, 8
_MIN_BYTES = 1 << 12
_EMPTY = allocation.aligned_bytes(0)


class Blocks:
    """The blocks of one run. Any program may use them next, as it may an arena."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._bytes = 0
        # The address and the capacity of each block, as a frame holds them.
        self._words = np.empty((0, 2), np.int64)

    @classmethod
    def take(cls) -> Blocks:
        try:
            return _idle.pop()
        except IndexError:
            return cls()

    def give_back(self, used_bytes: Callable[[], int]) -> None:
        """End a run, which made use of about `used_bytes()`. The largest blocks go first."""
        if self._bytes > _ALWAYS_KEPT_BYTES:
            useful = min(_MAX_KEPT_PER_USED * used_bytes(), memory.capacity() // _MEMORY_PARTS)
            for number in np.argsort(-self._words[:, 1]).tolist():
                if self._bytes > max(useful, _ALWAYS_KEPT_BYTES):
                    self._set(number, _EMPTY)
        _idle.append(self)

    def words(self, count: int) -> Array:
        """The frame's words for the first `count` blocks."""
        if (missing := count - len(self._arrays)) > 0:
            self._words = np.concatenate([self._words, [[_EMPTY.ctypes.data, 0]] * missing])
            self._arrays += [_EMPTY] * missing
        return self._words[:count].reshape(-1)

    def grow(self, number: int, count: int, buffer: Buffer) -> tuple[int, int]:
        """Make a block hold `count` bytes of a buffer. Returns its address and capacity."""
        ample = max(count, 2 * len(self._arrays[number]), _MIN_BYTES)
        if not buffer.is_growable:
            self._set(number, _EMPTY)
        try:
            array = allocation.aligned_bytes(ample)
        except AllocationError:
            # Still geometric, or a loop that is about to fail would first copy for hours.
            array = allocation.aligned_bytes(max(count, len(self._arrays[number]) * 9 // 8))
        old = self._arrays[number]
        array[: len(old)] = old
        self._set(number, array)
        return array.ctypes.data, len(array)

    def _set(self, number: int, array: Array) -> None:
        self._bytes += len(array) - len(self._arrays[number])
        self._arrays[number], self._words[number] = array, (array.ctypes.data, len(array))


_idle: list[Blocks] = []
