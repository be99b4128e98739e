"""One training step: runs the step's program, and commits its results to the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from samediff.core.dtypes import Array
from samediff.core.errors import FeedError, GraphError, NonFiniteError
from samediff.graph.graph import Graph, Tensor
from samediff.graph.lazy_arrays import LazyArrayDict
from samediff.graph_api.variable import fed_tensors
from samediff.training.config import TrainingConfig
from samediff.training.finiteness import BAD_GRADIENT, NonFiniteStepError
from samediff.training.plan import Plan
from samediff.training.program import Results, StepProgram
from samediff.training.recipes import recipes_for
from samediff.training.schedules import value_of
from samediff.training.slots import Slots
from samediff.training.state import StateLayout, layout_of, state_for, updates_made


@dataclass(frozen=True)
class StepResult:
    """What a step computed, from the weights as they were before its update.

    Attributes:
        loss: The sum of all elements of all losses.
        losses: The sum of each loss, by name.
        scores: The penalty of each kind of regulariser, such as "L2". It is not part of `loss`.
        outputs: The extra outputs that the step was made with, by name.
        learning_rate: The updater's learning rate at this step. A group may have another.
    """

    loss: float
    losses: dict[str, float]
    scores: dict[str, float]
    outputs: dict[str, Array]
    learning_rate: float


ExtraProgress: TypeAlias = Callable[[StepResult], Mapping[str, Any]]


class TrainStep:
    """A compiled training step: `step(feeds)` trains on one batch.

    Make one with `SameDiff.train_step`, which also stores its losses and its configuration on the
    graph. A step is atomic: if it raises or is interrupted, it has either changed nothing or been
    made in full. Steps from several threads run one at a time.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> w = sd.var("w", 1.0)
        >>> x = sd.placeholder("x", "float64", ())
        >>> step = sd.train_step(loss=(w - x) ** 2, updater=samediff.training.Sgd(0.25))
        >>> step({"x": 3.0})
        4.0
        >>> float(w.value)
        2.0
    """

    def __init__(
        self,
        graph: Graph,
        losses: Sequence[Tensor],
        config: TrainingConfig,
        outputs: Sequence[Tensor] = (),
        backend: str | None = None,
    ) -> None:
        self._graph, self._config, self._backend = graph, config, backend
        self._plan = Plan(graph, losses, outputs)
        self._groups = [(x, x.members(graph)) for x in config.groups or ()]
        self._program: StepProgram | None = None
        self._load_state()
        self._stored_config = self.config.to_json()
        with graph.lock:
            graph.losses, graph.training_config = list(self._plan.losses), self._stored_config

    def __call__(self, feeds: Mapping[Any, Any] | None = None) -> float:
        """Train on one batch.

        Args:
            feeds: An array for each placeholder in `inputs`, by name or by variable.

        Returns:
            The sum of all losses, from before the update.

        Raises:
            FeedError: A feed is missing, or is not for a placeholder.
            NonFiniteError: A loss, a gradient or an update is NaN or infinite. Nothing has changed.
        """
        with self._graph.step_lock():
            return sum(map(float, self._step(feeds).losses))

    def run(self, feeds: Mapping[Any, Any] | None = None) -> StepResult:
        """Train on one batch, as calling the step does, and return all that it computed.

        Args:
            feeds: An array for each placeholder in `inputs`, by name or by variable.

        Returns:
            The losses, regularisation scores, extra outputs and learning rate.
        """
        return self.run_with_progress(feeds, lambda result: {})

    def run_with_progress(
        self, feeds: Mapping[Any, Any] | None, extra: ExtraProgress
    ) -> StepResult:
        """`run`, which also commits more entries to the graph's progress, with the update.

        `extra` computes those entries from the step's result.
        """
        reported: list[StepResult] = []

        def report(results: Results) -> Mapping[str, Any]:
            reported.append(self._step_result(results))
            return extra(reported[0])

        with self._graph.step_lock():
            self._step(feeds, report)
        return reported[0]

    def flush(self) -> bool:
        """Update the weights from the gradients that have been accumulated so far.

        With `accumulate=n`, call it after a last group of fewer than n steps. `fit` does so at the
        end of each epoch.

        Returns:
            Whether there were any accumulated gradients.

        Raises:
            NonFiniteError: The update is NaN or infinite. Nothing has changed.
        """
        with self._graph.step_lock():
            progress = self._graph.training_progress
            if not self._has_accumulated():
                return False
            program, updates = self._current_program(), updates_made(progress)
            epoch, summed = progress.get("epoch", 0), progress["accumulated"]
            scalars = program.rule.scalars(updates, epoch, summed, is_due=True)
            before = self._slots.read(program.function.readable)
            try:
                writes = program.flush(before, scalars)
            except NonFiniteStepError:
                raise self._non_finite_error([], [], progress["iteration"]) from None
            changes = {"accumulated": 0, "deferred": progress["deferred"] - 1}
            self._slots.commit(before, writes, changes)
            program.function.ignore_last_assignment()
        return True

    def _has_accumulated(self) -> bool:
        progress = self._graph.training_progress
        return self._config.accumulate > 1 and bool(progress.get("accumulated"))

    def _step_result(self, results: Results) -> StepResult:
        """Call this before the commit, since schedules use the counters from before the step."""
        plan, progress = self._plan, self._graph.training_progress
        counters = updates_made(progress), progress.get("epoch", 0)
        losses = {x.name: float(y) for x, y in zip(plan.losses, results.losses, strict=True)}
        scores: dict[str, float] = {}
        assert self._program is not None
        for each, penalty in zip(self._program.rule.regularizers, results.penalties, strict=True):
            name, coefficient = type(each).__name__, value_of(each.coefficient, *counters)
            scores[name] = scores.get(name, 0.0) + coefficient * float(penalty)
        outputs = {x.name: y for x, y in zip(plan.outputs, results.outputs, strict=True)}
        rate = self._config.updater.rate(*counters)
        return StepResult(sum(losses.values()), losses, scores, outputs, rate)

    @property
    def config(self) -> TrainingConfig:
        """The updater, regularisers and other settings of the step."""
        # A group's weights may have been renamed.
        groups = [x.with_weights(own) for x, own in self._groups]
        return replace(self._config, groups=groups) if groups else self._config

    @property
    def inputs(self) -> list[str]:
        """The names of the placeholders that a step needs."""
        return [x.name for x in self._current_plan().inputs]

    @property
    def losses(self) -> list[str]:
        """The names of the losses."""
        return [x.name for x in self._current_plan().losses]

    @property
    def variables(self) -> list[str]:
        """The names of the variables that are trained: those that the losses have gradients for."""
        return [x.name for x in self._current_plan().weights]

    @property
    def trained_parameters(self) -> int:
        """The number of elements in the trained variables."""
        return self._current_plan().trained

    @property
    def frozen_parameters(self) -> int:
        """The number of stored floats that the losses use but that are not trained.

        Scalars and running statistics are not counted.
        """
        return self._current_plan().frozen

    @property
    def compilations(self) -> int:
        """How many times the step has been compiled since the graph was last edited."""
        with self._graph.step_lock():
            return self._current_program().function.compilations

    def explain(self) -> str:
        """Describe the compiled program of the last step.

        Returns:
            Text that lists the sizes, guards, kernels, host steps and memory, and then the weights
            that are updated in place.

        Raises:
            GraphError: No step has been made since the graph was last edited.
        """
        with self._graph.step_lock():
            program = self._current_program()
        if not program.function.compilations:
            raise GraphError("there is nothing to explain until a step has been made")
        text = program.function.explain()
        if program.writer:
            text = "\n".join([text, *program.writer.describe()])
        return text

    def __repr__(self) -> str:
        return (
            f"<TrainStep of {', '.join(self.losses)} by {type(self._config.updater).__name__}: "
            f"{self.trained_parameters:,} parameters trained, {self.frozen_parameters:,} frozen>"
        )

    def _current_plan(self) -> Plan:
        graph, plan = self._graph, self._plan
        if plan.edits != graph.edits:
            # An edit that replaces a loss updates `graph.losses`. Those are this step's losses
            # until another `TrainStep` is created.
            replaced = not graph.superseded.isdisjoint(plan.losses)
            uses_graph_losses = replaced and graph.training_config is self._stored_config
            losses = graph.losses if uses_graph_losses else plan.losses
            self._plan = Plan(graph, losses, plan.outputs)
        return self._plan

    def _current_program(self) -> StepProgram:
        plan, program = self._current_plan(), self._program
        if program and program.plan is plan and self._slots.are_the_graphs():
            return program
        return self._load_state()

    def _load_state(self) -> StepProgram:
        """Copy the graph's updater state. The copy replaces the graph's at the next commit."""
        plan, program, self._program = self._plan, self._program, None
        recipes = recipes_for(self.config, [x.name for x in plan.weights])
        states = [
            LazyArrayDict(state_for(x, self._config, recipe.updater))
            for x, recipe in zip(plan.weights, recipes, strict=True)
        ]
        layout = layout_of(states)
        if program is None or program.plan is not plan or program.layout != layout:
            program = self._new_program(plan, layout)
        self._slots = Slots(plan, states, layout)
        self._program = program
        return program

    def _new_program(self, plan: Plan, layout: StateLayout) -> StepProgram:
        return StepProgram(plan, self.config, layout, self._backend)

    def _step(
        self,
        feeds: Mapping[Any, Any] | None,
        extra: Callable[[Results], Mapping[str, Any]] | None = None,
    ) -> Results:
        graph, program = self._graph, self._current_program()
        progress, calls = graph.training_progress, graph.random_state.draws.calls
        iteration, epoch = progress.get("iteration", 0), progress.get("epoch", 0)
        summed = progress.get("accumulated", 0) + 1 if self._config.accumulate > 1 else 1
        is_due = summed >= self._config.accumulate
        scalars = program.rule.scalars(updates_made(progress), epoch, summed, is_due=is_due)
        before = self._slots.read(program.function.readable)
        try:
            given = self._ordered_feeds(program, feeds), before, scalars
            try:
                results = program.run(*given)
            except NonFiniteStepError:
                graph.random_state.rewind(calls)
                raise self._non_finite_error(*program.faults(*given), iteration) from None
            if not all(map(math.isfinite, results.losses)):
                raise self._non_finite_error(results.losses, [], iteration)
            changes = self._next_progress(iteration, epoch, summed)
            if extra:
                changes |= extra(results)
            self._slots.commit(before, results.writes, changes)
            program.function.ignore_last_assignment()
        except BaseException:
            if progress.get("iteration", 0) == iteration:
                graph.random_state.rewind(calls)
            raise
        return results

    def _ordered_feeds(
        self, program: StepProgram, feeds: Mapping[Any, Any] | None
    ) -> tuple[Any, ...]:
        """The feeds in the program's order. It is told which optional inputs are among them."""
        fed, inputs = fed_tensors(self._graph, feeds), self._plan.inputs
        optional = tuple([x for x in fed if x.kind != "placeholder"])
        for x in optional:
            if not x.is_default or x.kind == "variable" or x in self._plan.statistics:
                raise FeedError(f"{x.name!r} is not a placeholder, so it cannot be fed")
        program.select(optional)
        try:
            return tuple([fed[x] for x in (*inputs, *optional)])
        except KeyError:
            listed = ", ".join(f"{x.name!r} ({x.type})" for x in inputs if x not in fed)
            raise FeedError(f"missing feed for placeholder {listed}, needed to train") from None

    def _non_finite_error(
        self, losses: Sequence[Array], faults: Sequence[Array], iteration: int
    ) -> NonFiniteError:
        plan, worst = self._plan, max(faults, default=0)
        pairs = zip(plan.losses, losses, strict=False)
        causes = [f"the loss {x.name!r} is {y}" for x, y in pairs if not math.isfinite(y)]
        what = "gradient" if worst == BAD_GRADIENT else "update"
        culprits = (
            x for x, fault in zip(plan.weights, faults, strict=False) if fault == worst != 0
        )
        causes += [f"the {what} of {x.name!r} is not finite" for x in culprits]
        # The fallback: a Python callback may give other results in the diagnostic run.
        causes.append("a gradient or an update is not finite")
        return NonFiniteError(
            f"{causes[0]} at iteration {iteration}; "
            "the weights and the training state are as they were before this step"
        )

    def _next_progress(self, iteration: int, epoch: int, summed: int) -> dict[str, Any]:
        progress, updater = self._graph.training_progress, type(self._config.updater).__name__
        changes: dict[str, Any] = {"iteration": iteration + 1, "epoch": epoch, "updater": updater}
        if summed < self._config.accumulate:
            changes |= {"accumulated": summed, "deferred": progress.get("deferred", 0) + 1}
        elif "accumulated" in progress:
            changes["accumulated"] = 0
        return changes
