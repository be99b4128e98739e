"""Loops over imported values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow.carried import check_alike, is_affected, packed, refilled, tensors_of
from samediff.formats.dataflow.counting import Count, count_of, single_write
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, after, all_of
from samediff.formats.dataflow.unsupported import ConsequentError, StandIns
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, control, scatters, shapes
from samediff.shapes.sizes import bounds

Step = Callable[[list[Any]], Outcome]

_MOST_UNROLLED = 256


@dataclass(frozen=True)
class _Carry:
    """A loop variable, and which of its tensors an iteration changes."""

    first: Any
    changes: Sequence[bool]

    def changing(self, value: Any) -> list[Variable]:
        old, new = tensors_of(self.first), tensors_of(packed(value) if any(self.changes) else value)
        if len(new) < len(old):
            raise UnsupportedError("a loop cannot replace a list with one that is unwritten")
        # A hollow list has a size alone, whatever replaces it.
        triples = list(zip(old, new, self.changes, strict=False))
        if any(a is not b and not changes for a, b, changes in triples):
            raise UnsupportedError("a variable of the loop changes only after the first iteration")
        return [x for _, x, changes in triples if changes]

    def filled(self, tensors: Iterator[Variable]) -> Any:
        if not any(self.changes):
            return self.first
        pairs = zip(tensors_of(self.first), self.changes, strict=True)
        return refilled(self.first, iter([next(tensors) if new else x for x, new in pairs]))


def loop(stand_ins: StandIns, test: Step, body: Step, init: Sequence[Any]) -> Outcome:
    """`while test(values): values = body(values)`. Each function is converted several times.

    One iteration is first converted outside the loop. It shows which variables change, and gives
    the shape of what is written to lists. Its elements are never computed.
    """
    before = list(map(_distinct, init))
    trial = body(before)
    if len(trial.values) != len(init):
        raise FormatError(f"the loop has {len(init)} variables, but got {len(trial.values)} back")
    if any(map(_changes_shape, before, trial.values)) and (whole := _unrolled(test, body, init)):
        return whole
    if not is_affected(stand_ins, trial):
        return _planned_loop(test, body, init, before, trial)
    try:
        outcome = _planned_loop(test, body, init, before, trial)
    except SameDiffError as error:
        raise ConsequentError(error.cause) from None
    stand_ins.mark([*outcome.values, *outcome.checks])
    return outcome


def _changes_shape(old: Any, new: Any) -> bool:
    """Whether a size is seen to rise or fall. Two sizes that are merely unknown do not count."""
    if not (isinstance(old, Variable) and isinstance(new, Variable)):
        return False
    first, second = old.tensor.type.shape, new.tensor.type.shape
    if first is None or second is None:
        return False
    gaps = [bounds(a - b) for a, b in zip(first, second, strict=False) if a != b]
    return len(first) != len(second) or any(low >= 0 or high <= 0 for low, high in gaps)


def _unrolled(test: Step, body: Step, init: Sequence[Any]) -> Outcome | None:
    """The iterations one after another, if constants decide that there are not too many."""
    outcome = Outcome(init)
    for _ in range(_MOST_UNROLLED + 1):
        goes_on = known_value(_condition(test(list(outcome.values))))
        if goes_on is None or goes_on.size != 1:
            break
        if not goes_on:
            return outcome
        following = body(list(outcome.values))
        outcome = Outcome(following.values, [*outcome.checks, *following.checks])
    return None


def _condition(outcome: Outcome) -> Variable:
    if [type(x) for x in outcome.values] != [Variable]:
        raise FormatError("a loop's condition must be one tensor")
    return after(outcome.values[0], outcome.checks)


def _planned_loop(
    test: Step, body: Step, init: Sequence[Any], before: Sequence[Any], trial: Outcome
) -> Outcome:
    tensors = [x for x in init if isinstance(x, Variable)]
    carries, growing = [], {}
    for position, (first, old, new) in enumerate(zip(init, before, trial.values, strict=True)):
        check_alike(old, new)
        if new is old or not isinstance(first, TensorList):
            carries.append(_Carry(first, [new is not old] * len(tensors_of(first))))
            continue
        sizes = new.element_sizes(tensors) if new.is_written else None
        resizes = new.size is not old.size
        if resizes and not (first.has_room or first.is_hollow):
            growing[position] = sizes
            first = TensorList(first.dtype, first.size, is_hollow=True)
        else:
            first = packed(first, sizes)
        carries.append(_Carry(first, [resizes, True][: len(tensors_of(first))]))
    count = count_of(_condition(test(list(before))), before, trial.values)
    outcome = _Loop(test, body, carries, bool(trial.checks)).add(count)
    if not growing:
        return outcome
    # That pass has measured the lists that grow, so a second can fill them.
    for position, sizes in growing.items():
        room = arithmetic.maximum(init[position].size, outcome.values[position].size)
        carries[position] = _Carry(init[position].with_room(room, sizes), [True, True])
    outcome = _Loop(test, body, carries, bool(trial.checks)).add(count)
    values = [x.trimmed() if i in growing else x for i, x in enumerate(outcome.values)]
    return Outcome(values, outcome.checks)


def _distinct(value: Any) -> Any:
    """An equal value that the body can give back only by handing it on."""
    if isinstance(value, TensorList):
        return replace(value, size=shapes.identity(value.size))
    return shapes.identity(value) if isinstance(value, Variable) else value


@dataclass(frozen=True)
class _Loop:
    """The loop over the tensors that change. With `has_checks`, a last bool gathers the checks."""

    test: Step
    body: Step
    carries: Sequence[_Carry]
    has_checks: bool

    def add(self, count: Count | None) -> Outcome:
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
        # A counter may wait for a check, and in a scan no test reads it.
        counted = [outcome.values[position] > 0 for position in counters]
        return [*self._flat(outcome.values), all_of([check, *outcome.checks, *counted]).all()]

    def _scan(self, start: list[Variable], count: Count) -> list[Variable]:
        """A list is still carried, in case the body reads it, but is dropped if nothing does."""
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
                values[position] = replace(values[position], at_hand=dict.fromkeys(keys, row))
            following = self._step(values, tensors[-1], count.counters)
            return following, list(map(single_write, tensors, following))

        graph = count.steps.tensor.graph
        finals, writes = control.add_scan(graph, step, start, scanned, count.steps, False, None)
        return [
            scatters.scatter_update(first, *write) if write else final
            for first, final, write in zip(start, finals, writes, strict=True)
        ]
