"""A worker's copy of the graph, and the requests that it runs. Nothing here needs Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.graph.random_state import RandomSnapshot
from samediff.training.distributed.collectives import Communicator
from samediff.training.distributed.programs import BatchSharding, Job, ShardedFunction, ShardedStep
from samediff.training.distributed.shards import Shard
from samediff.training.step import StepResult


@dataclass(frozen=True)
class StepRequest:
    """A request for a step, with all that it needs besides the batch, weights and updater state."""

    counters: dict[str, Any]
    draws: RandomSnapshot
    # If given, these outputs are computed instead of a step.
    outputs: tuple[str, ...] | None = None
    # If set, the accumulated gradients are applied instead, and the batch is ignored.
    flushes: bool = False

    @classmethod
    def of(cls, graph: Graph, outputs: tuple[str, ...] | None = None) -> StepRequest:
        counters = {key: x for key, x in graph.training_progress.items() if np.isscalar(x)}
        return cls(counters, graph.random_state.draws, outputs)


@dataclass(frozen=True)
class WorkerReport:
    # The result's outputs are this worker's parts: see `merge_output`.
    result: StepResult
    next_request: StepRequest
    # The ops that could not be sharded, which every worker computes for the whole batch.
    unsharded_ops: set[str]


@dataclass(frozen=True)
class StateSnapshot:
    """Stored arrays and updater state, by name."""

    arrays: dict[str, Array]
    states: dict[str, dict[str, Array]]

    @classmethod
    def of(cls, graph: Graph, tensors: Iterable[Tensor]) -> StateSnapshot:
        return cls(
            {x.name: x.array for x in tensors if x.array is not None},
            {x.name: dict(state) for x, state in graph.updater_state.items()},
        )

    def copied(self) -> StateSnapshot:
        """A copy in this process's own memory, which does not depend on Ray's object store."""
        return StateSnapshot(_copied(self.arrays), {k: _copied(x) for k, x in self.states.items()})


def _copied(arrays: Mapping[str, Array]) -> dict[str, Array]:
    copies = {name: np.array(array) for name, array in arrays.items()}
    for array in copies.values():
        array.flags.writeable = False
    return copies


class Replica:
    def __init__(self, job: Job, exchange: Communicator) -> None:
        self._job, self._graph, self._exchange = job, job.graph, exchange
        self._programs: dict[object, tuple[BatchSharding, ShardedStep | ShardedFunction]] = {}

    def restore(self, snapshot: StateSnapshot) -> None:
        graph, snapshot = self._graph, snapshot.copied()
        for name, array in snapshot.arrays.items():
            graph.assign(graph.find(name), array)
        graph.updater_state = {graph.find(name): x for name, x in snapshot.states.items()}

    def snapshot(self, names: Iterable[str]) -> StateSnapshot:
        return StateSnapshot.of(self._graph, map(self._graph.find, names))

    def work(
        self, call_id: int, request: StepRequest, shard: Shard, feeds: dict[str, Array]
    ) -> WorkerReport:
        graph = self._graph
        graph.training_progress = dict(request.counters)
        graph.random_state.draws = request.draws
        sharding, program = self._program(request.outputs, shard.sharded, tuple(feeds))
        feeds = feeds | sharding.feeds(shard.batch, shard.start)
        self._exchange.begin(call_id)
        if isinstance(program, ShardedStep) and request.flushes:
            program.flush()
            result = StepResult(0, {}, {}, {}, 0)
        elif isinstance(program, ShardedStep):
            result = program.run(feeds)
        else:
            parts = program(*(feeds[x.name] for x in program.inputs))
            result = StepResult(0, {}, {}, dict(zip(request.outputs or (), parts, strict=True)), 0)
        outputs = {name: np.asarray(x) for name, x in result.outputs.items()}
        result = dataclasses.replace(result, outputs=outputs)
        return WorkerReport(result, StepRequest.of(graph), sharding.unsharded_ops)

    def _program(
        self, outputs: tuple[str, ...] | None, sharded: frozenset[str], fed: tuple[str, ...]
    ) -> tuple[BatchSharding, ShardedStep | ShardedFunction]:
        # A step itself tells apart the optional inputs that it is fed.
        key = outputs, sharded, outputs and fed
        if key not in self._programs:
            job, tensors = self._job, list(map(self._graph.find, sorted(sharded)))
            sharding = BatchSharding(job.graph, tensors, self._exchange)
            program: ShardedStep | ShardedFunction
            if outputs is None:
                program = ShardedStep(job, sharding)
            else:
                program = ShardedFunction(job, fed, outputs, sharding)
            self._programs[key] = sharding, program
        return self._programs[key]
