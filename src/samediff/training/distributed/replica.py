"""A worker's copy of the graph, and the work that it does on it. Nothing here needs Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.graph.random_state import Draws
from samediff.training.config import TrainingConfig
from samediff.training.distributed.exchange import Exchange
from samediff.training.distributed.programs import SharedFunction, SharedStep, Sharing
from samediff.training.distributed.shards import Shard
from samediff.training.step import StepResult


@dataclass(frozen=True)
class Job:
    graph: Graph
    losses: list[str]
    outputs: list[str]
    config: TrainingConfig
    backend: str | None


@dataclass(frozen=True)
class Order:
    """A step, with all that it depends on besides the batch, the weights and the updater state."""

    counters: dict[str, Any]
    draws: Draws
    # To compute these in place of a step.
    outputs: tuple[str, ...] | None = None
    # To update from the accumulated gradients in place of a step, ignoring the batch.
    flushes: bool = False

    @classmethod
    def of(cls, graph: Graph, outputs: tuple[str, ...] | None = None) -> Order:
        counters = {key: x for key, x in graph.training_progress.items() if np.isscalar(x)}
        return cls(counters, graph.random_state.draws, outputs)


@dataclass(frozen=True)
class Report:
    # Its outputs are this worker's parts.
    result: StepResult
    following: Order
    repeated: set[str]


@dataclass(frozen=True)
class Snapshot:
    """Stored arrays and updater state, by name."""

    arrays: dict[str, Array]
    states: dict[str, dict[str, Array]]

    @classmethod
    def of(cls, graph: Graph, tensors: Iterable[Tensor]) -> Snapshot:
        return cls(
            {x.name: x.array for x in tensors if x.array is not None},
            {x.name: dict(state) for x, state in graph.updater_state.items()},
        )

    def copied(self) -> Snapshot:
        """One that does not keep Ray's object store, or need it."""
        return Snapshot(_copied(self.arrays), {k: _copied(x) for k, x in self.states.items()})


def _copied(arrays: Mapping[str, Array]) -> dict[str, Array]:
    copies = {name: np.array(array) for name, array in arrays.items()}
    for array in copies.values():
        array.flags.writeable = False
    return copies


class Replica:
    def __init__(self, job: Job, exchange: Exchange) -> None:
        self._job, self._graph, self._exchange = job, job.graph, exchange
        self._programs: dict[object, tuple[Sharing, SharedStep | SharedFunction]] = {}

    def restore(self, snapshot: Snapshot) -> None:
        graph, snapshot = self._graph, snapshot.copied()
        for name, array in snapshot.arrays.items():
            graph.assign(graph.find(name), array)
        graph.updater_state = {graph.find(name): x for name, x in snapshot.states.items()}

    def snapshot(self, names: Iterable[str]) -> Snapshot:
        return Snapshot.of(self._graph, map(self._graph.find, names))

    def work(self, ticket: int, order: Order, shard: Shard, feeds: dict[str, Array]) -> Report:
        graph = self._graph
        graph.training_progress = dict(order.counters)
        graph.random_state.draws = order.draws
        sharing, program = self._program(order.outputs, shard.cut)
        feeds = feeds | sharing.feeds(shard.batch, shard.start)
        self._exchange.begin(ticket)
        if isinstance(program, SharedStep) and order.flushes:
            program.flush()
            result = StepResult(0, {}, {}, {}, 0)
        elif isinstance(program, SharedStep):
            result = program.run(feeds)
        else:
            parts = program(*(feeds[x.name] for x in program.inputs))
            result = StepResult(0, {}, {}, dict(zip(order.outputs or (), parts, strict=True)), 0)
        outputs = {name: np.asarray(x) for name, x in result.outputs.items()}
        return Report(
            dataclasses.replace(result, outputs=outputs), Order.of(graph), sharing.repeated
        )

    def _program(
        self, outputs: tuple[str, ...] | None, cut: frozenset[str]
    ) -> tuple[Sharing, SharedStep | SharedFunction]:
        if (outputs, cut) not in self._programs:
            job, graph = self._job, self._graph
            sharing = Sharing(graph, [graph.find(name) for name in sorted(cut)], self._exchange)
            wanted = list(map(graph.find, job.outputs if outputs is None else outputs))
            program: SharedStep | SharedFunction
            if outputs is None:
                losses = list(map(graph.find, job.losses))
                program = SharedStep(graph, losses, job.config, wanted, job.backend, sharing)
            else:
                program = SharedFunction(graph, wanted, job.backend, sharing)
            self._programs[outputs, cut] = sharing, program
        return self._programs[outputs, cut]
