"""Checks the arguments of `fit`, and sets up its loop."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from samediff.core.errors import ArgumentError
from samediff.core.graph import Graph, Tensor
from samediff.ops.variable import Variable, fed_tensors, tensor_of
from samediff.runtime.function import Function
from samediff.training.batches import ArrayBatches, Batches, Data, GivenBatches, checked_count
from samediff.training.config import TrainingConfig
from samediff.training.history import History
from samediff.training.listener import Listener, Save
from samediff.training.loop import Loop, Validation
from samediff.training.metrics import Metric
from samediff.training.position import Order, Position, continued, no_sums
from samediff.training.scores import ProgressBar
from samediff.training.step import TrainStep

Item = TypeVar("Item")


def fit(
    graph: Graph,
    data: Data,
    losses: Sequence[Tensor],
    config: TrainingConfig,
    save: Save,
    *,
    epochs: int | None,
    batch_size: int | None,
    shuffle: bool | None,
    seed: int | None,
    resume: bool,
    validation_data: Data | None,
    validation_frequency: int,
    metrics: Metric | Iterable[Metric],
    listeners: Listener | Iterable[Listener],
    verbose: bool | None,
    backend: str | None,
) -> History:
    """See `SameDiff.fit`."""
    stored: Position | None = graph.training_progress.get("fit") if resume else None
    if epochs is None:
        epochs = stored["epochs"] if stored else 1
    epochs = checked_count(epochs, "epochs", least=0)
    remaining = epochs - (len(stored["finished"]) if stored else 0)
    batch_size = None if batch_size is None else checked_count(batch_size, "batch_size")
    seed = None if seed is None else checked_count(seed, "seed", least=0)

    order = _order(graph, data, stored, batch_size, shuffle, seed)
    batches = _batches(data, order, remaining, "data")
    order["examples"] = batches.examples
    if batch_size and not (isinstance(data, Mapping) or isinstance(validation_data, Mapping)):
        raise ArgumentError("batch_size applies to a dict of arrays, but data is already batches")
    position = Position(epochs=epochs, order=order, finished=[], current=no_sums())
    if stored:
        position = continued(stored, epochs, order)

    hearers = _listed(listeners, Listener, "listeners")
    if verbose or (verbose is None and sys.stderr is not None and sys.stderr.isatty()):
        hearers.insert(0, ProgressBar())
    wishes = [(listener, _wanted_by(listener, graph)) for listener in hearers]
    scored = _listed(metrics, Metric, "metrics")
    wanted = [x for metric in scored for x in metric.tensors(graph)]
    wanted = list(dict.fromkeys(wanted + [x for _, tensors in wishes for x in tensors]))

    validation, frequency = None, checked_count(validation_frequency, "validation_frequency")
    if validation_data is not None:
        passes = epochs // frequency - (epochs - remaining) // frequency
        held_out = _batches(validation_data, {**order, "shuffle": False}, passes, "validation_data")
        outputs = list(dict.fromkeys([*losses, *wanted]))
        validation = Validation(held_out, frequency, outputs, backend)
        if isinstance(validation_data, Mapping):
            # Reports a missing feed now, rather than after an epoch. It compiles nothing.
            Function(graph, list(fed_tensors(graph, validation_data)), outputs, backend)

    step = TrainStep(graph, losses, config, wanted, backend)
    if seed is not None and not stored:
        graph.random_state.reseed(seed)
        # So that a second call with the same seed does not repeat the first one's draws.
        graph.random_state.calls = graph.training_progress.get("iteration", 0)
    return Loop(graph, step, batches, position, validation, scored, wishes).fit(save, bool(stored))


def _order(
    graph: Graph,
    data: Data,
    stored: Position | None,
    batch_size: int | None,
    shuffle: bool | None,
    seed: int | None,
) -> Order:
    arrays = isinstance(data, Mapping)
    if shuffle and not arrays:
        raise ArgumentError("shuffle applies to a dict of arrays, but data is already batches")
    usual = Order(examples=None, batch_size=None, shuffle=True, seed=graph.random_state.seed)
    usual = stored["order"] if stored else usual
    return Order(
        examples=None,
        batch_size=batch_size or usual["batch_size"],
        shuffle=arrays and bool(usual["shuffle"] if shuffle is None else shuffle),
        seed=usual["seed"] if seed is None else seed,
    )


def _batches(data: Data, order: Order, passes: int, what: str) -> Batches:
    if not isinstance(data, Mapping):
        return GivenBatches(data, passes, what)
    return ArrayBatches(
        data, order["batch_size"], order["seed"] if order["shuffle"] else None, what
    )


def _listed(given: Any, kind: type[Item], what: str) -> list[Item]:
    items = list(given) if isinstance(given, Iterable) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise ArgumentError(f"{what} must be {kind.__name__} objects, got {item!r}")
    return items


def _wanted_by(listener: Listener, graph: Graph) -> list[Tensor]:
    named = listener.variables
    return [tensor_of(graph, x) for x in ([named] if isinstance(named, Variable | str) else named)]
