"""Decides which donated arrays on the GPU a run may really overwrite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.backends.cuda.arrays import DeviceArray
from samediff.backends.cuda.gpu import gpu


def safe_to_overwrite(feeds: Sequence[Any], written: Sequence[int], stream: int) -> list[Any]:
    """The feeds, with a copy for each written one that is read-only or overlaps another.

    A feed that has stayed on the host is None.
    """
    safe, shared = list(feeds), _overlapping(feeds) if written else set()
    for position in written:
        array = feeds[position]
        if position in shared or not array.is_writable:
            safe[position] = DeviceArray.empty(array.shape, array.dtype)
            gpu().copy(safe[position].address, array.address, array.nbytes, stream)
        safe[position].on_host = None
    return safe


def _overlapping(feeds: Sequence[Any]) -> set[int]:
    found: set[int] = set()
    furthest, owner = 0, 0
    spans = ((x.address, x.nbytes, n) for n, x in enumerate(feeds) if x is not None)
    for start, length, position in sorted(spans):
        if length and start < furthest:
            found |= {position, owner}
        if start + length > furthest:
            furthest, owner = start + length, position
    return found
