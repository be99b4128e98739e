"""The driver's handle on a set of workers, which are started and stopped together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import ray

from samediff.training.distributed.cluster import WorkerResources
from samediff.training.distributed.payload import Payload
from samediff.training.distributed.replica import StateSnapshot, StepRequest, WorkerReport
from samediff.training.distributed.shards import Shard
from samediff.training.distributed.worker import Worker

# A worker's threads: for a waiting step, for deliveries, and for a snapshot after a failed step.
_THREADS = 3


class WorkerGroup:
    """One Ray actor for each worker. The methods raise a `RayError` if a worker is lost."""

    def __init__(self, workers: int, resources: WorkerResources) -> None:
        actor: Any = ray.remote(Worker)
        options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus}
        actor = actor.options(**options, max_concurrency=_THREADS, enable_task_events=False)
        self.actors = [actor.remote() for _ in range(workers)]
        self._threads, self._call_ids = resources.threads, itertools.count()
        # A worker that is known to hold the state after the last complete step.
        self._snapshot_rank = 0

    def load(self, payload: Payload) -> None:
        stored, actors = ray.put(payload), self.actors
        self._wait([x.load.remote(stored, i, actors, self._threads) for i, x in enumerate(actors)])

    def restore(self, snapshot: StateSnapshot) -> None:
        stored = ray.put(snapshot)
        self._wait([x.restore.remote(stored) for x in self.actors])

    def snapshot(self, names: list[str]) -> StateSnapshot:
        snapshot: StateSnapshot = ray.get(self.actors[self._snapshot_rank].snapshot.remote(names))
        return snapshot.copied()

    def work(self, request: StepRequest, shards: Sequence[Shard]) -> list[WorkerReport] | Exception:
        """The workers' reports, or the first error. After an error, the others may be blocked."""
        call_id, pairs = next(self._call_ids), zip(self.actors, shards, strict=True)
        return self._wait([x.work.remote(call_id, request, shard) for x, shard in pairs])

    def shut_down(self) -> None:
        if ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor)

    def _wait(self, calls: list[Any]) -> list[Any] | Exception:
        answers, pending = {}, calls
        while pending:
            (call,), pending = ray.wait(pending)
            answer = answers[call] = ray.get(call)
            if isinstance(answer, Exception):
                self._snapshot_rank = calls.index(call)
                return answer
        return [answers[call] for call in calls]
