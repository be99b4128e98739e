"""The loop over epochs and batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from samediff.core.dtypes import Array, working_type
from samediff.core.graph import Graph, Tensor
from samediff.training.batches import Batch, Batches, rows_in
from samediff.training.history import Epoch, History
from samediff.training.interrupts import Interrupts
from samediff.training.listener import Listener, Run, Save
from samediff.training.metrics import Metric, Tally
from samediff.training.position import Position, add_batch, epoch_of, means, no_sums, record_of
from samediff.training.step import TrainStep


@dataclass(frozen=True)
class Validation:
    data: Batches
    frequency: int
    # The losses, and then what evaluations and listeners want.
    outputs: Sequence[Tensor]
    compute: Callable[[Batch, Sequence[Tensor]], Sequence[Array]]


@dataclass
class Loop:
    graph: Graph
    step: TrainStep
    data: Batches
    position: Position
    validation: Validation | None
    metrics: Sequence[Metric]
    # Each with the tensors whose values it wants.
    listeners: Sequence[tuple[Listener, Sequence[Tensor]]]

    def fit(self, save: Save, resumed: bool) -> History:
        finished = list(map(epoch_of, self.position["finished"]))
        history = History(self.step.trained_parameters, self.step.frozen_parameters, finished)
        run = self._run = Run(self.graph, history, save)
        first = run.epoch - len(finished)
        run.epochs = range(first, first + self.position["epochs"])
        run.batch, run.batches = self.position["current"]["batches"], self.data.count
        run.resumed, run.validates = resumed, self.validation is not None
        self._hearers = [listener for listener, _ in self.listeners]
        self._wants_changes = [x for x in self._hearers if _overrides_on_update(x)]
        self.graph.training_progress["fit"] = self.position
        with ExitStack() as stack:
            self._interrupts = stack.enter_context(Interrupts())
            try:
                for listener in self._hearers:
                    listener.on_fit_start(run)
                    stack.callback(listener.on_fit_end, run)
                while run.epoch < run.epochs.stop and not history.stopped_early:
                    self._epoch()
            except BaseException as error:
                run.error = error
                raise
        return history

    def _epoch(self) -> None:
        run, sums = self._run, self.position["current"]
        # The batches from before a resumption are not seen again, and a part would mislead.
        tally = Tally(self.graph, () if sums["batches"] else self.metrics)
        began = time.perf_counter() - sums["seconds"]
        for listener in self._hearers:
            listener.on_epoch_start(run)
        if run.history.stopped_early:
            return
        for batch in self.data.epoch(run.epoch, skip=run.batch):
            self._iteration(batch, tally, began)
            if run.history.stopped_early and run.batch != run.batches:
                return
        epoch = Epoch(run.epoch, tally.scores(means(sums)), sums["seconds"])
        epoch.evaluations = tally.evaluations
        if self.validation and (len(run.history.epochs) + 1) % self.validation.frequency == 0:
            self._validate(self.validation, epoch)
        with self._interrupts.postponed():
            self.graph.training_progress["epoch"] = epoch.number + 1
            self.position["finished"].append(record_of(epoch))
            self.position["current"], run.batch = no_sums(), 0
            run.history.epochs.append(epoch)
        if epoch.validation_loss is not None:
            for listener in self._hearers:
                listener.on_validation_end(run, epoch)
        for listener in self._hearers:
            listener.on_epoch_end(run, epoch)

    def _iteration(self, batch: Batch, tally: Tally, began: float) -> None:
        run, sums = self._run, self.position["current"]
        for listener in self._hearers:
            listener.on_iteration_start(run, batch)
        rows = rows_in(batch)
        before = [(x, x.value) for x in run.weights] if self._wants_changes else []
        with self._interrupts.postponed():
            result = self.step.run(batch)
            add_batch(sums, rows, _loss_scores(result.losses) | result.scores)
            run.batch, sums["seconds"] = sums["batches"], time.perf_counter() - began
        tally.add(result.outputs)
        changes = {x.name: np.subtract(x.value, y, dtype=working_type(y.dtype)) for x, y in before}
        for listener in self._wants_changes:
            listener.on_update(run, changes)
        for listener, wanted in self.listeners:
            listener.on_iteration_end(run, result.loss, _picked(result.outputs, wanted))

    def _validate(self, validation: Validation, epoch: Epoch) -> None:
        graph, began = self.graph, time.perf_counter()
        sums, tally, loss_names = no_sums(), Tally(graph, self.metrics), self.step.losses
        for batch in validation.data.epoch(epoch.number):
            # Validating must not change what training draws next.
            calls = graph.random_state.calls
            try:
                results = validation.compute(batch, validation.outputs)
            finally:
                graph.random_state.calls = calls
            values = {x.name: y for x, y in zip(validation.outputs, results, strict=True)}
            scores = _loss_scores({x: float(values[x].sum(dtype=np.float64)) for x in loss_names})
            add_batch(sums, rows_in(batch), scores)
            tally.add(values)
            for listener, wanted in self.listeners:
                listener.on_validation_batch(self._run, scores["loss"], _picked(values, wanted))
        epoch.scores |= {f"validation_{name}": x for name, x in tally.scores(means(sums)).items()}
        epoch.validation_evaluations = tally.evaluations
        epoch.validation_seconds = time.perf_counter() - began


def _loss_scores(losses: Mapping[str, float]) -> dict[str, float]:
    parts = {f"loss/{name}": x for name, x in losses.items()} if len(losses) > 1 else {}
    return {"loss": sum(losses.values()), **parts}


def _picked(values: Mapping[str, Array], wanted: Sequence[Tensor]) -> dict[str, Array]:
    return {x.name: values[x.name] for x in wanted}


def _overrides_on_update(listener: Listener) -> bool:
    return getattr(listener.on_update, "__func__", None) is not Listener.on_update
