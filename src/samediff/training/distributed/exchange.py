"""Sums vectors over the workers: a reduce-scatter, and then an all-gather."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from samediff.core.dtypes import Array

# Below this, one hop with whole vectors is quicker than two with parts of them.
_SMALL_BYTES = 32 * 1024

# Has the workers of these ranks `deliver` a copy of the arrays under this key.
Send = Callable[[Sequence[int], Hashable, Sequence[Array]], None]


class Exchange:
    """Terms are added in the order of the ranks, so all workers get the same bits every time."""

    def __init__(self, rank: int, workers: int, send: Send) -> None:
        self.rank, self.workers, self._send = rank, workers, send
        self._others = [(rank + step) % workers for step in range(1, workers)]
        self._inbox: dict[Hashable, Sequence[Array]] = {}
        self._arrival = threading.Condition()
        self._sums: dict[int, Sequence[Array]] = {}
        self._ticket = 0

    def begin(self, ticket: int) -> None:
        """Start on the call of this number, as all workers do."""
        self._ticket, self._sums = ticket, {}

    def deliver(self, key: Hashable, arrays: Sequence[Array]) -> None:
        with self._arrival:
            self._inbox[key] = arrays
            self._arrival.notify()

    def all_reduce(self, number: int, vectors: Sequence[Array]) -> Sequence[Array]:
        """A round is made once in a call, though one worker's program may start over."""
        if number not in self._sums:
            is_small = sum(x.nbytes for x in vectors) <= _SMALL_BYTES
            self._sums[number] = (self._at_once if is_small else self._in_shards)(number, vectors)
        return self._sums[number]

    def _at_once(self, number: int, vectors: Sequence[Array]) -> list[Array]:
        return list(map(_sum, self._all_gather((self._ticket, number), vectors)))

    def _in_shards(self, number: int, vectors: Sequence[Array]) -> list[Array]:
        shards = list(zip(*(np.array_split(x, self.workers) for x in vectors), strict=True))
        topic = self._ticket, number, "terms"
        for rank in self._others:
            self._send([rank], (topic, self.rank), shards[rank])
        sums = list(map(_sum, self._collect(topic, shards[self.rank])))
        return [np.concatenate(x) for x in self._all_gather((self._ticket, number), sums)]

    def _all_gather(self, topic: Hashable, own: Sequence[Array]) -> list[tuple[Array, ...]]:
        if self._others:
            self._send(self._others, (topic, self.rank), own)
        return self._collect(topic, own)

    def _collect(self, topic: Hashable, own: Sequence[Array]) -> list[tuple[Array, ...]]:
        """For each of our arrays, that of every worker. If one has died, the driver ends us."""
        with self._arrival:
            self._arrival.wait_for(lambda: all((topic, x) in self._inbox for x in self._others))
            ranks = range(self.workers)
            found = [own if x == self.rank else self._inbox.pop((topic, x)) for x in ranks]
        return list(zip(*found, strict=True))


def _sum(terms: Sequence[Array]) -> Array:
    return functools.reduce(np.add, terms) if len(terms) > 1 else terms[0].copy()
