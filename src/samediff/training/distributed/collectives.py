"""All-reduce between workers: a reduce-scatter, and then an all-gather."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from samediff.core.dtypes import Array

# Up to this size, one all-gather of whole vectors is faster than two exchanges of shards.
_SMALL_BYTES = 32 * 1024

# Calls `deliver(key, arrays)`, with a copy of the arrays, on the workers of these ranks.
Send = Callable[[Sequence[int], Hashable, Sequence[Array]], None]


class Communicator:
    """One worker's end of the all-reduce.

    Values are added in rank order, so all workers get bit-identical sums in every run.
    """

    def __init__(self, rank: int, workers: int, send: Send) -> None:
        self.rank, self.workers, self._send = rank, workers, send
        self._others = [(rank + step) % workers for step in range(1, workers)]
        self._inbox: dict[Hashable, Sequence[Array]] = {}
        self._arrival = threading.Condition()
        self._sums: dict[int, Sequence[Array]] = {}
        self._call_id = 0

    def begin(self, call_id: int) -> None:
        """Start a call. All workers must pass the same id."""
        self._call_id, self._sums = call_id, {}

    def deliver(self, key: Hashable, arrays: Sequence[Array]) -> None:
        with self._arrival:
            self._inbox[key] = arrays
            self._arrival.notify()

    def all_reduce(self, bucket: int, vectors: Sequence[Array]) -> Sequence[Array]:
        """Sum vectors over all workers, once for each bucket in a call.

        The sums are cached, since one worker's program may restart while the others do not.
        """
        if bucket not in self._sums:
            is_small = sum(x.nbytes for x in vectors) <= _SMALL_BYTES
            reduce = self._by_all_gather if is_small else self._by_reduce_scatter
            self._sums[bucket] = reduce(bucket, vectors)
        return self._sums[bucket]

    def _by_all_gather(self, bucket: int, vectors: Sequence[Array]) -> list[Array]:
        return list(map(_sum, self._all_gather((self._call_id, bucket), vectors)))

    def _by_reduce_scatter(self, bucket: int, vectors: Sequence[Array]) -> list[Array]:
        shards = list(zip(*(np.array_split(x, self.workers) for x in vectors), strict=True))
        tag = self._call_id, bucket, "partial sums"
        for rank in self._others:
            self._send([rank], (tag, self.rank), shards[rank])
        sums = list(map(_sum, self._collect(tag, shards[self.rank])))
        return [np.concatenate(x) for x in self._all_gather((self._call_id, bucket), sums)]

    def _all_gather(self, tag: Hashable, local: Sequence[Array]) -> list[tuple[Array, ...]]:
        if self._others:
            self._send(self._others, (tag, self.rank), local)
        return self._collect(tag, local)

    def _collect(self, tag: Hashable, local: Sequence[Array]) -> list[tuple[Array, ...]]:
        """For each local array, the arrays of all workers in rank order.

        This blocks until they arrive. If a worker has died, the driver stops the rest.
        """
        with self._arrival:
            self._arrival.wait_for(lambda: all((tag, x) in self._inbox for x in self._others))
            ranks = range(self.workers)
            found = [local if x == self.rank else self._inbox.pop((tag, x)) for x in ranks]
        return list(zip(*found, strict=True))


def _sum(terms: Sequence[Array]) -> Array:
    return functools.reduce(np.add, terms) if len(terms) > 1 else terms[0].copy()
