"""The driver's side of data-parallel training, with recovery from lost workers.

The driver keeps a snapshot of the state, and a log of the batches since. Steps are deterministic,
so new workers that replay the log reach bit-identical weights.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import ray

from samediff.core.dtypes import Array
from samediff.core.errors import ClusterError, SameDiffError, reset_user_line
from samediff.core.origin import warn
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import fed_tensors
from samediff.training.config import TrainingConfig
from samediff.training.distributed.cluster import WorkerResources
from samediff.training.distributed.datasets import DatasetBatch
from samediff.training.distributed.payload import Payload
from samediff.training.distributed.programs import Job, merge_output
from samediff.training.distributed.remote_state import RemoteState
from samediff.training.distributed.replica import StateSnapshot, StepRequest, WorkerReport
from samediff.training.distributed.shards import FeedChecker, Shard, shard_batch
from samediff.training.distributed.worker_group import WorkerGroup
from samediff.training.step import ExtraProgress, StepResult, TrainStep

# How many times in a row the workers are replaced before training fails.
RETRIES = 3
# A snapshot is taken this often, or once the logged batches fill this fraction of the object store.
_SNAPSHOT_SECONDS, _LOG_FRACTION = 60, 0.25

Answer = TypeVar("Answer")


class DistributedStep(TrainStep):
    """A `TrainStep` that runs on Ray workers.

    It is a context manager: entering starts the workers, and leaving fetches their weights into the
    graph and stops them.
    """

    def __init__(
        self,
        graph: Graph,
        losses: Sequence[Tensor],
        config: TrainingConfig,
        outputs: Sequence[Tensor],
        backend: str,
        workers: int,
        resources: WorkerResources,
    ) -> None:
        # Nothing is compiled here, where there may be no GPU.
        super().__init__(graph, losses, config, outputs, "reference")
        self._worker_backend, self._workers, self._resources = backend, workers, resources
        self._group: WorkerGroup | None = None
        self._failure: BaseException | None = None
        self._remote: RemoteState | None = None
        self._log: list[tuple[StepRequest, list[Shard]]] = []
        self._log_bytes, self._log_start_time = 0, 0.0
        self._log_limit = _LOG_FRACTION * ray.cluster_resources().get("object_store_memory", 0)
        self._warned: set[str] = set()
        self._synced_version = self._version()
        self._pack()

    def __enter__(self) -> DistributedStep:
        self._with_group(lambda group: None)
        with self._graph.lock:
            self._graph.fetch_state = self._fetch
        return self

    def __exit__(self, *_: object) -> None:
        with self._graph.step_lock():
            try:
                self._fetch()
            finally:
                self._roll_back()
                self._graph.fetch_state = None
                self._shut_down()

    def run_with_progress(
        self, feeds: Mapping[Any, Any] | None, extra: ExtraProgress
    ) -> StepResult:
        with self._graph.step_lock():
            self._sync_workers()
            shards, size = self._shards(feeds, self._current_plan().computed)
            return self._run_logged(StepRequest.of(self._graph), shards, size, extra)

    def flush(self) -> bool:
        with self._graph.step_lock():
            if not self._has_accumulated():
                return False
            self._sync_workers()
            request = dataclasses.replace(StepRequest.of(self._graph), flushes=True)
            no_rows = [Shard(0, 0, frozenset(), ())] * self._workers
            self._run_logged(request, no_rows, 0, lambda result: {})
        return True

    def _run_logged(
        self, request: StepRequest, shards: list[Shard], size: int, extra: ExtraProgress
    ) -> StepResult:
        """Run a request that changes the workers' state, and log it so that it can be replayed."""
        if not self._log:
            self._log_start = dict(self._graph.training_progress), request
            self._log_bytes, self._log_start_time = 0, time.monotonic()
        try:
            answer = self._with_group(lambda group: group.work(request, shards))
            if not isinstance(answer, Exception):
                self._log.append((request, shards))
                self._log_bytes += size
                result = self._result(answer)
                self._advance(answer[0].next_request, extra(result))
                return result
        except BaseException as error:
            # It is unknown which workers have made the step.
            self._abort(error)
            raise
        return self._result(answer)

    def evaluate(self, feeds: Mapping[Any, Any], outputs: Sequence[Tensor]) -> list[Array]:
        """Compute outputs for a batch on the workers, in inference mode."""
        with self._graph.step_lock():
            self._sync_workers()
            request = StepRequest.of(self._graph, tuple(x.name for x in outputs))
            shards, _ = self._shards(feeds, outputs)
            result = self._result(self._with_group(lambda group: group.work(request, shards)))
        return [result.outputs[x.name] for x in outputs]

    def _shards(self, feeds: Any, outputs: Sequence[Tensor]) -> tuple[list[Shard], int]:
        is_remote = isinstance(feeds, DatasetBatch)
        fed = fed_tensors(self._graph, dict.fromkeys(feeds) if is_remote else feeds)
        key = *fed, None, *outputs
        if key not in self._checkers:
            self._checkers[key] = FeedChecker(self._graph, list(fed), outputs)
        checker = self._checkers[key]
        if is_remote:
            return feeds.shards(checker.inputs), feeds.size
        return shard_batch(checker.arrays(fed), self._workers, ray.put)

    def _result(self, answer: list[WorkerReport] | Exception) -> StepResult:
        if isinstance(answer, Exception):
            if isinstance(answer, SameDiffError):
                reset_user_line(answer)
            raise answer
        for name in sorted(answer[0].unsharded_ops - self._warned):
            self._warned.add(name)
            warn(f"{name!r} may mix the rows of a batch, so each worker computes it for all rows")
        first = answer[0].result
        outputs = {
            name: merge_output([x.result.outputs[name] for x in answer]) for name in first.outputs
        }
        return dataclasses.replace(first, outputs=outputs)

    def _advance(self, next_request: StepRequest, progress: Mapping[str, Any]) -> None:
        graph = self._graph
        with graph.lock:
            is_assigned = self._version() != self._synced_version
            graph.assignments += 1
            if self._remote is None:
                self._remote = RemoteState(self._plan, self._fetch)
                self._remote.install(self._snapshot)
            graph.training_progress.update(next_request.counters, **progress)
            graph.random_state.draws = next_request.draws
            # What another thread assigned during the step is sent before the next one.
            if not is_assigned:
                self._synced_version = self._version()

    def _version(self) -> tuple[int, int]:
        return self._graph.assignments, id(self._graph.updater_state)

    def _sync_workers(self) -> None:
        """Send the workers a listener's changes, and take a snapshot if one is due."""
        is_edited = self._graph.edits != self._edits or self._names != list(self._graph.tensors)
        is_assigned = self._version() != self._synced_version
        is_old = time.monotonic() - self._log_start_time > _SNAPSHOT_SECONDS
        if is_edited or is_assigned or is_old or self._log_bytes > self._log_limit:
            self._fetch()
        if is_edited:
            self._pack()
            self._with_group(lambda group: group.load(self._payload))
        elif is_assigned:
            self._snapshot_graph()
            self._with_group(lambda group: group.restore(self._snapshot))

    def _pack(self) -> None:
        graph, plan = self._graph, self._current_plan()
        losses, outputs = ([x.name for x in each] for each in (plan.losses, plan.outputs))
        self._payload = Payload(Job(graph, losses, outputs, self.config, self._worker_backend))
        self._edits, self._names = graph.edits, list(graph.tensors)
        self._checkers: dict[object, FeedChecker] = {}
        self._packed = {x: x.version for x in graph.tensors.values()}
        self._changing = dict.fromkeys([*plan.weights, *plan.statistics])
        self._snapshot_graph()

    def _snapshot_graph(self) -> None:
        """Snapshot the graph, leaving out the arrays that are unchanged since the payload."""
        with self._graph.lock:
            self._changing |= {x: None for x, old in self._packed.items() if x.version is not old}
            self._snapshot = StateSnapshot.of(self._graph, self._changing)
            self._synced_version = self._version()

    def _fetch(self) -> None:
        # Another thread may ask for a weight, and must wait until the workers are between steps.
        with self._graph.step_lock():
            if (remote := self._remote) is not None:
                fetched = self._with_group(lambda group: group.snapshot(remote.names))
                snapshot = StateSnapshot(self._snapshot.arrays | fetched.arrays, fetched.states)
                with self._graph.lock:
                    remote.fill(snapshot)
                self._snapshot, self._log, self._remote = snapshot, [], None

    def _roll_back(self) -> None:
        """Restore the snapshot, if the graph is ahead of it. A run can be resumed from there."""
        if self._remote is not None:
            graph, (progress, request) = self._graph, self._log_start
            with graph.lock:
                graph.training_progress, graph.assignments = progress, graph.assignments + 1
                self._remote.fill(self._snapshot)
                graph.random_state.draws = request.draws
            self._log, self._remote = [], None

    def _abort(self, error: BaseException) -> None:
        self._failure = error
        self._roll_back()
        self._shut_down()

    def _with_group(self, action: Callable[[WorkerGroup], Answer]) -> Answer:
        """Run `action`. If a worker is lost, replace all: the others may be waiting for it."""
        for _ in range(RETRIES + 1):
            if self._failure is not None:
                raise self._failure
            try:
                return action(self._group or self._new_group())
            except ray.exceptions.RayError as error:
                self._shut_down()
                cause = error
                if isinstance(getattr(error, "cause", None), SameDiffError):
                    raise error.cause from None  # type: ignore[attr-defined]
        failure = ClusterError(
            f"workers were lost {RETRIES + 1} times in a row, last through: {cause}\n"
            "The graph is as it was at the last snapshot, and resume=True goes on from there"
        )
        self._abort(failure)
        raise failure

    def _new_group(self) -> WorkerGroup:
        group = WorkerGroup(self._workers, self._resources)
        try:
            group.load(self._payload)
            group.restore(self._snapshot)
            for request, shards in self._log:
                if isinstance(answer := group.work(request, shards), Exception):
                    raise ClusterError(f"new workers could not repeat a step: {answer}")
        except BaseException:
            group.shut_down()
            raise
        self._group = group
        return group

    def _shut_down(self) -> None:
        group, self._group = self._group, None
        if group is not None:
            group.shut_down()
