"""Builds a while loop or a scan from an imported loop over tensors, lists and handles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow.flatten import (
    check_same_kind,
    flatten_value,
    is_tainted,
    packed,
    same_layout,
    unflatten_value,
)
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, all_of, with_checks
from samediff.formats.dataflow.stubs import SecondaryError, Stubs
from samediff.formats.dataflow.trials import Trial, carry_type, try_iteration
from samediff.formats.dataflow.trip_count import TripCount, find_trip_count, single_write
from samediff.graph.graph import StaticType
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import scatters
from samediff.shapes.sizes import unknown

Step = Callable[[list[Any]], Outcome]

_MAX_UNROLLED = 256


@dataclass(frozen=True)
class _Carry:
    """A loop variable, and which of its tensors an iteration changes."""

    first: Any
    changes: Sequence[bool]
    # The types with which the body sees those tensors.
    types: Sequence[StaticType]

    def changing(self, value: Any) -> list[Variable]:
        old = flatten_value(self.first)
        if any(self.changes):
            parts = getattr(self.first, "parts", None)
            value = packed(value, parts and parts.part)
        new = flatten_value(value)
        if len(new) < len(old):
            raise UnsupportedError("a loop cannot replace a list with one that is unwritten")
        if not same_layout(self.first, value):
            raise UnsupportedError("the shapes in a list change only after the first iteration")
        triples = list(zip(old, new, self.changes, strict=True))
        if any(a is not b and not changes for a, b, changes in triples):
            raise UnsupportedError("a variable of the loop changes only after the first iteration")
        return [x for _, x, changes in triples if changes]

    def filled(self, tensors: Iterator[Variable]) -> Any:
        if not any(self.changes):
            return self.first
        pairs = zip(flatten_value(self.first), self.changes, strict=True)
        return unflatten_value(self.first, iter([next(tensors) if new else x for x, new in pairs]))


def loop(stubs: Stubs, test: Step, body: Step, init: Sequence[Any]) -> Outcome:
    """Add `while test(values): values = body(values)`. Each function is converted several times."""
    trial = try_iteration(body, init)
    if trial.changes_a_rank and (unrolled := _unrolled(test, body, init)):
        return unrolled
    if not is_tainted(stubs, trial.outcome):
        return _rolled_loop(test, body, init, trial)
    try:
        outcome = _rolled_loop(test, body, init, trial)
    except SameDiffError as error:
        raise SecondaryError(error.cause) from None
    stubs.taint([*outcome.values, *outcome.checks])
    return outcome


def _unrolled(test: Step, body: Step, init: Sequence[Any]) -> Outcome | None:
    """Unroll a loop that changes a rank, if constants decide on few enough iterations."""
    outcome = Outcome(init)
    for _ in range(_MAX_UNROLLED + 1):
        keep_going = known_value(_condition(test(list(outcome.values))))
        if keep_going is None or keep_going.size != 1:
            break
        if not keep_going:
            return outcome
        next_values = body(list(outcome.values))
        outcome = Outcome(next_values.values, [*outcome.checks, *next_values.checks])
    return None


def _condition(outcome: Outcome) -> Variable:
    if [type(x) for x in outcome.values] != [Variable]:
        raise FormatError("a loop's condition must be one tensor")
    return with_checks(outcome.values[0], outcome.checks)


def _rolled_loop(test: Step, body: Step, init: Sequence[Any], trial: Trial) -> Outcome:
    tensors, after = [x for x in init if isinstance(x, Variable)], trial.outcome.values
    carries = []
    for first, old, new in zip(init, trial.before, after, strict=True):
        check_same_kind(old, new)
        if new is old:
            carries.append(_Carry(first, [False] * len(flatten_value(first)), []))
        elif isinstance(first, TensorList):
            sizes = trial.element_sizes(new, tensors)
            carries.append(_list_carry(packed(first, sizes), new.size is not old.size))
        else:
            carries.append(_Carry(first, [True], [carry_type(old, new)]))
    count = find_trip_count(_condition(test(list(trial.before))), trial.before, after)
    return _Loop(test, body, carries, bool(trial.outcome.checks)).add(count)


def _list_carry(first: TensorList, resizes: bool) -> _Carry:
    size, *contents = control.carry_types(flatten_value(first))
    if resizes or first.parts is not None:
        contents = [replace(x, shape=x.shape and (unknown(), *x.shape[1:])) for x in contents]
    return _Carry(first, [resizes] + [True] * len(contents), [size] * resizes + contents)


@dataclass(frozen=True)
class _Loop:
    """A loop that carries only the tensors that change.

    With `has_checks`, one more bool carry accumulates the body's assertions.
    """

    test: Step
    body: Step
    carries: Sequence[_Carry]
    has_checks: bool

    def add(self, count: TripCount | None) -> Outcome:
        start = self._flat([carry.first for carry in self.carries])
        if not start:
            raise UnsupportedError("no variable of the loop changes")
        graph = start[0].tensor.graph
        start += [add_constant(graph, np.True_)] if self.has_checks else []
        types = [x for carry in self.carries for x in carry.types]
        types += control.carry_types(start[len(types) :])
        if count is None:
            finals = control.add_while_loop(
                graph,
                lambda *tensors: _condition(self.test(self._values(tensors))),
                lambda *tensors: self._step(self._values(tensors), tensors[-1]),
                start,
                None,
                types,
            )
        else:
            finals = self._scan(start, types, count)
        return Outcome(self._values(finals), finals[-1:] if self.has_checks else ())

    def _values(self, tensors: Sequence[Variable]) -> list[Any]:
        supply = iter(tensors)
        return [carry.filled(supply) for carry in self.carries]

    def _flat(self, values: Sequence[Any]) -> list[Variable]:
        pairs = zip(self.carries, values, strict=True)
        return [x for carry, value in pairs for x in carry.changing(value)]

    def _step(
        self, values: list[Any], check: Variable, counters: Sequence[int] = ()
    ) -> list[Variable]:
        outcome = self.body(values)
        if not self.has_checks:
            return self._flat(outcome.values)
        # A counter may depend on an assertion. A scan has no test to read it, so read it here.
        counted = [outcome.values[position] > 0 for position in counters]
        return [*self._flat(outcome.values), all_of([check, *outcome.checks, *counted]).all()]

    def _scan(
        self, start: list[Variable], types: list[StaticType], count: TripCount
    ) -> list[Variable]:
        """Add the loop as a scan. Lists are still carried, and dropped later if unread."""
        scanned = {
            position: rows[: count.steps]
            for position, carry in enumerate(self.carries)
            if not any(carry.changes)
            and (rows := getattr(carry.first, "rows", None)) is not None
            and (rows.tensor.type.shape or (None,))[0] in count.limits
        }

        def step(tensors: list[Variable], slices: dict[int, Variable]) -> tuple[Any, Any]:
            values = self._values(tensors)
            for position, row in slices.items():
                keys = [(values[position].rows.tensor, values[i].tensor) for i in count.counters]
                values[position] = replace(values[position], scan_slices=dict.fromkeys(keys, row))
            next_values = self._step(values, tensors[-1], count.counters)
            return next_values, list(map(single_write, tensors, next_values))

        graph = count.steps.tensor.graph
        finals, writes = control.add_scan(
            graph, step, start, scanned, count.steps, False, None, types
        )
        return [
            scatters.scatter_update(first, *write) if write else final
            for first, final, write in zip(start, finals, writes, strict=True)
        ]
