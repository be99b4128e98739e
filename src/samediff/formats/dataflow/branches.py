"""Branches over imported values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL
from samediff.core.errors import FormatError, SameDiffError
from samediff.formats.constants import add_constant, present_value
from samediff.formats.dataflow.carried import check_alike, is_affected, packed, refilled, tensors_of
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, all_of
from samediff.formats.dataflow.unsupported import ConsequentError, StandIns
from samediff.graph_api.variable import Variable
from samediff.ops import control
from samediff.ops.checks import checked

Side = Callable[[], Outcome]


class _UnwrittenError(Exception):
    """Only one side of a branch writes to a list, so the other lacks its elements' shape."""


def branch(stand_ins: StandIns, test: Variable, then: Side, otherwise: Side) -> Outcome:
    """The outcome of the side that `test` chooses. A side may be converted several times."""
    affected: set[Side] = set()

    def watched(side: Side) -> Outcome:
        outcome = side()
        if is_affected(stand_ins, outcome):
            affected.add(side)
        return outcome

    known = present_value(test)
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


def choose(stand_ins: StandIns, index: Variable, sides: Sequence[Side], first: int = 0) -> Outcome:
    """The side at a position, which may be a bool. Any that is out of range chooses the last."""
    if len(sides) == 1:
        return sides[0]()
    if index.dtype == BOOL:
        return branch(stand_ins, index, sides[1], sides[0])
    half = len(sides) // 2
    return branch(
        stand_ins,
        (index >= 0) & (index < first + half),
        lambda: choose(stand_ins, index, sides[:half], first),
        lambda: choose(stand_ins, index, sides[half:], first + half),
    )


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
        sides.append([packed(x, sizes.get(i)) for i, x in enumerate(outcome.values)])
        has_checks.append(bool(outcome.checks))
        if len(sides[0]) != len(sides[-1]):
            raise FormatError(f"the branches give {len(sides[0])} and {len(sides[-1])} results")
        for a, b in zip(sides[0], sides[-1], strict=True):
            check_alike(a, b)
            if len(tensors_of(a)) != len(tensors_of(b)):
                raise _UnwrittenError
        check = all_of(outcome.checks or [add_constant(graph, np.True_)])
        return [*(x for value in sides[-1] for x in tensors_of(value)), check]

    *made, check = control.add_cond(
        graph, test, lambda: record(then), lambda: record(otherwise), None
    )
    first, second = ([x for value in side for x in tensors_of(value)] for side in sides)
    # What both sides take from outside keeps all that is known of it.
    chosen = iter([a if a is b else x for a, b, x in zip(first, second, made, strict=True)])
    return Outcome([refilled(x, chosen) for x in sides[0]], [check] * any(has_checks))
