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
from samediff.training.metrics import Metric, MetricAccumulator
from samediff.training.position import Position, empty_sums, epoch_of, means, record_of, with_batch
from samediff.training.step import StepResult, TrainStep


@dataclass(frozen=True)
class Validation:
    data: Batches
    frequency: int
    # The losses, and then the tensors that metrics and listeners read.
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
    # Each listener, with the tensors of its `variables`.
    listeners: Sequence[tuple[Listener, Sequence[Tensor]]]
    # Whether the loop has made a step or finished an epoch, after which nothing is rolled back.
    has_advanced: bool = False

    def fit(self, files: RunFiles, resumed: bool) -> History:
        finished = list(map(epoch_of, self.position["finished"]))
        history = History(self.step.trained_parameters, self.step.frozen_parameters, finished)
        run = self._run = Run(self.graph, history, files)
        first = run.epoch - len(finished)
        run.epochs = range(first, first + self.position["epochs"])
        run.batch, run.batches = self.position["current"]["batches"], self.data.count
        run.resumed, run.validates = resumed, self.validation is not None
        self._callbacks = [listener for listener, _ in self.listeners]
        self._update_callbacks = [x for x in self._callbacks if _overrides_on_update(x)]
        with self.graph.lock:
            self.graph.training_progress["fit"] = self.position
            if not resumed:
                self.graph.training_progress.pop(CHECKPOINTS, None)
                self.graph.kept_weights = {}
        with ExitStack() as stack:
            self._interrupts = stack.enter_context(Interrupts())
            try:
                for listener in self._callbacks:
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
        # An epoch resumed in the middle gets no metrics: they would cover only some of its batches.
        accumulator = MetricAccumulator(self.graph, () if sums["batches"] else self.metrics)
        started = time.perf_counter() - sums["seconds"]
        for listener in self._callbacks:
            listener.on_epoch_start(run)
        if run.history.stopped_early:
            return
        for batch in self.data.epoch(run.epoch, skip=run.batch):
            self._iteration(batch, accumulator, started)
            if run.history.stopped_early and run.batch != run.batches:
                return
        before = self._weights_now()
        with self._interrupts.postponed():
            is_updated = self.step.flush()
            self.has_advanced |= is_updated
        if is_updated:
            self._report_update(before)
        sums = self.position["current"]
        epoch = Epoch(run.epoch, accumulator.scores(means(sums)), sums["seconds"])
        epoch.evaluations = accumulator.evaluations
        if self.validation and (len(run.history.epochs) + 1) % self.validation.frequency == 0:
            self._validate(self.validation, epoch)
        finished = [*self.position["finished"], record_of(epoch)]
        with self._interrupts.postponed(), self.graph.lock:
            self.position = {**self.position, "finished": finished, "current": empty_sums()}
            self.graph.training_progress.update(epoch=epoch.number + 1, fit=self.position)
            run.batch, self.has_advanced = 0, True
            run.history.epochs.append(epoch)
        if epoch.validation_loss is not None:
            for listener in self._callbacks:
                listener.on_validation_end(run, epoch)
        for listener in self._callbacks:
            listener.on_epoch_end(run, epoch)

    def _iteration(self, batch: Batch, accumulator: MetricAccumulator, started: float) -> None:
        run = self._run
        for listener in self._callbacks:
            listener.on_iteration_start(run, batch)
        rows, before = rows_in(batch), self._weights_now()

        def advance(result: StepResult) -> dict[str, Position]:
            scores = _loss_scores(result.losses) | result.scores
            seconds = time.perf_counter() - started
            sums = with_batch(self.position["current"], rows, scores, seconds)
            self.position, self.has_advanced = {**self.position, "current": sums}, True
            return {"fit": self.position}

        with self._interrupts.postponed():
            result = self.step.run_with_progress(batch, advance)
            run.batch = self.position["current"]["batches"]
        accumulator.add(result.outputs)
        self._report_update(before)
        for listener, wanted in self.listeners:
            listener.on_iteration_end(run, result.loss, _picked(result.outputs, wanted))

    def _weights_now(self) -> list[tuple[Variable, Array]]:
        return [(x, x.value) for x in self._run.weights] if self._update_callbacks else []

    def _report_update(self, before: list[tuple[Variable, Array]]) -> None:
        changes = {x.name: np.subtract(x.value, y, dtype=working_type(y.dtype)) for x, y in before}
        for listener in self._update_callbacks:
            listener.on_update(self._run, changes)

    def _validate(self, validation: Validation, epoch: Epoch) -> None:
        graph, started = self.graph, time.perf_counter()
        sums, loss_names = empty_sums(), self.step.losses
        accumulator = MetricAccumulator(graph, self.metrics)
        for batch in validation.data.epoch(epoch.number):
            # Validation must not advance the random state of training.
            calls = graph.random_state.draws.calls
            try:
                results = validation.compute(batch, validation.outputs)
            finally:
                graph.random_state.rewind(calls)
            values = {x.name: y for x, y in zip(validation.outputs, results, strict=True)}
            scores = _loss_scores({x: float(values[x].sum(dtype=np.float64)) for x in loss_names})
            sums = with_batch(sums, rows_in(batch), scores)
            accumulator.add(values)
            for listener, wanted in self.listeners:
                listener.on_validation_batch(self._run, scores["loss"], _picked(values, wanted))
        scores = accumulator.scores(means(sums))
        epoch.scores |= {f"validation_{name}": x for name, x in scores.items()}
        epoch.validation_evaluations = accumulator.evaluations
        epoch.validation_seconds = time.perf_counter() - started


def _loss_scores(losses: Mapping[str, float]) -> dict[str, float]:
    parts = {f"loss/{name}": x for name, x in losses.items()} if len(losses) > 1 else {}
    return {"loss": sum(losses.values()), **parts}


def _picked(values: Mapping[str, Array], wanted: Sequence[Tensor]) -> dict[str, Array]:
    return {x.name: values[x.name] for x in wanted}


def _overrides_on_update(listener: Listener) -> bool:
    return getattr(listener.on_update, "__func__", None) is not Listener.on_update
