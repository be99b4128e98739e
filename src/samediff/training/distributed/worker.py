"""The Ray actor that holds a replica."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import ray

from samediff.core.dtypes import Array
from samediff.core.settings import set_num_threads
from samediff.training.distributed.collectives import Communicator
from samediff.training.distributed.payload import Payload
from samediff.training.distributed.replica import Replica, StateSnapshot, StepRequest, WorkerReport
from samediff.training.distributed.shards import Piece, Shard, concatenate_pieces


class Worker:
    """A multi-threaded actor, so that arrays can be delivered while a step waits for them."""

    def load(self, payload: Payload, rank: int, peers: list[Any], threads: int) -> None:
        set_num_threads(threads)
        self._peers, self._exchange = peers, Communicator(rank, len(peers), self._send)
        self._pending_sends: list[Any] = []
        self._replica = Replica(payload.unpickle(), self._exchange)

    def restore(self, snapshot: StateSnapshot) -> None:
        self._replica.restore(snapshot)

    def snapshot(self, names: list[str]) -> StateSnapshot:
        return self._replica.snapshot(names)

    def work(self, call_id: int, request: StepRequest, shard: Shard) -> WorkerReport | Exception:
        """Run a request. The step's own errors are returned, and only Ray's are raised."""
        try:
            report = self._replica.work(call_id, request, shard, fetch_pieces(shard.pieces))
        except Exception as error:
            if isinstance(error, ray.exceptions.RayError):
                raise
            return error
        # Finish the sends first: if this worker died after reporting, a peer could wait for ever.
        sends, self._pending_sends = self._pending_sends, []
        ray.get(sends)
        return report

    def deliver(self, key: Hashable, arrays: Sequence[Array]) -> None:
        self._exchange.deliver(key, arrays)

    def _send(self, ranks: Sequence[int], key: Hashable, arrays: Sequence[Array]) -> None:
        stored = ray.put(arrays) if len(ranks) > 1 else arrays
        self._pending_sends += [self._peers[rank].deliver.remote(key, stored) for rank in ranks]


def fetch_pieces(pieces: Sequence[Piece]) -> dict[str, Array]:
    found = ray.get([piece.arrays for piece in pieces])
    for arrays in found:
        if isinstance(arrays, Exception):
            raise arrays
    return concatenate_pieces(
        [Piece(x, piece.rows) for x, piece in zip(found, pieces, strict=True)]
    )
