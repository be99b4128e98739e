"""Buffer donation: a step overwrites the state of two steps ago, if nothing refers to it."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import Array

# Below this, malloc recycles memory faster than we can.
_MIN_RECYCLED_BYTES = 1 << 16


class _Lease:
    """The base object of a read-only array and its views, so it lives as long as any of them."""

    def __init__(self, buffer: Array) -> None:
        self._buffer, interface = buffer, buffer.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], True)}


class Recycler:
    """Owns the state's buffers, and hands out leases on them.

    A buffer is overwritten only once a weak reference shows that its lease is gone. A lease that is
    collected late costs an allocation, and never a wrong weight.
    """

    def __init__(self) -> None:
        # The buffers of the last two steps by their position in the state, each with its lease.
        self._older: dict[int, tuple[Array, weakref.ref[Any]]] = {}
        self._newer: dict[int, tuple[Array, weakref.ref[Any]]] = {}

    def take(self, count: int) -> list[Array | None]:
        """A free buffer, or None, for each of the `count` arrays of the state."""
        free: list[Array | None] = [None] * count
        older, self._older = self._older, {}
        for position, (buffer, lease) in older.items():
            if lease() is None:
                free[position] = buffer
        return free

    def lend(self, buffers: Sequence[Array]) -> list[Array]:
        """A step's results, as the read-only arrays that the graph will hold."""
        lent, leased = list(buffers), {}
        for position, buffer in enumerate(buffers):
            lease: Any
            if not isinstance(buffer, np.ndarray):
                # A device array has no views, so a second handle on its memory is the lease.
                lent[position] = lease = copy.copy(buffer)
            elif buffer.nbytes >= _MIN_RECYCLED_BYTES:
                lease = _Lease(buffer)
                # The array interface cannot name the types of ml_dtypes.
                lent[position] = np.asarray(lease).view(buffer.dtype)
            else:
                _freeze(buffer)
                continue
            leased[position] = buffer, weakref.ref(lease)
        self._older, self._newer = self._newer, leased
        return lent


def _freeze(array: Array) -> None:
    array.setflags(write=False)
    # A view can be made writable again for as long as its base is.
    if isinstance(array.base, np.ndarray):
        array.base.setflags(write=False)
