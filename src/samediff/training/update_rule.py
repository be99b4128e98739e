"""From a weight's gradient to its next value: accumulation, clipping, regularisers, the updater."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, Array
from samediff.graph_api.promotion import widen
from samediff.ir.value import Blame
from samediff.ops.reductions import grand_total
from samediff.primitives import Value
from samediff.training.config import TrainingConfig
from samediff.training.schedules import value_of
from samediff.training.state import ACCUMULATED, MASTER_WEIGHT, StateLayout
from samediff.training.updaters import State


class Scalars(NamedTuple):
    """What varies from step to step, such as the learning rate."""

    is_due: Value
    mean_scale: Value
    strengths: list[Value]
    # The updater's factors, by the update at which a weight's state began.
    factors: dict[int, list[Value]]


class UpdateRule:
    """Traces updates. A weight's `arrays` are the weight, and then its state in layout order."""

    def __init__(self, config: TrainingConfig, layout: StateLayout) -> None:
        self._config, self.layout, self._regularizers = config, layout, config.regularizers
        self.blame = Blame(type(config.updater).__name__, None)
        self._starts = sorted({since for _, since in layout})
        self._factor_count = len(config.updater.factors(0, 0, 1))
        self.scalar_count = 2 + len(self._regularizers) + self._factor_count * len(self._starts)
        # How many scales `clipping_scales` gives for each weight.
        self.scale_count = bool(config.clip_norm) + bool(config.clip_global_norm)

    def scalars(self, updates: int, epoch: int, summed: int, *, is_due: bool) -> Array:
        """The step's `Scalars`, as one feed.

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

    def unpacked(self, scalars: Value) -> Scalars:
        return self.named(p.reshape(p.narrow(scalars, 0, i, 1), ()) for i in itertools.count())

    def named(self, items: Iterator[Value]) -> Scalars:
        is_due, mean_scale = next(items) > 0, next(items)
        strengths = [next(items) for _ in self._regularizers]
        factors = {x: [next(items) for _ in range(self._factor_count)] for x in self._starts}
        return Scalars(is_due, mean_scale, strengths, factors)

    def clipping_scales(
        self, grads: Sequence[Value], arrays: Sequence[Sequence[Value]], scalars: Scalars
    ) -> list[list[Value]]:
        """For each weight, the factors that limit its gradient's norm, and then that of all."""
        if not self.scale_count:
            return [[] for _ in grads]
        states = map(self._state, itertools.count(), arrays)
        means = [self._mean(g, state, scalars)[1] for g, state in zip(grads, states, strict=True)]
        scales: list[list[Value]] = [[] for _ in grads]
        if limit := self._config.clip_norm:
            scales = [[_scale_to_norm([g], limit)] for g in means]
        if limit := self._config.clip_global_norm:
            shared = _scale_to_norm(list(map(_scaled, means, scales)), limit)
            scales = [[*own, shared] for own in scales]
        return scales

    def updated(
        self,
        number: int,
        arrays: Sequence[Value],
        gradient: Value,
        scales: Sequence[Value],
        scalars: Scalars,
    ) -> list[Value]:
        """The next arrays of the weight that has this number. It all works element by element."""
        state = self._state(number, arrays)
        total, g = self._mean(gradient, state, scalars)
        factors = scalars.factors[self.layout[number][1]]
        weight = self._weight(arrays[0], _scaled(g, scales), state, scalars.strengths, factors)
        if ACCUMULATED not in state:
            return [weight, *state.values()]
        old = {**self._state(number, arrays), ACCUMULATED: total}
        state[ACCUMULATED] = p.zeros_like(total)
        pairs = zip((weight, *state.values()), (arrays[0], *old.values()), strict=True)
        return [p.select(scalars.is_due, x, y) for x, y in pairs]

    def _state(self, number: int, arrays: Sequence[Value]) -> State:
        return dict(zip(self.layout[number][0], arrays[1:], strict=True))

    def _mean(self, gradient: Value, state: State, scalars: Scalars) -> tuple[Value, Value]:
        """The sum of the gradients since the last update, and their mean, clipped by value."""
        total = g = widen(gradient)
        if ACCUMULATED in state:
            total = state[ACCUMULATED] + g
            g = total * p.cast(scalars.mean_scale, total.dtype)
        if limit := self._config.clip_value:
            g = p.minimum(p.maximum(g, -limit), limit)
        return total, g

    def _weight(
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
        g = sum_of([g, *(term for is_decoupled, term in terms if not is_decoupled)])
        change = self._config.updater.update(g, w, state, [p.cast(x, w.dtype) for x in factors])
        w = w - sum_of([change, *(term for is_decoupled, term in terms if is_decoupled)])
        if MASTER_WEIGHT in state:
            state[MASTER_WEIGHT] = w
        return p.cast(w, weight.dtype)


def sum_of(values: Iterable[Value]) -> Value:
    return functools.reduce(p.add, values)


def _scale_to_norm(grads: list[Value], limit: float) -> Value:
    # In float64, since the gradients that need clipping are those whose squares may overflow.
    norm = p.sqrt(sum_of(grand_total(x * x) for x in (p.cast(g, FLOAT64) for g in grads)))
    return limit / p.maximum(norm, limit)


def _scaled(g: Value, scales: Sequence[Value]) -> Value:
    return functools.reduce(lambda x, scale: x * p.cast(scale, x.dtype), scales, g)
