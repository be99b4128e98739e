"""One program for a whole step: forward, backward, regularisation and update."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import NamedTuple

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT32, Array
from samediff.core.errors import ExecutionError, Failure
from samediff.graph.graph import Tensor
from samediff.graph_api.promotion import widen
from samediff.ir.value import Blame
from samediff.ops.reductions import grand_total
from samediff.primitives import Value
from samediff.runtime.stateful import StatefulFunction
from samediff.runtime.variant import Feed
from samediff.tracing.decompose import decompose
from samediff.training.config import TrainingConfig
from samediff.training.plan import Plan
from samediff.training.schedules import value_of
from samediff.training.state import ACCUMULATED, MASTER_WEIGHT, StateLayout
from samediff.training.updaters import State
from samediff.transforms.autodiff import gradients

# Fault codes of a weight. 0 means that its gradient and its update are finite.
BAD_UPDATE, BAD_GRADIENT = 1, 2


class NonFiniteStepError(ExecutionError):
    """A gradient or an update is not finite. `StepProgram.faults` tells which."""


_NON_FINITE = Failure(NonFiniteStepError, "a gradient or an update is not finite")


class Results(NamedTuple):
    # The weights, the running statistics and the updater state, in the order in which they are fed.
    state: Sequence[Array]
    losses: Sequence[Array]
    # For each regulariser, its score with a coefficient of 1.
    penalties: Sequence[Array]
    outputs: Sequence[Array]


class StepProgram:
    """A step as a pure function: it takes the state, and returns the next state."""

    def __init__(
        self, plan: Plan, config: TrainingConfig, layout: StateLayout, backend: str | None
    ) -> None:
        self.plan, self.layout, self._config = plan, layout, config
        self._regularizers = config.regularizers
        self._starts = sorted({since for _, since in layout})
        self._factor_count = len(config.updater.factors(0, 0, 1))
        self.tensors = [*plan.weights, *plan.statistics]
        owners = (x for x, (keys, _) in zip(plan.weights, layout, strict=True) for _ in keys)
        state = [Feed(x.name, x.type.declared_shape) for x in (*self.tensors, *owners)]
        count = 2 + len(self._regularizers) + self._factor_count * len(self._starts)
        feeds = [*state, Feed("the step's scalars", (count,))]
        self.function, self._diagnosis = (
            StatefulFunction(plan.graph, plan.inputs, plan.computed, backend, feeds, build)
            for build in (self._build, functools.partial(self._build, diagnose=True))
        )
        self._flush = StatefulFunction(plan.graph, [], [], backend, feeds, self._build_flush)
        groups: list[Sized] = [state, plan.losses, self._regularizers, plan.outputs]
        self._other_results = sum(map(len, groups[1:]))
        ends = itertools.accumulate(map(len, groups), initial=0)
        self._split = operator.itemgetter(*itertools.starmap(slice, itertools.pairwise(ends)))

    def run(
        self,
        feeds: tuple[object, ...],
        state: Sequence[Array],
        scalars: Array,
        donated: Sequence[Array | None],
    ) -> Results:
        """Run a step. `donated` holds a buffer to overwrite, or None, for each array of state."""
        results = self.function.run(feeds, (*state, scalars), donated, self._other_results)
        return Results(*self._split(results))

    def flush(
        self, state: Sequence[Array], scalars: Array, donated: Sequence[Array | None]
    ) -> Sequence[Array]:
        """The state after an update from the accumulated gradients alone."""
        return self._flush.run((), (*state, scalars), donated)

    def faults(
        self, feeds: tuple[object, ...], state: Sequence[Array], scalars: Array
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """The losses, and each weight's fault code. `run` only raises at the first fault."""
        found, count = self._diagnosis.run(feeds, (*state, scalars)), len(self.plan.losses)
        return found[:count], found[count:]

    def scalars(self, updates: int, epoch: int, summed: int, *, is_due: bool) -> Array:
        """The scalars that vary from step to step, such as the learning rate, as one feed.

        `summed` counts the accumulated gradients, including this step's. `is_due` says whether this
        step applies them.
        """
        updater = self._config.updater
        scalars = [float(is_due), 1 / summed]
        for each in self._regularizers:
            coefficient = value_of(each.coefficient, updates, epoch)
            scalars.append(each.factor(coefficient, updater.rate(updates, epoch)))
        for since in self._starts:
            scalars += updater.factors(updates, epoch, max(updates - since, 0) + 1)
        return np.array(scalars, FLOAT64)

    def _build(
        self, fed: Sequence[Value], leaf: Callable[[Tensor], Value], *, diagnose: bool = False
    ) -> list[Value]:
        stored, states, scalars = self._unpacked(fed)
        losses, statistics, grads, outputs = self._forward_and_backward(stored, leaf)
        weights = [stored[x] for x in self.plan.weights]
        with Blame(type(self._config.updater).__name__, None).active():
            new_weights, new_states = self._updated(weights, grads, states, scalars)
            faults = list(map(_fault, grads, weights, new_weights, new_states))
            if diagnose:
                return [*losses, *map(_worst, faults)]
            new_weights = list(map(_checked_weight, new_weights, faults))
            penalties = [
                _sum(grand_total(each.penalty(widen(w))) for w in weights)
                for each in self._regularizers
            ]
        return [*new_weights, *statistics, *_flattened(new_states), *losses, *penalties, *outputs]

    def _build_flush(self, fed: Sequence[Value], leaf: Callable[[Tensor], Value]) -> list[Value]:
        stored, states, scalars = self._unpacked(fed)
        weights = [stored[x] for x in self.plan.weights]
        statistics = [stored[x] for x in self.plan.statistics]
        with Blame(type(self._config.updater).__name__, None).active():
            zeros = list(map(p.zeros_like, weights))
            new_weights, new_states = self._updated(weights, zeros, states, scalars)
            faults = map(_fault, zeros, weights, new_weights, new_states)
            new_weights = list(map(_checked_weight, new_weights, faults))
        return [*new_weights, *statistics, *_flattened(new_states)]

    def _unpacked(self, fed: Sequence[Value]) -> tuple[dict[Tensor, Value], list[State], Value]:
        """The weights and statistics, each weight's updater state, and the step's scalars."""
        rest = iter(fed)
        stored = {x: next(rest) for x in self.tensors}
        states = [{key: next(rest) for key in keys} for keys, _ in self.layout]
        return stored, states, next(rest)

    def _forward_and_backward(
        self, stored: Mapping[Tensor, Value], leaf: Callable[[Tensor], Value]
    ) -> list[list[Value]]:
        """All that depends on the batch: each loss's total, statistics, gradients and outputs."""
        plan = self.plan
        values = iter(decompose(plan.computed, lambda x: stored[x] if x in stored else leaf(x)))
        losses, outputs = _take(values, len(plan.losses)), _take(values, len(plan.outputs))
        statistics = [
            p.reshape(p.cast(next(values), stored[x].dtype), stored[x].shape)
            for x in plan.statistics
        ]
        weights = [stored[x] for x in plan.weights]
        direction = -1 if self._config.maximize else 1
        grads = gradients([(x, p.full(x.shape, direction, x.dtype)) for x in losses], weights)
        with Blame(type(self._config.updater).__name__, None).active():
            return [list(map(grand_total, losses)), statistics, grads, outputs]

    def _updated(
        self, weights: list[Value], grads: list[Value], states: list[State], scalars: Value
    ) -> tuple[list[Value], list[State]]:
        items = (p.reshape(p.narrow(scalars, 0, i, 1), ()) for i in itertools.count())
        is_due, mean_scale = next(items) > 0, next(items)
        strengths = _take(items, len(self._regularizers))
        factors = {since: _take(items, self._factor_count) for since in self._starts}

        sums = grads = list(map(widen, grads))
        if self._config.accumulate > 1:
            sums = [state[ACCUMULATED] + g for state, g in zip(states, grads, strict=True)]
            grads = [x * p.cast(mean_scale, x.dtype) for x in sums]
        grads = _clipped(grads, self._config)

        new_weights, new_states = [], []
        for i, (w, old) in enumerate(zip(weights, states, strict=True)):
            state = dict(old)
            new = self._updated_weight(w, grads[i], state, strengths, factors[self.layout[i][1]])
            if ACCUMULATED in state:
                new = p.select(is_due, new, w)
                state = {key: p.select(is_due, x, old[key]) for key, x in state.items()}
                state[ACCUMULATED] = p.select(is_due, 0, sums[i])
            new_weights.append(new)
            new_states.append(state)
        return new_weights, new_states

    def _updated_weight(
        self, weight: Value, g: Value, state: State, strengths: list[Value], factors: list[Value]
    ) -> Value:
        """The new weight. The entries of `state` are replaced in place."""
        w = widen(weight)
        if MASTER_WEIGHT in state:
            # The master copy is out of date wherever the weight has been assigned to.
            master = state[MASTER_WEIGHT]
            w = p.select(p.equal(p.cast(master, weight.dtype), weight), master, w)
        terms = [
            (each.is_decoupled, p.cast(strength, w.dtype) * each.slope(w))
            for each, strength in zip(self._regularizers, strengths, strict=True)
        ]
        g = _sum([g, *(term for is_decoupled, term in terms if not is_decoupled)])
        change = self._config.updater.update(g, w, state, [p.cast(x, w.dtype) for x in factors])
        w = w - _sum([change, *(term for is_decoupled, term in terms if is_decoupled)])
        if MASTER_WEIGHT in state:
            state[MASTER_WEIGHT] = w
        return p.cast(w, weight.dtype)


def _flattened(states: Iterable[State]) -> list[Value]:
    return [x for state in states for x in state.values()]


def _clipped(grads: list[Value], config: TrainingConfig) -> list[Value]:
    if limit := config.clip_value:
        grads = [p.minimum(p.maximum(g, -limit), limit) for g in grads]
    if limit := config.clip_norm:
        grads = [x for g in grads for x in _clipped_to_norm([g], limit)]
    if limit := config.clip_global_norm:
        grads = _clipped_to_norm(grads, limit)
    return grads


def _clipped_to_norm(grads: list[Value], limit: float) -> list[Value]:
    # In float64, since the gradients that need clipping are those whose squares may overflow.
    norm = p.sqrt(_sum(grand_total(x * x) for x in (p.cast(g, FLOAT64) for g in grads)))
    scale = limit / p.maximum(norm, limit)
    return [g * p.cast(scale, g.dtype) for g in grads]


def _fault(gradient: Value, old: Value, new: Value, state: State) -> Value:
    # A weight that is infinite to begin with, such as a mask, is no fault.
    is_finite = functools.reduce(operator.and_, map(_is_finite, (new, *state.values())))
    bad_update = p.cast(~is_finite & _is_finite(old), INT32) * BAD_UPDATE
    return p.select(_is_finite(gradient), bad_update, BAD_GRADIENT)


def _checked_weight(weight: Value, fault: Value) -> Value:
    """The weight, with a check that `fault` is 0.

    The check fuses into the update's loop, whereas a reduction would need a second pass.
    """
    return p.select(p.equal(p.checked(fault, p.equal(fault, 0), _NON_FINITE), 0), weight, 0)


def _worst(fault: Value) -> Value:
    return p.maximum(p.reshape(p.reduce("max", fault, range(fault.ndim)), ()), 0)


def _is_finite(x: Value) -> Value:
    return p.absolute(widen(x)) < math.inf


def _sum(values: Iterable[Value]) -> Value:
    return functools.reduce(p.add, values)


def _take(values: Iterator[Value], count: int) -> list[Value]:
    return list(itertools.islice(values, count))
