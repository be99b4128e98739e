"""The driver's hold on one set of workers, which live and die together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import ray

from samediff.training.distributed.cluster import Allowance
from samediff.training.distributed.replica import Order, Report, Snapshot
from samediff.training.distributed.shards import Shard
from samediff.training.distributed.shipping import Parcel
from samediff.training.distributed.worker import Worker

# One for a step that waits, one for deliveries, and one for a snapshot after a failed step.
_THREADS = 3


class Team:
    """Its methods raise a `RayError` if a worker is lost."""

    def __init__(self, workers: int, allowance: Allowance) -> None:
        actor: Any = ray.remote(Worker)
        asked = {"num_cpus": allowance.cpus, "num_gpus": allowance.gpus}
        actor = actor.options(**asked, max_concurrency=_THREADS, enable_task_events=False)
        self.actors = [actor.remote() for _ in range(workers)]
        self._threads, self._tickets = allowance.threads, itertools.count()
        # A worker that is known to hold the state after the last whole step.
        self._witness = 0

    def load(self, parcel: Parcel) -> None:
        stored, actors = ray.put(parcel), self.actors
        self._wait([x.load.remote(stored, i, actors, self._threads) for i, x in enumerate(actors)])

    def restore(self, snapshot: Snapshot) -> None:
        stored = ray.put(snapshot)
        self._wait([x.restore.remote(stored) for x in self.actors])

    def snapshot(self, names: list[str]) -> Snapshot:
        snapshot: Snapshot = ray.get(self.actors[self._witness].snapshot.remote(names))
        return snapshot.copied()

    def work(self, order: Order, shards: Sequence[Shard]) -> list[Report] | Exception:
        """The reports, or the first error of a step. The others may then wait for that worker."""
        ticket, pairs = next(self._tickets), zip(self.actors, shards, strict=True)
        return self._wait([x.work.remote(ticket, order, shard) for x, shard in pairs])

    def dismiss(self) -> None:
        if ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor)

    def _wait(self, calls: list[Any]) -> list[Any] | Exception:
        answers, pending = {}, calls
        while pending:
            (call,), pending = ray.wait(pending)
            answer = answers[call] = ray.get(call)
            if isinstance(answer, Exception):
                self._witness = calls.index(call)
                return answer
        return [answers[call] for call in calls]
