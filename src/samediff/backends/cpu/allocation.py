"""Memory for arenas and results.

Page faults on fresh memory can cost more than the arithmetic, so arenas are kept between calls
and a large result's memory is used again once the user has dropped every view of it.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from samediff.compiler.memory import ALIGNMENT
from samediff.core.dtypes import Array, DType
from samediff.core.errors import AllocationError

# Below this, malloc recycles memory by itself.
_RECYCLED_FROM = 1 << 16
_MAX_IDLE_BYTES = 1 << 29

_idle_arenas: list[Array] = []


def aligned_bytes(count: int) -> Array:
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise AllocationError(f"cannot allocate {count:,} bytes") from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def take_arena(count: int) -> Array:
    """An arena for one call. Concurrent calls get different ones."""
    try:
        arena = _idle_arenas.pop()
    except IndexError:
        return aligned_bytes(count)
    if len(arena) >= count:
        return arena
    del arena
    return aligned_bytes(count)


return_arena = _idle_arenas.append


def is_recycled(shape: tuple[int, ...], dtype: DType) -> bool:
    return math.prod(shape) * dtype.itemsize >= _RECYCLED_FROM


def result_allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    if not is_recycled(shape, dtype):
        return functools.partial(np.empty, shape, dtype)
    count = math.prod(shape) * dtype.itemsize
    # Eight sizes per doubling, so that results of nearby sizes share blocks.
    step = 1 << (count.bit_length() - 4)
    capacity = -(-count // step) * step
    if dtype.isbuiltin == 1:
        return lambda: np.asarray(_Lease(_blocks, capacity, shape, dtype.str))
    # The array interface cannot name the types of ml_dtypes.
    return lambda: np.asarray(_Lease(_blocks, capacity, shape, f"|V{dtype.itemsize}")).view(dtype)


class _Block:
    def __init__(self, capacity: int) -> None:
        self.capacity, self._memory = capacity, aligned_bytes(capacity)
        self.address = self._memory.ctypes.data


class _Blocks:
    """Idle blocks by size. The sizes that were returned longest ago are dropped first.

    Blocks come back from finalisers, which can run inside these very methods, so nobody waits
    for the lock: whoever finds it taken does without the pool.
    """

    def __init__(self) -> None:
        self._idle: dict[int, list[_Block]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def take(self, capacity: int) -> _Block:
        if self._lock.acquire(blocking=False):
            try:
                if capacity in self._idle:
                    return self._remove(capacity)
            finally:
                self._lock.release()
        return _Block(capacity)

    def give_back(self, block: _Block) -> None:
        if self._lock.acquire(blocking=False):
            try:
                same = self._idle[block.capacity] = self._idle.pop(block.capacity, [])
                same.append(block)
                self._bytes += block.capacity
                while self._bytes > _MAX_IDLE_BYTES:
                    self._remove(next(iter(self._idle)))
            finally:
                self._lock.release()

    def _remove(self, capacity: int) -> _Block:
        block = self._idle[capacity].pop()
        if not self._idle[capacity]:
            del self._idle[capacity]
        self._bytes -= capacity
        return block


_blocks = _Blocks()


class _Lease:
    """The base of a result and of all its views. It gives the block back when the last one goes."""

    _block: _Block | None = None

    def __init__(self, blocks: _Blocks, capacity: int, shape: tuple[int, ...], kind: str) -> None:
        self._blocks, self._block = blocks, blocks.take(capacity)
        self.__array_interface__ = {
            "data": (self._block.address, False),
            "shape": shape,
            "typestr": kind,
            "version": 3,
        }

    def __del__(self) -> None:
        if self._block is not None:
            self._blocks.give_back(self._block)
