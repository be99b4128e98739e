"""Branches and loops over imported values, which may be tensor lists and handles too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, after, all_of
from samediff.formats.dataflow.stand_ins import ConsequentError, StandIns
from samediff.ops import arithmetic, control, shapes
from samediff.ops.checks import checked
from samediff.ops.variable import Variable

Side = Callable[[], Outcome]
Step = Callable[[list[Any]], Outcome]


class _UnwrittenError(Exception):
    """Only one side of a branch writes to a list, so the other lacks its elements' shape."""


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, TensorList):
        return [value.size] if value.rows is None else [value.size, value.rows]
    return [value] if isinstance(value, Variable) else []


def _refilled(value: Any, tensors: Iterator[Variable]) -> Any:
    if isinstance(value, TensorList):
        return replace(
            value, size=next(tensors), rows=None if value.rows is None else next(tensors)
        )
    return next(tensors) if isinstance(value, Variable) else value


def _packed(value: Any, sizes: Any = None) -> Any:
    if isinstance(value, TensorList) and (value.is_written or sizes is not None):
        return value.packed(sizes)
    return value


def _check_alike(a: Any, b: Any) -> None:
    if a is not b and not (type(a) is type(b) and isinstance(a, Variable | TensorList)):
        odd = b if isinstance(a, Variable) else a
        raise UnsupportedError(f"a branch or loop cannot choose between {odd} and another value")


def _is_affected(stand_ins: StandIns, outcome: Outcome) -> bool:
    return stand_ins.affect([*outcome.checks, *(x for y in outcome.values for x in _tensors(y))])


def branch(stand_ins: StandIns, test: Variable, then: Side, otherwise: Side) -> Outcome:
    """The outcome of the side that `test` chooses. A side may be converted several times."""
    affected: set[Side] = set()

    def watched(side: Side) -> Outcome:
        outcome = side()
        if _is_affected(stand_ins, outcome):
            affected.add(side)
        return outcome

    known = known_value(test)
    sides = None if known is None or known.size != 1 else [otherwise, then][:: -1 if known else 1]
    try:
        outcome = _either(test, lambda: watched(then), lambda: watched(otherwise))
        if sides is None or sides[1] not in affected:
            stand_ins.mark([*outcome.values, *outcome.checks] if affected else [])
            return outcome
    except SameDiffError as error:
        if not affected:
            raise
        if sides is None:
            raise ConsequentError(error.cause) from None
    # A frozen graph often has ops for training that we lack, on the side that is not taken.
    taken, is_same = sides[0](), test == known
    check = checked(is_same, is_same, "the other side of this branch is not supported")
    return Outcome(taken.values, [*taken.checks, check])


def _either(test: Variable, then: Side, otherwise: Side) -> Outcome:
    try:
        return _branch(test, then, otherwise, {})
    except _UnwrittenError:
        # Converted outside the branch, the sides give shapes. Their elements are never computed.
        sizes = {
            position: x.element_sizes()
            for side in (then, otherwise)
            for position, x in enumerate(side().values)
            if isinstance(x, TensorList) and x.is_written
        }
        return _branch(test, then, otherwise, sizes)


def _branch(test: Variable, then: Side, otherwise: Side, sizes: dict[int, Any]) -> Outcome:
    graph, sides, has_checks = test.tensor.graph, [], []

    def record(side: Side) -> list[Variable]:
        outcome = side()
        sides.append([_packed(x, sizes.get(i)) for i, x in enumerate(outcome.values)])
        has_checks.append(bool(outcome.checks))
        if len(sides[0]) != len(sides[-1]):
            raise FormatError(f"the branches give {len(sides[0])} and {len(sides[-1])} results")
        for a, b in zip(sides[0], sides[-1], strict=True):
            _check_alike(a, b)
            if len(_tensors(a)) != len(_tensors(b)):
                raise _UnwrittenError
        check = all_of(outcome.checks or [add_constant(graph, np.True_)])
        return [*(x for value in sides[-1] for x in _tensors(value)), check]

    *made, check = control.add_cond(
        graph, test, lambda: record(then), lambda: record(otherwise), None
    )
    first, second = ([x for value in side for x in _tensors(value)] for side in sides)
    # What both sides take from outside keeps all that is known of it.
    chosen = iter([a if a is b else x for a, b, x in zip(first, second, made, strict=True)])
    return Outcome([_refilled(x, chosen) for x in sides[0]], [check] * any(has_checks))


@dataclass(frozen=True)
class _Carry:
    """A loop variable, and which of its tensors an iteration changes."""

    first: Any
    changes: Sequence[bool]

    def changing(self, value: Any) -> list[Variable]:
        if not any(self.changes):
            return []
        # A hollow list has a size alone, whatever replaces it.
        tensors = _tensors(_packed(value))[: len(self.changes)]
        if len(tensors) < len(self.changes):
            raise UnsupportedError("a loop cannot replace a list with one that is unwritten")
        return [x for x, changes in zip(tensors, self.changes, strict=True) if changes]

    def filled(self, tensors: Iterator[Variable]) -> Any:
        if not any(self.changes):
            return self.first
        pairs = zip(_tensors(self.first), self.changes, strict=True)
        return _refilled(self.first, iter([next(tensors) if new else x for x, new in pairs]))


def loop(stand_ins: StandIns, test: Step, body: Step, init: Sequence[Any]) -> Outcome:
    """`while test(values): values = body(values)`. Each function is converted several times.

    One iteration is first converted outside the loop. It shows which variables change, and gives
    the shape of what is written to lists. Its elements are never computed.
    """
    before = list(map(_distinct, init))
    trial = body(before)
    if len(trial.values) != len(init):
        raise FormatError(f"the loop has {len(init)} variables, but got {len(trial.values)} back")
    if not _is_affected(stand_ins, trial):
        return _planned_loop(test, body, init, before, trial)
    try:
        outcome = _planned_loop(test, body, init, before, trial)
    except SameDiffError as error:
        raise ConsequentError(error.cause) from None
    stand_ins.mark([*outcome.values, *outcome.checks])
    return outcome


def _planned_loop(
    test: Step, body: Step, init: Sequence[Any], before: Sequence[Any], trial: Outcome
) -> Outcome:
    tensors = [x for x in init if isinstance(x, Variable)]
    carries, growing = [], {}
    for position, (first, old, new) in enumerate(zip(init, before, trial.values, strict=True)):
        _check_alike(old, new)
        if new is old or not isinstance(first, TensorList):
            carries.append(_Carry(first, [new is not old]))
            continue
        sizes, resizes = (
            new.element_sizes(tensors) if new.is_written else None,
            new.size is not old.size,
        )
        if resizes and not (first.has_room or first.is_hollow):
            growing[position] = sizes
            first = TensorList(first.dtype, first.size, is_hollow=True)
        else:
            first = _packed(first, sizes)
        carries.append(_Carry(first, [resizes, True][: len(_tensors(first))]))
    outcome = _loop(test, body, carries, bool(trial.checks))
    if not growing:
        return outcome
    # That pass has measured the lists that grow, so a second can fill them.
    for position, sizes in growing.items():
        room = arithmetic.maximum(init[position].size, outcome.values[position].size)
        carries[position] = _Carry(init[position].with_room(room, sizes), [True, True])
    outcome = _loop(test, body, carries, bool(trial.checks))
    values = [x.trimmed() if i in growing else x for i, x in enumerate(outcome.values)]
    return Outcome(values, outcome.checks)


def _distinct(value: Any) -> Any:
    """An equal value that the body can give back only by handing it on."""
    if isinstance(value, TensorList):
        return replace(value, size=shapes.identity(value.size))
    return shapes.identity(value) if isinstance(value, Variable) else value


def _loop(test: Step, body: Step, carries: Sequence[_Carry], has_checks: bool) -> Outcome:
    def values(tensors: Sequence[Variable]) -> list[Any]:
        supply = iter(tensors)
        return [carry.filled(supply) for carry in carries]

    def flat(given: Sequence[Any]) -> list[Variable]:
        return [
            x for carry, value in zip(carries, given, strict=True) for x in carry.changing(value)
        ]

    def goes_on(*tensors: Variable) -> Variable:
        outcome = test(values(tensors))
        if [type(x) for x in outcome.values] != [Variable]:
            raise FormatError("a loop's condition must be one tensor")
        return after(outcome.values[0], outcome.checks)

    def step(*tensors: Variable) -> list[Variable]:
        outcome = body(values(tensors))
        checks = [all_of([tensors[-1], *outcome.checks]).all()] if has_checks else []
        return [*flat(outcome.values), *checks]

    start = flat([carry.first for carry in carries])
    if not start:
        raise UnsupportedError("no variable of the loop changes")
    graph = start[0].tensor.graph
    start += [add_constant(graph, np.True_)] if has_checks else []
    finals = control.add_while_loop(graph, goes_on, step, start, None)
    return Outcome(values(finals), finals[-1:] if has_checks else ())
