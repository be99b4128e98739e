"""From a weight's gradient to its next value: accumulation, clipping, regularisers, the updater."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, Array
from samediff.graph_api.promotion import widen
from samediff.ir.value import Blame
from samediff.ops.reductions import grand_total
from samediff.primitives import Value
from samediff.training.config import TrainingConfig
from samediff.training.recipes import NormLimit, norm_limits, recipes_for
from samediff.training.schedules import value_of
from samediff.training.state import ACCUMULATED, MASTER_WEIGHT, StateLayout
from samediff.training.updaters import State

# A gradient of zeros stays as it is when it is normalised, and the factor fits float32.
_LEAST_NORM = 1e-30

_Item = TypeVar("_Item")


class Scalars(NamedTuple):
    """What varies from step to step, such as the learning rate."""

    is_due: Value
    mean_scale: Value
    # For each kind of update: its regularisers' strengths, and its updater's factors.
    strengths: list[list[Value]]
    factors: list[list[Value]]


class UpdateRule:
    """Traces updates. A weight's `arrays` are the weight, and then its state in layout order."""

    def __init__(self, config: TrainingConfig, names: Sequence[str], layout: StateLayout) -> None:
        self.layout, self.recipes = layout, recipes_for(config, names)
        self.blame = Blame(type(config.updater).__name__, None)
        # A kind of update is a recipe, and the update at which the state began.
        pairs = [(x, since) for x, (_, since) in zip(self.recipes, layout, strict=True)]
        self._kinds = _distinct(pairs)
        self.kind_of = list(map(self._kinds.index, pairs))
        self._factor_counts = [len(x.updater.factors(0, 0, 1)) for x, _ in self._kinds]
        strength_count = sum(len(x.regularizers) for x, _ in self._kinds)
        self.scalar_count = 2 + strength_count + sum(self._factor_counts)
        self.regularizers = _distinct(each for x, _ in self._kinds for each in x.regularizers)
        self.norm_limits = norm_limits(config, names)
        # How many scales `clipping_scales` gives for each weight.
        self.scale_count = len(self.norm_limits)

    def scalars(self, updates: int, epoch: int, summed: int, *, is_due: bool) -> Array:
        """The step's `Scalars`, as one feed.

        `summed` counts the accumulated gradients, including this step's. `is_due` says whether this
        step applies them.
        """
        scalars = [float(is_due), 1 / summed]
        for recipe, _ in self._kinds:
            for each in recipe.regularizers:
                coefficient = value_of(each.coefficient, updates, epoch)
                scalars.append(each.factor(coefficient, recipe.updater.rate(updates, epoch)))
        for recipe, since in self._kinds:
            scalars += recipe.updater.factors(updates, epoch, max(updates - since, 0) + 1)
        return np.array(scalars, FLOAT64)

    def unpacked(self, scalars: Value) -> Scalars:
        return self.named(p.reshape(p.narrow(scalars, 0, i, 1), ()) for i in itertools.count())

    def named(self, items: Iterator[Value]) -> Scalars:
        is_due, mean_scale = next(items) > 0, next(items)
        strengths = [[next(items) for _ in x.regularizers] for x, _ in self._kinds]
        factors = [[next(items) for _ in range(count)] for count in self._factor_counts]
        return Scalars(is_due, mean_scale, strengths, factors)

    def penalties(self, weights: Sequence[Value]) -> list[Value]:
        """The score of each of `regularizers` over its weights, for a coefficient of 1."""
        pairs = [
            (x, w) for own, w in zip(self.recipes, weights, strict=True) for x in own.regularizers
        ]
        return [
            sum_of(grand_total(each.penalty(widen(w))) for x, w in pairs if x == each)
            for each in self.regularizers
        ]

    def clipping_scales(
        self, grads: Sequence[Value], arrays: Sequence[Sequence[Value]], scalars: Scalars
    ) -> list[list[Value]]:
        """For each weight, the factor by which each stage of `norm_limits` scales its gradient."""
        scales: list[list[Value]] = [[] for _ in grads]
        if not self.scale_count:
            return scales
        means = [
            self._mean(i, g, self._state(i, arrays[i]), scalars)[1] for i, g in enumerate(grads)
        ]
        for stage in self.norm_limits:
            found: dict[int, Value] = {}
            for each in stage:
                scaled = [_scaled(means[i], scales[i]) for i in each.numbers]
                found |= dict.fromkeys(each.numbers, _scale_to_norm(scaled, each))
            for number, own in enumerate(scales):
                own.append(found[number] if number in found else p.constant(1, FLOAT64))
        return scales

    def updated(
        self,
        number: int,
        arrays: Sequence[Value],
        gradient: Value,
        scales: Sequence[Value],
        scalars: Scalars,
    ) -> list[Value]:
        """The next arrays of the weight that has this number, or of some of its elements."""
        state = self._state(number, arrays)
        total, g = self._mean(number, gradient, state, scalars)
        weight = self._weight(number, arrays[0], _scaled(g, scales), state, scalars)
        if ACCUMULATED not in state:
            return [weight, *state.values()]
        old = {**self._state(number, arrays), ACCUMULATED: total}
        state[ACCUMULATED] = p.zeros_like(total)
        pairs = zip((weight, *state.values()), (arrays[0], *old.values()), strict=True)
        return [p.select(scalars.is_due, x, y) for x, y in pairs]

    def _state(self, number: int, arrays: Sequence[Value]) -> State:
        return dict(zip(self.layout[number][0], arrays[1:], strict=True))

    def _mean(
        self, number: int, gradient: Value, state: State, scalars: Scalars
    ) -> tuple[Value, Value]:
        """The sum of the gradients since the last update, and their mean, clipped by value."""
        total = g = widen(gradient)
        if ACCUMULATED in state:
            total = state[ACCUMULATED] + g
            g = total * p.cast(scalars.mean_scale, total.dtype)
        if limit := self.recipes[number].clip_value:
            g = p.minimum(p.maximum(g, -limit), limit)
        return total, g

    def _weight(
        self, number: int, weight: Value, g: Value, state: State, scalars: Scalars
    ) -> Value:
        """The new weight. The entries of `state` are replaced in place."""
        recipe, kind, w = self.recipes[number], self.kind_of[number], widen(weight)
        if MASTER_WEIGHT in state:
            # The master copy is out of date wherever the weight has been assigned to.
            master = state[MASTER_WEIGHT]
            w = p.select(p.equal(p.cast(master, weight.dtype), weight), master, w)
        terms = [
            (each.is_decoupled, p.cast(strength, w.dtype) * each.slope(w))
            for each, strength in zip(recipe.regularizers, scalars.strengths[kind], strict=True)
        ]
        g = sum_of([g, *(term for is_decoupled, term in terms if not is_decoupled)])
        decays = [term for is_decoupled, term in terms if is_decoupled]
        if decays and recipe.updater.decays_first:
            w, decays = w - sum_of(decays), []
        factors = [p.cast(x, w.dtype) for x in scalars.factors[kind]]
        w = w - sum_of([recipe.updater.update(g, w, state, factors), *decays])
        for constraint in recipe.constraints:
            w = constraint.project(w)
        if MASTER_WEIGHT in state:
            state[MASTER_WEIGHT] = w
        return p.cast(w, weight.dtype)


def sum_of(values: Iterable[Value]) -> Value:
    return functools.reduce(p.add, values)


def _distinct(items: Iterable[_Item]) -> list[_Item]:
    """Not by hash, since a schedule may hold a dict."""
    found: list[_Item] = []
    for item in items:
        if item not in found:
            found.append(item)
    return found


def _scale_to_norm(grads: list[Value], to: NormLimit) -> Value:
    # In float64, since the gradients that need clipping are those whose squares may overflow.
    norm = p.sqrt(sum_of(grand_total(x * x) for x in (p.cast(g, FLOAT64) for g in grads)))
    return to.limit / p.maximum(norm, _LEAST_NORM if to.is_exact else to.limit)


def _scaled(g: Value, scales: Sequence[Value]) -> Value:
    return functools.reduce(lambda x, scale: x * p.cast(scale, x.dtype), scales, g)
