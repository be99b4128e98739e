"""The Ray actor that holds a replica."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import ray

from samediff.core.dtypes import Array
from samediff.core.settings import set_num_threads
from samediff.training.distributed.exchange import Exchange
from samediff.training.distributed.replica import Order, Replica, Report, Snapshot
from samediff.training.distributed.shards import Piece, Shard, assembled
from samediff.training.distributed.shipping import Parcel


class Worker:
    """It runs in several threads, so that arrays are delivered while a step waits for them."""

    def load(self, parcel: Parcel, rank: int, peers: list[Any], threads: int) -> None:
        set_num_threads(threads)
        self._peers, self._exchange = peers, Exchange(rank, len(peers), self._send)
        self._receipts: list[Any] = []
        self._replica = Replica(parcel.opened(), self._exchange)

    def restore(self, snapshot: Snapshot) -> None:
        self._replica.restore(snapshot)

    def snapshot(self, names: list[str]) -> Snapshot:
        return self._replica.snapshot(names)

    def work(self, ticket: int, order: Order, shard: Shard) -> Report | Exception:
        """An error of the step's own is returned, and only those of Ray are raised."""
        try:
            report = self._replica.work(ticket, order, shard, fetched(shard.pieces))
        except Exception as error:
            if isinstance(error, ray.exceptions.RayError):
                raise
            return error
        # If we died after reporting, a worker could wait for ever for what we sent.
        receipts, self._receipts = self._receipts, []
        ray.get(receipts)
        return report

    def deliver(self, key: Hashable, arrays: Sequence[Array]) -> None:
        self._exchange.deliver(key, arrays)

    def _send(self, ranks: Sequence[int], key: Hashable, arrays: Sequence[Array]) -> None:
        stored = ray.put(arrays) if len(ranks) > 1 else arrays
        self._receipts += [self._peers[rank].deliver.remote(key, stored) for rank in ranks]


def fetched(pieces: Sequence[Piece]) -> dict[str, Array]:
    found = ray.get([piece.arrays for piece in pieces])
    for arrays in found:
        if isinstance(arrays, Exception):
            raise arrays
    return assembled([Piece(x, piece.rows) for x, piece in zip(found, pieces, strict=True)])
