"""One program for a whole step: forward, backward, regularisation and update."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import NamedTuple, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.backends.executable import ON_DEVICE
from samediff.core.dtypes import FLOAT64, INT32, Array
from samediff.core.errors import ExecutionError, Failure
from samediff.graph.graph import Tensor
from samediff.ir.value import Blame
from samediff.ops.promotion import widen
from samediff.ops.reductions import grand_total
from samediff.primitives import Value
from samediff.runtime.stateful import StatefulFunction
from samediff.runtime.variant import Feed
from samediff.tracing.decompose import decompose
from samediff.training.config import TrainingConfig
from samediff.training.plan import Plan
from samediff.training.schedules import value_of
from samediff.training.state import ACCUMULATED, PRECISE, SINCE
from samediff.training.updaters import State
from samediff.transforms.autodiff import gradients

# A weight's fault is 0 if all is well.
BAD_UPDATE, BAD_GRADIENT = 1, 2


class SpoiltStepError(ExecutionError):
    """A gradient or an update is not finite. `StepProgram.faults` tells which."""


_SPOILT = Failure(SpoiltStepError, "a gradient or an update is not finite")

# For each weight: the keys of its state, and the update at which that state began.
Layout: TypeAlias = list[tuple[tuple[str, ...], int]]


def layout_of(states: Iterable[Mapping[str, Array]]) -> Layout:
    return [(tuple(key for key in x if key != SINCE), int(x.get(SINCE, 0))) for x in states]


class Results(NamedTuple):
    # The weights, the running statistics and the updater state, in the order in which they are fed.
    state: Sequence[Array]
    losses: Sequence[Array]
    # For each regulariser, its score with a coefficient of 1.
    penalties: Sequence[Array]
    outputs: Sequence[Array]


class StepProgram:
    """It changes nothing: it takes the state, and returns the next."""

    def __init__(
        self, plan: Plan, config: TrainingConfig, layout: Layout, backend: str | None
    ) -> None:
        self.plan, self.layout, self._config = plan, layout, config
        self._regularizers = config.regularizers
        self._starts = sorted({since for _, since in layout})
        self._factor_count = len(config.updater.factors(0, 0, 1))
        self.tensors = [*plan.weights, *plan.statistics]
        owners = (x for x, (keys, _) in zip(plan.weights, layout, strict=True) for _ in keys)
        state = [Feed(x.name, x.type.declared_shape) for x in (*self.tensors, *owners)]
        count = 2 + len(self._regularizers) + self._factor_count * len(self._starts)
        feeds = [*state, Feed("the step's numbers", (count,))]
        self.function, self._diagnosis = (
            StatefulFunction(plan.graph, plan.inputs, plan.computed, backend, feeds, build)
            for build in (self._build, functools.partial(self._build, diagnose=True))
        )
        self._flush = StatefulFunction(plan.graph, [], [], backend, feeds, self._build_flush)
        groups: list[Sized] = [state, plan.losses, self._regularizers, plan.outputs]
        self._not_offered = [None] * sum(map(len, groups[1:]))
        ends = itertools.accumulate(map(len, groups), initial=0)
        self._split = operator.itemgetter(*itertools.starmap(slice, itertools.pairwise(ends)))

    def run(
        self,
        feeds: tuple[object, ...],
        state: Sequence[Array],
        numbers: Array,
        spare: Sequence[Array | None],
    ) -> Results:
        """The new state may be written over the `spare` arrays: one, or None, for each."""
        into = (*self._offers(spare), *self._not_offered)
        return Results(*self._split(self.function.run(feeds, (*state, numbers), into)))

    def flush(
        self, state: Sequence[Array], numbers: Array, spare: Sequence[Array | None]
    ) -> Sequence[Array]:
        """The state after an update from the accumulated gradients alone."""
        return self._flush.run((), (*state, numbers), self._offers(spare))

    def _offers(self, spare: Sequence[Array | None]) -> Sequence[Array | None]:
        return [ON_DEVICE if x is None else x for x in spare] if self.function.is_on_gpu else spare

    def faults(
        self, feeds: tuple[object, ...], state: Sequence[Array], numbers: Array
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """The losses, and each weight's fault. A step itself only stops at the first it meets."""
        found, count = self._diagnosis.run(feeds, (*state, numbers)), len(self.plan.losses)
        return found[:count], found[count:]

    def numbers(self, updates: int, epoch: int, summed: int, *, is_due: bool) -> Array:
        """What varies from step to step. `summed` gradients are at hand, this step's included."""
        updater = self._config.updater
        numbers = [float(is_due), 1 / summed]
        for each in self._regularizers:
            coefficient = value_of(each.coefficient, updates, epoch)
            numbers.append(each.factor(coefficient, updater.rate(updates, epoch)))
        for since in self._starts:
            numbers += updater.factors(updates, epoch, max(updates - since, 0) + 1)
        return np.array(numbers, FLOAT64)

    def _build(
        self, fed: Sequence[Value], leaf: Callable[[Tensor], Value], *, diagnose: bool = False
    ) -> list[Value]:
        stored, states, numbers = self._unpacked(fed)
        losses, statistics, slopes, outputs = self._derive(stored, leaf)
        weights = [stored[x] for x in self.plan.weights]
        with Blame(type(self._config.updater).__name__, None).active():
            new_weights, new_states = self._updated(weights, slopes, states, numbers)
            faults = list(map(_fault, slopes, weights, new_weights, new_states))
            if diagnose:
                return [*losses, *map(_worst, faults)]
            new_weights = list(map(_unless_faulty, new_weights, faults))
            penalties = [
                _sum(grand_total(each.penalty(widen(w))) for w in weights)
                for each in self._regularizers
            ]
        return [*new_weights, *statistics, *_flattened(new_states), *losses, *penalties, *outputs]

    def _build_flush(self, fed: Sequence[Value], leaf: Callable[[Tensor], Value]) -> list[Value]:
        stored, states, numbers = self._unpacked(fed)
        weights, statistics = (
            [stored[x] for x in each] for each in (self.plan.weights, self.plan.statistics)
        )
        with Blame(type(self._config.updater).__name__, None).active():
            zeros = list(map(p.zeros_like, weights))
            new_weights, new_states = self._updated(weights, zeros, states, numbers)
            faults = map(_fault, zeros, weights, new_weights, new_states)
            return [*map(_unless_faulty, new_weights, faults), *statistics, *_flattened(new_states)]

    def _unpacked(self, fed: Sequence[Value]) -> tuple[dict[Tensor, Value], list[State], Value]:
        """The weights and statistics, each weight's updater state, and the step's numbers."""
        rest = iter(fed)
        stored = {x: next(rest) for x in self.tensors}
        states = [{key: next(rest) for key in keys} for keys, _ in self.layout]
        return stored, states, next(rest)

    def _derive(
        self, stored: Mapping[Tensor, Value], leaf: Callable[[Tensor], Value]
    ) -> list[list[Value]]:
        """All that reads the batch: each loss's total, the statistics, gradients and outputs."""
        plan = self.plan
        values = iter(decompose(plan.computed, lambda x: stored[x] if x in stored else leaf(x)))
        losses, outputs = _take(values, len(plan.losses)), _take(values, len(plan.outputs))
        statistics = [
            p.reshape(p.cast(next(values), stored[x].dtype), stored[x].shape)
            for x in plan.statistics
        ]
        weights = [stored[x] for x in plan.weights]
        direction = -1 if self._config.maximize else 1
        slopes = gradients([(x, p.full(x.shape, direction, x.dtype)) for x in losses], weights)
        with Blame(type(self._config.updater).__name__, None).active():
            return [list(map(grand_total, losses)), statistics, slopes, outputs]

    def _updated(
        self, weights: list[Value], slopes: list[Value], states: list[State], numbers: Value
    ) -> tuple[list[Value], list[State]]:
        scalars = (p.reshape(p.narrow(numbers, 0, i, 1), ()) for i in itertools.count())
        is_due, share = next(scalars) > 0, next(scalars)
        strengths = _take(scalars, len(self._regularizers))
        factors = {since: _take(scalars, self._factor_count) for since in self._starts}

        sums = slopes = list(map(widen, slopes))
        if self._config.accumulate > 1:
            sums = [state[ACCUMULATED] + g for state, g in zip(states, slopes, strict=True)]
            slopes = [x * p.cast(share, x.dtype) for x in sums]
        slopes = _clipped(slopes, self._config)

        new_weights, new_states = [], []
        for i, (w, old) in enumerate(zip(weights, states, strict=True)):
            state = dict(old)
            new = self._descend(w, slopes[i], state, strengths, factors[self.layout[i][1]])
            if ACCUMULATED in state:
                new = p.select(is_due, new, w)
                state = {key: p.select(is_due, x, old[key]) for key, x in state.items()}
                state[ACCUMULATED] = p.select(is_due, 0, sums[i])
            new_weights.append(new)
            new_states.append(state)
        return new_weights, new_states

    def _descend(
        self, weight: Value, g: Value, state: State, strengths: list[Value], factors: list[Value]
    ) -> Value:
        """The new weight. The entries of `state` are replaced."""
        w = widen(weight)
        if PRECISE in state:
            # The copy is out of date wherever the weight has been assigned to.
            w = p.select(p.equal(p.cast(state[PRECISE], weight.dtype), weight), state[PRECISE], w)
        terms = [
            (each.is_decoupled, p.cast(strength, w.dtype) * each.slope(w))
            for each, strength in zip(self._regularizers, strengths, strict=True)
        ]
        g = _sum([g, *(term for is_decoupled, term in terms if not is_decoupled)])
        change = self._config.updater.update(g, w, state, [p.cast(x, w.dtype) for x in factors])
        w = w - _sum([change, *(term for is_decoupled, term in terms if is_decoupled)])
        if PRECISE in state:
            state[PRECISE] = w
        return p.cast(w, weight.dtype)


def _flattened(states: Iterable[State]) -> list[Value]:
    return [x for state in states for x in state.values()]


def _clipped(slopes: list[Value], config: TrainingConfig) -> list[Value]:
    if limit := config.clip_value:
        slopes = [p.minimum(p.maximum(g, -limit), limit) for g in slopes]
    if limit := config.clip_norm:
        slopes = [x for g in slopes for x in _within_norm([g], limit)]
    if limit := config.clip_global_norm:
        slopes = _within_norm(slopes, limit)
    return slopes


def _within_norm(slopes: list[Value], limit: float) -> list[Value]:
    # In float64, since the gradients that need clipping are those whose squares may overflow.
    norm = p.sqrt(_sum(grand_total(x * x) for x in (p.cast(g, FLOAT64) for g in slopes)))
    scale = limit / p.maximum(norm, limit)
    return [g * p.cast(scale, g.dtype) for g in slopes]


def _fault(gradient: Value, old: Value, new: Value, state: State) -> Value:
    # A weight that is infinite to begin with, such as a mask, is no fault.
    is_sound = functools.reduce(operator.and_, map(_is_finite, (new, *state.values())))
    spoilt = p.cast(~is_sound & _is_finite(old), INT32) * BAD_UPDATE
    return p.select(_is_finite(gradient), spoilt, BAD_GRADIENT)


def _unless_faulty(weight: Value, fault: Value) -> Value:
    """The check is part of the update's own loop, where a reduction would be a second pass."""
    return p.select(p.equal(p.checked(fault, p.equal(fault, 0), _SPOILT), 0), weight, 0)


def _worst(fault: Value) -> Value:
    return p.maximum(p.reshape(p.reduce("max", fault, range(fault.ndim)), ()), 0)


def _is_finite(x: Value) -> Value:
    return p.absolute(widen(x)) < math.inf


def _sum(values: Iterable[Value]) -> Value:
    return functools.reduce(p.add, values)


def _take(values: Iterator[Value], count: int) -> list[Value]:
    return list(itertools.islice(values, count))
