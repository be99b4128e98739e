"""Checks the arguments of `fit`, and sets up its loop."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from samediff import backends
from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError
from samediff.graph.graph import Graph, Tensor
from samediff.graph.random_state import RandomSnapshot
from samediff.graph_api.variable import Variable, fed_tensors, tensor_of
from samediff.runtime.function import Function, evaluate
from samediff.training.batches import Batch, Data, batched, checked_count, is_dataset
from samediff.training.config import TrainingConfig
from samediff.training.distributed.cluster import start_ray, worker_resources
from samediff.training.history import History
from samediff.training.listener import CHECKPOINTS, Listener, RunFiles
from samediff.training.loop import Loop, Validation
from samediff.training.metrics import Metric
from samediff.training.position import Order, Position, continued, empty_sums
from samediff.training.scores import ProgressBar
from samediff.training.step import TrainStep

Item = TypeVar("Item")

_UNUSED_SIZE = "batch_size applies to a dict of arrays or a Dataset, but data is already batches"


def fit(
    graph: Graph,
    data: Data,
    losses: Sequence[Tensor],
    config: TrainingConfig,
    files: RunFiles,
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
    workers: int | None,
    address: str | None,
    cpus_per_worker: int | None,
) -> History:
    """See `SameDiff.fit`."""
    stored: Position | None = graph.training_progress.get("fit") if resume else None
    if epochs is None:
        epochs = stored["epochs"] if stored else 1
    epochs = checked_count(epochs, "epochs", least=0)
    remaining = epochs - (len(stored["finished"]) if stored else 0)
    batch_size = None if batch_size is None else checked_count(batch_size, "batch_size")
    seed = None if seed is None else checked_count(seed, "seed", least=0)
    workers = None if workers is None else checked_count(workers, "workers")
    if workers is None and not (address is None and cpus_per_worker is None):
        raise ArgumentError("address and cpus_per_worker apply to workers; pass workers= too")

    new = Order(examples=None, batch_size=None, shuffle=True, seed=graph.random_state.draws.seed)
    order = _order(data, stored["order"] if stored else new, batch_size, shuffle, seed)
    sources = [data, validation_data]
    takes_size = any(isinstance(x, Mapping) or is_dataset(x) for x in sources)
    size_unused = bool(batch_size) and not takes_size
    # A function may still return a Dataset, which is checked when it is called.
    if size_unused and not (callable(data) and "ray.data" in sys.modules):
        raise ArgumentError(_UNUSED_SIZE)
    size, shuffling_seed = order["batch_size"], order["seed"] if order["shuffle"] else None
    prepare = functools.partial(_prepared, graph, size, workers or 1, size_unused)
    batches = batched(graph, data, size, shuffling_seed, remaining, "data", prepare)
    order["examples"] = batches.examples
    position = Position(epochs=epochs, order=order, finished=[], current=empty_sums())
    if stored:
        position = continued(stored, epochs, order)

    callbacks = _as_list(listeners, Listener, "listeners")
    if verbose or (verbose is None and sys.stderr is not None and sys.stderr.isatty()):
        callbacks.insert(0, ProgressBar())
    subscriptions = [(listener, _requested_tensors(listener, graph)) for listener in callbacks]
    scored = _as_list(metrics, Metric, "metrics")
    wanted = [x for metric in scored for x in metric.tensors(graph)]
    wanted = list(dict.fromkeys(wanted + [x for _, tensors in subscriptions for x in tensors]))

    held_out, frequency = None, checked_count(validation_frequency, "validation_frequency")
    outputs = list(dict.fromkeys([*losses, *wanted]))
    if validation_data is not None:
        passes = epochs // frequency - (epochs - remaining) // frequency
        held_out = batched(graph, validation_data, size, None, passes, "validation_data", prepare)
        if isinstance(validation_data, Mapping):
            # Reports a missing feed now, rather than after an epoch. It compiles nothing.
            Function(graph, list(fed_tensors(graph, validation_data)), outputs, "reference")

    def compute(batch: Batch, outputs: Sequence[Tensor]) -> Sequence[Array]:
        return evaluate(graph, fed_tensors(graph, batch), outputs, backend)

    with ExitStack() as stack:
        loop: Loop | None = None
        undo = _rollback(graph)
        stack.callback(lambda: None if loop and loop.has_advanced else undo())
        if workers is None:
            step = TrainStep(graph, losses, config, wanted, backend)
        else:
            start_ray(address)
            from samediff.training.distributed.driver import DistributedStep

            chosen = backends.resolve(graph.backend if backend is None else backend)
            reads = any(is_dataset(x) or callable(x) for x in sources) and "ray.data" in sys.modules
            each = worker_resources(workers, cpus_per_worker, chosen, reads=reads)
            remote = DistributedStep(graph, losses, config, wanted, chosen, workers, each)
            step, compute = stack.enter_context(remote), remote.evaluate  # type: ignore[assignment]
        if seed is not None and not stored:
            # Start from the iteration, so that a second call with this seed draws new numbers.
            calls = graph.training_progress.get("iteration", 0)
            graph.random_state.draws = RandomSnapshot.starting_at(seed)._replace(calls=calls)
        validation = None if held_out is None else Validation(held_out, frequency, outputs, compute)
        loop = Loop(graph, step, batches, position, validation, scored, subscriptions)
        return loop.fit(files, bool(stored))


def _rollback(graph: Graph) -> Callable[[], None]:
    """A function that undoes what a run stores on the graph before its first step."""
    with graph.lock:
        losses, config, kept = graph.losses, graph.training_config, graph.kept_weights
        progress, draws = dict(graph.training_progress), graph.random_state.draws

    def undo() -> None:
        with graph.lock:
            graph.losses, graph.training_config, graph.kept_weights = losses, config, kept
            # Restore only the run's own entries: another thread may have advanced the counters.
            for key in ("fit", CHECKPOINTS):
                if key in progress:
                    graph.training_progress[key] = progress[key]
                else:
                    graph.training_progress.pop(key, None)
            graph.random_state.draws = draws

    return undo


def _order(
    data: Data, defaults: Order, batch_size: int | None, shuffle: bool | None, seed: int | None
) -> Order:
    arrays = isinstance(data, Mapping)
    if shuffle and not arrays:
        hint = "; pass `lambda epoch: dataset.random_shuffle(seed=epoch)`" * is_dataset(data)
        raise ArgumentError(
            f"shuffle applies to a dict of arrays, but data is already batches{hint}"
        )
    return Order(
        examples=None,
        batch_size=batch_size or defaults["batch_size"],
        shuffle=arrays and bool(defaults["shuffle"] if shuffle is None else shuffle),
        seed=defaults["seed"] if seed is None else seed,
    )


def _prepared(graph: Graph, size: int | None, workers: int, size_unused: bool, source: Any) -> Any:
    if not is_dataset(source):
        if size_unused:
            raise ArgumentError(_UNUSED_SIZE)
        return source
    if size is None:
        raise ArgumentError("a Ray Dataset needs a batch_size")
    start_ray()
    from samediff.training.distributed.datasets import batches_of

    return batches_of(source, graph.feedable(), size, workers)


def _as_list(given: Any, kind: type[Item], what: str) -> list[Item]:
    items = list(given) if isinstance(given, Iterable) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise ArgumentError(f"{what} must be {kind.__name__} objects, got {item!r}")
    return items


def _requested_tensors(listener: Listener, graph: Graph) -> list[Tensor]:
    named = listener.variables
    return [tensor_of(graph, x) for x in ([named] if isinstance(named, Variable | str) else named)]
