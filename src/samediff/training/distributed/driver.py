"""The driver's side of a training step. It keeps what it takes to replace lost workers.

That is a snapshot and the batches since. Steps are deterministic, so new workers that replay them
arrive at the same bits.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import ray

from samediff.core.dtypes import Array
from samediff.core.errors import ClusterError, SameDiffError, raised_again
from samediff.core.origin import warn
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import fed_tensors
from samediff.training.config import TrainingConfig
from samediff.training.distributed.cluster import Allowance
from samediff.training.distributed.datasets import DatasetBatch
from samediff.training.distributed.mirror import Mirror
from samediff.training.distributed.programs import joined
from samediff.training.distributed.replica import Job, Order, Report, Snapshot
from samediff.training.distributed.shards import FeedChecker, Shard, dealt
from samediff.training.distributed.shipping import Parcel
from samediff.training.distributed.team import Team
from samediff.training.step import ProgressNote, StepResult, TrainStep

# How often in a row the workers are replaced before we give up.
RETRIES = 3
# A snapshot is taken this often, or once the batches since fill this share of the object store.
_SNAPSHOT_SECONDS, _LOG_SHARE = 60, 0.25

Answer = TypeVar("Answer")


class TeamStep(TrainStep):
    """The workers live within `with`. On leaving it, the graph has their weights."""

    def __init__(
        self,
        graph: Graph,
        losses: Sequence[Tensor],
        config: TrainingConfig,
        outputs: Sequence[Tensor],
        backend: str,
        workers: int,
        allowance: Allowance,
    ) -> None:
        # Nothing is compiled here, where there may be no GPU.
        super().__init__(graph, losses, config, outputs, "reference")
        self._their_backend, self._workers, self._allowance = backend, workers, allowance
        self._team: Team | None = None
        self._failure: BaseException | None = None
        self._mirror: Mirror | None = None
        self._log: list[tuple[Order, list[Shard]]] = []
        self._log_bytes, self._log_began = 0, 0.0
        self._log_limit = _LOG_SHARE * ray.cluster_resources().get("object_store_memory", 0)
        self._warned: set[str] = set()
        self._seen = self._version()
        self._pack()

    def __enter__(self) -> TeamStep:
        self._with_team(lambda team: None)
        with self._graph.lock:
            self._graph.fetch_state = self._fetch
        return self

    def __exit__(self, *_: object) -> None:
        with self._graph.step_queue():
            try:
                self._fetch()
            finally:
                self._roll_back()
                self._graph.fetch_state = None
                self._dismiss()

    def run_with_progress(self, feeds: Mapping[Any, Any] | None, note: ProgressNote) -> StepResult:
        with self._graph.step_queue():
            self._catch_up()
            shards, size = self._shards(feeds, self._current_plan().computed)
            return self._work(Order.of(self._graph), shards, size, note)

    def flush(self) -> bool:
        with self._graph.step_queue():
            if not self._has_accumulated():
                return False
            self._catch_up()
            order = dataclasses.replace(Order.of(self._graph), flushes=True)
            self._work(order, [Shard(0, 0, frozenset(), ())] * self._workers, 0, lambda result: {})
        return True

    def _work(self, order: Order, shards: list[Shard], size: int, note: ProgressNote) -> StepResult:
        """Have the workers change their state, and log the order so that it can be replayed."""
        if not self._log:
            self._began = dict(self._graph.training_progress), order
            self._log_bytes, self._log_began = 0, time.monotonic()
        try:
            answer = self._with_team(lambda team: team.work(order, shards))
            if not isinstance(answer, Exception):
                self._log.append((order, shards))
                self._log_bytes += size
                result = self._result(answer)
                self._advance(answer[0].following, note(result))
                return result
        except BaseException as error:
            # Nobody knows which workers have made the step.
            self._give_up(error)
            raise
        return self._result(answer)

    def evaluate(self, feeds: Mapping[Any, Any], outputs: Sequence[Tensor]) -> list[Array]:
        """The outputs for a batch, outside training."""
        with self._graph.step_queue():
            self._catch_up()
            order = Order.of(self._graph, tuple(x.name for x in outputs))
            shards, _ = self._shards(feeds, outputs)
            result = self._result(self._with_team(lambda team: team.work(order, shards)))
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
        return dealt(checker.arrays(fed), self._workers, ray.put)

    def _result(self, answer: list[Report] | Exception) -> StepResult:
        if isinstance(answer, Exception):
            if isinstance(answer, SameDiffError):
                raised_again(answer)
            raise answer
        for name in sorted(answer[0].repeated - self._warned):
            self._warned.add(name)
            warn(f"{name!r} may mix the rows of a batch, so each worker computes it for all rows")
        first = answer[0].result
        outputs = {name: joined([x.result.outputs[name] for x in answer]) for name in first.outputs}
        return dataclasses.replace(first, outputs=outputs)

    def _advance(self, following: Order, progress: Mapping[str, Any]) -> None:
        graph, plan = self._graph, self._plan
        with graph.lock:
            is_assigned = self._version() != self._seen
            graph.assignments += 1
            if self._mirror is None:
                self._mirror = Mirror(graph, plan.weights, list(plan.statistics), self._fetch)
                self._mirror.stand_in(self._snapshot)
            graph.training_progress.update(following.counters, **progress)
            graph.random_state.draws = following.draws
            # What another thread assigned during the step is sent before the next one.
            if not is_assigned:
                self._seen = self._version()

    def _version(self) -> tuple[int, int]:
        return self._graph.assignments, id(self._graph.updater_state)

    def _catch_up(self) -> None:
        """Pass on what a listener has done to the graph, and keep the log short."""
        is_edited = self._graph.edits != self._edits or self._names != list(self._graph.tensors)
        is_assigned = self._version() != self._seen
        is_old = time.monotonic() - self._log_began > _SNAPSHOT_SECONDS
        if is_edited or is_assigned or is_old or self._log_bytes > self._log_limit:
            self._fetch()
        if is_edited:
            self._pack()
            self._with_team(lambda team: team.load(self._parcel))
        elif is_assigned:
            self._note_snapshot()
            self._with_team(lambda team: team.restore(self._snapshot))

    def _pack(self) -> None:
        graph, plan = self._graph, self._current_plan()
        losses, outputs = ([x.name for x in each] for each in (plan.losses, plan.outputs))
        self._parcel = Parcel(Job(graph, losses, outputs, self._config, self._their_backend))
        self._edits, self._names = graph.edits, list(graph.tensors)
        self._checkers: dict[object, FeedChecker] = {}
        self._packed = {x: x.version for x in graph.tensors.values()}
        self._changing = dict.fromkeys([*plan.weights, *plan.statistics])
        self._note_snapshot()

    def _note_snapshot(self) -> None:
        """The graph as it is now, less the arrays that are still as in the parcel."""
        with self._graph.lock:
            self._changing |= {x: None for x, old in self._packed.items() if x.version is not old}
            self._snapshot, self._seen = Snapshot.of(self._graph, self._changing), self._version()

    def _fetch(self) -> None:
        # Another thread may ask for a weight, and must wait until the workers are between steps.
        with self._graph.step_queue():
            if (mirror := self._mirror) is not None:
                fetched = self._with_team(lambda team: team.snapshot(mirror.names))
                snapshot = Snapshot(self._snapshot.arrays | fetched.arrays, fetched.states)
                with self._graph.lock:
                    mirror.fill(snapshot)
                self._snapshot, self._log, self._mirror = snapshot, [], None

    def _roll_back(self) -> None:
        """Go back to the snapshot, if the graph is ahead of it. A run can be resumed from there."""
        if self._mirror is not None:
            graph, (progress, order) = self._graph, self._began
            with graph.lock:
                graph.training_progress, graph.assignments = progress, graph.assignments + 1
                self._mirror.fill(self._snapshot)
                graph.random_state.draws = order.draws
            self._log, self._mirror = [], None

    def _give_up(self, error: BaseException) -> None:
        self._failure = error
        self._roll_back()
        self._dismiss()

    def _with_team(self, act: Callable[[Team], Answer]) -> Answer:
        """All workers are replaced if one is lost, since the others may be waiting for it."""
        for _ in range(RETRIES + 1):
            if self._failure is not None:
                raise self._failure
            try:
                return act(self._team or self._new_team())
            except ray.exceptions.RayError as error:
                self._dismiss()
                cause = error
                if isinstance(getattr(error, "cause", None), SameDiffError):
                    raise error.cause from None  # type: ignore[attr-defined]
        failure = ClusterError(
            f"workers were lost {RETRIES + 1} times in a row, last through: {cause}\n"
            "The graph is as it was at the last snapshot, and resume=True goes on from there"
        )
        self._give_up(failure)
        raise failure

    def _new_team(self) -> Team:
        team = Team(self._workers, self._allowance)
        try:
            team.load(self._parcel)
            team.restore(self._snapshot)
            for order, shards in self._log:
                if isinstance(answer := team.work(order, shards), Exception):
                    raise ClusterError(f"new workers could not repeat a step: {answer}")
        except BaseException:
            team.dismiss()
            raise
        self._team = team
        return team

    def _dismiss(self) -> None:
        team, self._team = self._team, None
        if team is not None:
            team.dismiss()
