"""Memory for arenas, results and packed weights.

Page faults on fresh memory can cost more than the arithmetic, so arenas are kept between calls
and a large result's memory is used again once the user has dropped every view of it.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

import numpy as np

from samediff.compiler.memory.planning import ALIGNMENT
from samediff.core import memory
from samediff.core.dtypes import Array, DType

# Below this, malloc recycles memory by itself.
_MIN_POOLED_BYTES = 1 << 16
_MAX_POOLED_BYTES = 1 << 29
_TRIMMED_EVERY = 1 << 24
# Large arrays are page-aligned to avoid 4K aliasing, where a load waits for an earlier store to the
# same offset in another page. NumPy's large arrays start 16 bytes into a page, so a result that
# started at 64 would be stored just ahead of each load.
_PAGE_BYTES = 4096
# NumPy asks for huge pages for an array of 4 MiB or more.
_MIN_SLAB_BYTES, _SLAB_BYTES, _HUGE_PAGE_BYTES = 1 << 22, 1 << 24, 1 << 21

_idle_arenas: list[Array] = []


def aligned_bytes(count: int, alignment: int = 0) -> Array:
    memory.require(count)
    alignment = alignment or (_PAGE_BYTES if count >= _MIN_POOLED_BYTES else ALIGNMENT)
    try:
        raw = np.empty(count + alignment, np.uint8)
    except MemoryError:
        _idle_arenas.clear()
        _blocks.trim(0)
        with memory.allocating([count], 1):
            raw = np.empty(count + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + count]


class Slabs:
    """Cuts long-lived arrays of these sizes, taken in this order, out of huge pages.

    Those cost far fewer page faults and TLB misses. A slab is freed with its last array, so slabs
    are small.
    """

    def __init__(self, counts: Iterable[int]) -> None:
        self._coming = deque(counts)
        self._rest: Array = np.empty(0, np.uint8)

    def take(self) -> Array:
        if len(self._rest) < (count := self._coming[0]):
            ends = itertools.accumulate(map(_padded, self._coming))
            size = max(itertools.takewhile(_SLAB_BYTES.__ge__, ends), default=count)
            self._rest = aligned_bytes(size, _HUGE_PAGE_BYTES * (size >= _MIN_SLAB_BYTES))
        array, self._rest = self._rest[:count], self._rest[_padded(self._coming.popleft()) :]
        return array


def _padded(count: int) -> int:
    return count + -count % ALIGNMENT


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


def is_pooled(shape: tuple[int, ...], dtype: DType) -> bool:
    return math.prod(shape) * dtype.itemsize >= _MIN_POOLED_BYTES


def result_allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    if not is_pooled(shape, dtype):
        memory.require_addressable(shape, dtype.itemsize)
        return functools.partial(np.empty, shape, dtype)
    count = capacity = math.prod(shape) * dtype.itemsize
    if count <= _MAX_POOLED_BYTES:
        # Eight sizes per doubling, so that results of nearby sizes share blocks.
        step = 1 << (count.bit_length() - 4)
        capacity = -(-count // step) * step
    if dtype.isbuiltin == 1:
        return lambda: np.asarray(_Lease(capacity, shape, dtype.str))
    # The array interface cannot name the types of ml_dtypes.
    return lambda: np.asarray(_Lease(capacity, shape, f"|V{dtype.itemsize}")).view(dtype)


class _Block:
    def __init__(self, capacity: int) -> None:
        self.capacity, self._memory = capacity, aligned_bytes(capacity)
        self.address = self._memory.ctypes.data


class _Lease:
    """The base object of a result and its views. Its block is free once they are all dropped."""

    def __init__(self, capacity: int, shape: tuple[int, ...], kind: str) -> None:
        self._block = _blocks.lend(self, capacity)
        self.__array_interface__ = {
            "data": (self._block.address, False),
            "shape": shape,
            "typestr": kind,
            "version": 3,
        }


class _Blocks:
    """A pool of the most recently lent blocks, in use or not.

    An evicted block is freed with its lease. No bytecode runs when a lease ends, since a finaliser
    would swallow a Ctrl-C that arrived during it. There is no lock: a block belongs to the thread
    that pops it.
    """

    def __init__(self) -> None:
        self._by_lease: dict[weakref.ref[_Lease], _Block] = {}
        self._ended: defaultdict[int, list[weakref.ref[_Lease]]] = defaultdict(list)
        self._new_bytes = 0

    def lend(self, lease: _Lease, capacity: int) -> _Block:
        if capacity > _MAX_POOLED_BYTES:
            return _Block(capacity)
        ended, block = self._ended[capacity], None
        try:
            while block is None:
                block = self._by_lease.pop(ended.pop(), None)
        except IndexError:
            self._new_bytes += capacity
            if self._new_bytes >= _TRIMMED_EVERY:
                self.trim(_MAX_POOLED_BYTES - capacity)
            block = _Block(capacity)
        self._by_lease[weakref.ref(lease, ended.append)] = block
        return block

    def trim(self, budget: int) -> None:
        self._new_bytes = 0
        for lease, block in reversed(self._by_lease.copy().items()):
            budget -= block.capacity
            if budget < 0:
                self._by_lease.pop(lease, None)


_blocks = _Blocks()
