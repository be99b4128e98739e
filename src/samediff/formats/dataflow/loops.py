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
    unflatten_value,
)
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, all_of, with_checks
from samediff.formats.dataflow.stubs import SecondaryError, Stubs
from samediff.formats.dataflow.trip_count import TripCount, find_trip_count, single_write
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, scatters, shapes
from samediff.shapes.sizes import bounds

Step = Callable[[list[Any]], Outcome]

_MAX_UNROLLED = 256


@dataclass(frozen=True)
class _Carry:
    """A loop variable, and which of its tensors an iteration changes."""

    first: Any
    changes: Sequence[bool]

    def changing(self, value: Any) -> list[Variable]:
        old = flatten_value(self.first)
        new = flatten_value(packed(value) if any(self.changes) else value)
        if len(new) < len(old):
            raise UnsupportedError("a loop cannot replace a list with one that is unwritten")
        # A size-only list carries just its size, whatever replaces it.
        triples = list(zip(old, new, self.changes, strict=False))
        if any(a is not b and not changes for a, b, changes in triples):
            raise UnsupportedError("a variable of the loop changes only after the first iteration")
        return [x for _, x, changes in triples if changes]

    def filled(self, tensors: Iterator[Variable]) -> Any:
        if not any(self.changes):
            return self.first
        pairs = zip(flatten_value(self.first), self.changes, strict=True)
        return unflatten_value(self.first, iter([next(tensors) if new else x for x, new in pairs]))


def loop(stubs: Stubs, test: Step, body: Step, init: Sequence[Any]) -> Outcome:
    """Add `while test(values): values = body(values)`. Each function is converted several times.

    One trial iteration is first converted outside the loop. The trial shows which variables change
    and the shape of what is written to lists. It never runs.
    """
    before = list(map(_fresh_copy, init))
    trial = body(before)
    if len(trial.values) != len(init):
        raise FormatError(f"the loop has {len(init)} variables, but got {len(trial.values)} back")
    if any(map(_changes_shape, before, trial.values)) and (unrolled := _unrolled(test, body, init)):
        return unrolled
    if not is_tainted(stubs, trial):
        return _rolled_loop(test, body, init, before, trial)
    try:
        outcome = _rolled_loop(test, body, init, before, trial)
    except SameDiffError as error:
        raise SecondaryError(error.cause) from None
    stubs.taint([*outcome.values, *outcome.checks])
    return outcome


def _changes_shape(old: Any, new: Any) -> bool:
    """Whether the rank changes, or a size provably grows or shrinks."""
    if not (isinstance(old, Variable) and isinstance(new, Variable)):
        return False
    first, second = old.tensor.type.shape, new.tensor.type.shape
    if first is None or second is None:
        return False
    gaps = [bounds(a - b) for a, b in zip(first, second, strict=False) if a != b]
    return len(first) != len(second) or any(low >= 0 or high <= 0 for low, high in gaps)


def _unrolled(test: Step, body: Step, init: Sequence[Any]) -> Outcome | None:
    """Unroll the loop, if constants decide its trip count and that is small enough."""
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


def _rolled_loop(
    test: Step, body: Step, init: Sequence[Any], before: Sequence[Any], trial: Outcome
) -> Outcome:
    tensors = [x for x in init if isinstance(x, Variable)]
    carries, growing = [], {}
    for position, (first, old, new) in enumerate(zip(init, before, trial.values, strict=True)):
        check_same_kind(old, new)
        if new is old or not isinstance(first, TensorList):
            carries.append(_Carry(first, [new is not old] * len(flatten_value(first))))
            continue
        sizes = new.element_sizes(tensors) if new.is_written else None
        resizes = new.size is not old.size
        if resizes and not (first.is_preallocated or first.is_size_only):
            growing[position] = sizes
            first = TensorList(first.dtype, first.size, is_size_only=True)
        else:
            first = packed(first, sizes)
        carries.append(_Carry(first, [resizes, True][: len(flatten_value(first))]))
    count = find_trip_count(_condition(test(list(before))), before, trial.values)
    outcome = _Loop(test, body, carries, bool(trial.checks)).add(count)
    if not growing:
        return outcome
    # The first loop has found the final sizes of the growing lists. A second one fills them.
    for position, sizes in growing.items():
        capacity = arithmetic.maximum(init[position].size, outcome.values[position].size)
        carries[position] = _Carry(init[position].with_capacity(capacity, sizes), [True, True])
    outcome = _Loop(test, body, carries, bool(trial.checks)).add(count)
    values = [x.trimmed() if i in growing else x for i, x in enumerate(outcome.values)]
    return Outcome(values, outcome.checks)


def _fresh_copy(value: Any) -> Any:
    """A copy with its own identity, so that `is` shows whether the body passes it on unchanged."""
    if isinstance(value, TensorList):
        return replace(value, size=shapes.identity(value.size))
    return shapes.identity(value) if isinstance(value, Variable) else value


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
        if count is None:
            finals = control.add_while_loop(
                graph,
                lambda *tensors: _condition(self.test(self._values(tensors))),
                lambda *tensors: self._step(self._values(tensors), tensors[-1]),
                start,
                None,
            )
        else:
            finals = self._scan(start, count)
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

    def _scan(self, start: list[Variable], count: TripCount) -> list[Variable]:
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
        finals, writes = control.add_scan(graph, step, start, scanned, count.steps, False, None)
        return [
            scatters.scatter_update(first, *write) if write else final
            for first, final, write in zip(start, finals, writes, strict=True)
        ]
