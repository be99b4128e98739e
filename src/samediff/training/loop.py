"""The loop over epochs and batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from samediff.core.dtypes import Array, working_type
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable
from samediff.training.batches import Batch, Batches, rows_in
from samediff.training.history import Epoch, History
from samediff.training.interrupts import Interrupts
from samediff.training.listener import CHECKPOINTS, Listener, Run, RunFiles
from samediff.training.metrics import Metric, Tally
from samediff.training.position import Position, epoch_of, means, no_sums, record_of, with_batch
from samediff.training.step import StepResult, TrainStep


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
    # Whether it has made a step, or finished an epoch.
    has_advanced: bool = False

    def fit(self, files: RunFiles, resumed: bool) -> History:
        finished = list(map(epoch_of, self.position["finished"]))
        history = History(self.step.trained_parameters, self.step.frozen_parameters, finished)
        run = self._run = Run(self.graph, history, files)
        first = run.epoch - len(finished)
        run.epochs = range(first, first + self.position["epochs"])
        run.batch, run.batches = self.position["current"]["batches"], self.data.count
        run.resumed, run.validates = resumed, self.validation is not None
        self._hearers = [listener for listener, _ in self.listeners]
        self._wants_changes = [x for x in self._hearers if _overrides_on_update(x)]
        with self.graph.lock:
            self.graph.training_progress["fit"] = self.position
            if not resumed:
                self.graph.training_progress.pop(CHECKPOINTS, None)
                self.graph.kept_weights = {}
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
        before = self._weights_now()
        with self._interrupts.postponed():
            is_updated = self.step.flush()
            self.has_advanced |= is_updated
        if is_updated:
            self._report_update(before)
        sums = self.position["current"]
        epoch = Epoch(run.epoch, tally.scores(means(sums)), sums["seconds"])
        epoch.evaluations = tally.evaluations
        if self.validation and (len(run.history.epochs) + 1) % self.validation.frequency == 0:
            self._validate(self.validation, epoch)
        finished = [*self.position["finished"], record_of(epoch)]
        with self._interrupts.postponed(), self.graph.lock:
            self.position = {**self.position, "finished": finished, "current": no_sums()}
            self.graph.training_progress.update(epoch=epoch.number + 1, fit=self.position)
            run.batch, self.has_advanced = 0, True
            run.history.epochs.append(epoch)
        if epoch.validation_loss is not None:
            for listener in self._hearers:
                listener.on_validation_end(run, epoch)
        for listener in self._hearers:
            listener.on_epoch_end(run, epoch)

    def _iteration(self, batch: Batch, tally: Tally, began: float) -> None:
        run = self._run
        for listener in self._hearers:
            listener.on_iteration_start(run, batch)
        rows, before = rows_in(batch), self._weights_now()

        def advance(result: StepResult) -> dict[str, Position]:
            scores, seconds = (
                _loss_scores(result.losses) | result.scores,
                time.perf_counter() - began,
            )
            sums = with_batch(self.position["current"], rows, scores, seconds)
            self.position, self.has_advanced = {**self.position, "current": sums}, True
            return {"fit": self.position}

        with self._interrupts.postponed():
            result = self.step.run_with_progress(batch, advance)
            run.batch = self.position["current"]["batches"]
        tally.add(result.outputs)
        self._report_update(before)
        for listener, wanted in self.listeners:
            listener.on_iteration_end(run, result.loss, _picked(result.outputs, wanted))

    def _weights_now(self) -> list[tuple[Variable, Array]]:
        return [(x, x.value) for x in self._run.weights] if self._wants_changes else []

    def _report_update(self, before: list[tuple[Variable, Array]]) -> None:
        changes = {x.name: np.subtract(x.value, y, dtype=working_type(y.dtype)) for x, y in before}
        for listener in self._wants_changes:
            listener.on_update(self._run, changes)

    def _validate(self, validation: Validation, epoch: Epoch) -> None:
        graph, began = self.graph, time.perf_counter()
        sums, tally, loss_names = no_sums(), Tally(graph, self.metrics), self.step.losses
        for batch in validation.data.epoch(epoch.number):
            # Validating must not change what training draws next.
            calls = graph.random_state.draws.calls
            try:
                results = validation.compute(batch, validation.outputs)
            finally:
                graph.random_state.rewind(calls)
            values = {x.name: y for x, y in zip(validation.outputs, results, strict=True)}
            scores = _loss_scores({x: float(values[x].sum(dtype=np.float64)) for x in loss_names})
            sums = with_batch(sums, rows_in(batch), scores)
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
