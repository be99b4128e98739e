"""Makes sure that updates are finite, before any is made.

To check an update in place is to read all the state and compute the update twice. So steps keep
bounds on the state, and interval arithmetic on the update rule usually shows that nothing can
overflow. Only when it does not is the update tried out, which also gives exact bounds again.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT32, Array
from samediff.core.errors import ExecutionError, Failure
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.promotion import widen
from samediff.primitives import Value
from samediff.runtime.stateful import StatefulFunction
from samediff.runtime.variant import Feed
from samediff.training.update_rule import UpdateRule
from samediff.transforms.intervals import Interval, finite_intervals

# Fault codes of a weight. 0 means that its gradient and its update are finite.
BAD_UPDATE, BAD_GRADIENT = 1, 2

# For the numbers of some weights of one type: bounds on their elements, and on each kind of state.
Bounds: TypeAlias = Mapping[tuple[int, ...], Sequence[Interval]]


class NonFiniteStepError(ExecutionError):
    """A gradient or an update is not finite. `StepProgram.faults` tells which."""


_NON_FINITE = Failure(NonFiniteStepError, "a gradient or an update is not finite")


def fault_codes(gradient: Value, old_weight: Value, new_arrays: Sequence[Value]) -> Value:
    """A fault code for each element."""
    # A weight that is infinite to begin with, such as a mask, is no fault.
    is_finite = functools.reduce(operator.and_, map(_is_finite, new_arrays))
    bad_update = p.cast(~is_finite & _is_finite(old_weight), INT32) * BAD_UPDATE
    return p.select(_is_finite(gradient), bad_update, BAD_GRADIENT)


def _is_finite(x: Value) -> Value:
    return p.absolute(widen(x)) < math.inf


def checked(x: Value, fault: Value) -> Value:
    """x, with a check that `fault` is 0. It fuses into the loop that computes x."""
    return p.select(p.equal(p.checked(fault, p.equal(fault, 0), _NON_FINITE), 0), x, 0)


def greatest(x: Value) -> Value:
    return p.reshape(p.reduce("max", x, range(x.ndim)), ())


class PendingUpdate(NamedTuple):
    """All that one weight's update in place reads, but for the step's scalars."""

    arrays: Sequence[Array]
    gradient: Array
    scales: Sequence[Array]
    # The greatest magnitude in the gradient.
    magnitude: Array


class InPlaceCheck:
    """Checks the updates in place of the weights that have these numbers."""

    def __init__(self, graph: Graph, rule: UpdateRule, like: Mapping[int, PendingUpdate]) -> None:
        self._rule = rule
        alike = defaultdict(list)
        for number, update in like.items():
            alike[update.gradient.dtype, rule.layout[number], rule.kind_of[number]].append(number)
        self._traces = {tuple(x): self._trace(x[0], like[x[0]]) for x in alike.values()}
        self._lengths = {number: len(_operands(update)) for number, update in like.items()}
        arrays = (x for update in like.values() for x in _operands(update))
        feeds = [Feed("an operand of an update", x.shape) for x in arrays]
        feeds.append(Feed("the step's scalars", (rule.scalar_count,)))
        self.trial = StatefulFunction(graph, [], [], "cpu", feeds, self._build_trial)

    def __call__(
        self, updates: Mapping[int, PendingUpdate], scalars: Array, before: Bounds
    ) -> Bounds:
        """Bounds on the state after these updates. Raises NonFiniteStepError."""
        after = {}
        for numbers, (parameters, results) in self._traces.items():
            own = [updates[number] for number in numbers]
            magnitude = np.max([x.magnitude for x in own])
            scales = [(x.min(), x.max()) for x in np.transpose([x.scales for x in own])]
            given = [(-magnitude, magnitude), *scales, *zip(scalars, scalars, strict=True)]
            known = dict(zip(parameters, [*before.get(numbers, ()), *given], strict=False))
            if numbers not in before or (bounds := finite_intervals(results, known)) is None:
                return self._try_out(updates, scalars)
            after[numbers] = bounds
        return after

    def _try_out(self, updates: Mapping[int, PendingUpdate], scalars: Array) -> Bounds:
        fed = (*(x for update in updates.values() for x in _operands(update)), scalars)
        ends = iter(self.trial.bound(fed)(fed))
        return {
            numbers: [(float(next(ends)), float(next(ends))) for _ in results]
            for numbers, (_, results) in self._traces.items()
        }

    def _trace(self, number: int, like: PendingUpdate) -> tuple[list[Value], list[Value]]:
        """The parameters and the results of the update of one element."""
        operands = [p.parameter(x.dtype, ()) for x in _operands(like)]
        scalars = [p.parameter(FLOAT64, ()) for _ in range(self._rule.scalar_count)]
        count = len(like.arrays)
        arrays, (gradient, *scales) = operands[:count], operands[count:]
        named = self._rule.named(iter(scalars))
        return operands + scalars, self._rule.updated(number, arrays, gradient, scales, named)

    def _build_trial(self, fed: Sequence[Value], leaf: Callable[[Tensor], Value]) -> list[Value]:
        """The least and the greatest of each kind of new array, none of which is stored."""
        rule, operands, new = self._rule, iter(fed), {}
        with rule.blame.active():
            scalars = rule.unpacked(fed[-1])
            for number, length in self._lengths.items():
                arrays = list(itertools.islice(operands, length - 1 - rule.scale_count))
                gradient, *scales = itertools.islice(operands, 1 + rule.scale_count)
                weight, *state = own = rule.updated(number, arrays, gradient, scales, scalars)
                new[number] = [checked(weight, fault_codes(gradient, arrays[0], own)), *state]
            ends = []
            for numbers in self._traces:
                for alike in zip(*(map(widen, new[x]) for x in numbers), strict=True):
                    ends.append(-functools.reduce(p.maximum, (greatest(-x) for x in alike)))
                    ends.append(functools.reduce(p.maximum, map(greatest, alike)))
            return ends


def _operands(update: PendingUpdate) -> list[Array]:
    return [*update.arrays, update.gradient, *update.scales]
