"""Builds a `cond` from imported branches, whose values may be tensors, lists or handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL
from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.formats.constants import add_constant, present_value
from samediff.formats.dataflow.flatten import (
    check_same_kind,
    flatten_value,
    is_tainted,
    packed,
    same_layout,
    unflatten_value,
)
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome, all_of
from samediff.formats.dataflow.stubs import SecondaryError, Stubs
from samediff.formats.sequences import PartType
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops.checks import checked

BranchBody = Callable[[], Outcome]


class _LayoutError(UnsupportedError):
    """The sides of a branch hold a list in different ways, as when only one writes to it."""


def branch(stubs: Stubs, test: Variable, then: BranchBody, otherwise: BranchBody) -> Outcome:
    """Add `then() if test else otherwise()`. Each side may be converted several times."""
    tainted_sides: set[BranchBody] = set()

    def tracked(side: BranchBody) -> Outcome:
        outcome = side()
        if is_tainted(stubs, outcome):
            tainted_sides.add(side)
        return outcome

    known = present_value(test)
    sides = None if known is None or known.size != 1 else [otherwise, then][:: -1 if known else 1]
    try:
        outcome = _cond_with_list_shapes(test, lambda: tracked(then), lambda: tracked(otherwise))
        if sides is None or sides[1] not in tainted_sides:
            stubs.taint([*outcome.values, *outcome.checks] if tainted_sides else [])
            return outcome
    except SameDiffError as error:
        if not tainted_sides:
            raise
        if sides is None:
            raise SecondaryError(error.cause) from None
    # A frozen graph often has unsupported training ops on the side that is not taken. Convert only
    # the side that the constant selects, and check at run time that it is still selected.
    taken, is_same = sides[0](), test == known
    check = checked(is_same, is_same, "the other side of this branch is not supported")
    return Outcome(taken.values, [*taken.checks, check])


def choose(stubs: Stubs, index: Variable, sides: Sequence[BranchBody], first: int = 0) -> Outcome:
    """Add a switch over `sides`, as a tree of branches. An index out of range selects the last."""
    if len(sides) == 1:
        return sides[0]()
    if index.dtype == BOOL:
        return branch(stubs, index, sides[1], sides[0])
    half = len(sides) // 2
    return branch(
        stubs,
        (index >= 0) & (index < first + half),
        lambda: choose(stubs, index, sides[:half], first),
        lambda: choose(stubs, index, sides[half:], first + half),
    )


def _cond_with_list_shapes(test: Variable, then: BranchBody, otherwise: BranchBody) -> Outcome:
    try:
        return _cond(test, then, otherwise, {})
    except _LayoutError:
        # Convert both sides outside the branch to learn the element shapes. That code never runs.
        sizes: dict[int, Any] = {}
        for position, x in (
            each for side in (then, otherwise) for each in enumerate(side().values)
        ):
            if isinstance(x, TensorList) and x.is_written:
                own, other = x.element_sizes(), sizes.get(position)
                if isinstance(other, PartType):
                    own = other | own if isinstance(own, PartType) else other
                sizes[position] = own
        return _cond(test, then, otherwise, sizes)


def _cond(
    test: Variable, then: BranchBody, otherwise: BranchBody, sizes: dict[int, Any]
) -> Outcome:
    graph, sides, has_checks = test.tensor.graph, [], []

    def record(side: BranchBody) -> list[Variable]:
        outcome = side()
        sides.append([packed(x, sizes.get(i)) for i, x in enumerate(outcome.values)])
        has_checks.append(bool(outcome.checks))
        if len(sides[0]) != len(sides[-1]):
            raise FormatError(f"the branches give {len(sides[0])} and {len(sides[-1])} results")
        for a, b in zip(sides[0], sides[-1], strict=True):
            check_same_kind(a, b)
            if not same_layout(a, b):
                raise _LayoutError("its branches give lists whose elements differ in shape")
        check = all_of(outcome.checks or [add_constant(graph, np.True_)])
        return [*(x for value in sides[-1] for x in flatten_value(value)), check]

    *made, check = control.add_cond(
        graph, test, lambda: record(then), lambda: record(otherwise), None
    )
    first, second = ([x for value in side for x in flatten_value(value)] for side in sides)
    # An outer tensor that both sides return is used directly, which keeps its static type.
    chosen = iter([a if a is b else x for a, b, x in zip(first, second, made, strict=True)])
    values = [
        replace(a, written=(*a.written, *b.written))
        if isinstance(a, TensorList) and a is not b
        else a
        for a, b in zip(*sides, strict=True)
    ]
    return Outcome([unflatten_value(x, chosen) for x in values], [check] * any(has_checks))
