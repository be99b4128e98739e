"""Stored arrays that training overwrites, once it knows that nothing else can see them."""

from __future__ import annotations

import weakref
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from samediff.core.cpus import CACHE_LINE
from samediff.core.dtypes import Array
from samediff.core.memory import allocating
from samediff.graph.lazy_arrays import LazyArray

Locks: TypeAlias = list[AbstractContextManager[Any]]


class Lease(LazyArray):
    """One version of a buffer, which is not overwritten for as long as this object lives.

    Whatever can see the elements holds the lease: a snapshot, a compiled function, a copy of the
    graph, and each array that is made from it, as its base. A lease that is collected late costs a
    copy, and never a wrong weight.

    Until the buffer has this version's elements, `writing` lists a lock that the writer holds.
    """

    def __init__(
        self,
        buffer: Array,
        writing: Locks,
        living: set[weakref.ref[Lease]] | None = None,
    ) -> None:
        self.buffer, self._writing = buffer, writing
        # All the leases on the buffer. No bytecode runs when one ends, so no Ctrl-C is swallowed.
        self._living = set() if living is None else living
        self._living.add(weakref.ref(self, self._living.discard))
        self._latest: weakref.ref[Array] | None = None

    def renewed(self, writing: Locks) -> Lease:
        """A lease for the buffer's next version."""
        return Lease(self.buffer, writing, self._living)

    @property
    def is_sole(self) -> bool:
        return len(self._living) == 1

    @property
    def __array_interface__(self) -> dict[str, Any]:
        interface = self.buffer.__array_interface__
        return {**interface, "data": (interface["data"][0], True)}

    def represents(self, array: object) -> bool:
        return self._latest is not None and self._latest() is array

    def array(self) -> Array:
        for lock in self._writing[:]:
            with lock:
                pass
        array = None if self._latest is None else self._latest()
        if array is None:
            # The array interface cannot name the types of ml_dtypes.
            array = np.asarray(self).view(self.buffer.dtype)
            self._latest = weakref.ref(array)
        return array


def writable_copy(array: Array) -> Array:
    """A copy that starts on a cache line, so that vectors and short rows do not straddle two."""
    with allocating(array.shape, array.itemsize):
        raw = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
