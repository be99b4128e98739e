"""Vectorised branches and while loops whose condition differs among the examples.

All examples run the body, and a select keeps the results of the active ones. An idle example runs
on the data of an active one, since its own might raise an error or make a gradient NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.ir.regions import instantiate, of_kind
from samediff.ir.traversal import walk
from samediff.ir.value import Label, Labelled, Region, Value
from samediff.primitives.control_flow import INDEX, TEST, branch
from samediff.primitives.loops import while_loop


def _where(is_active: Value, x: Value, y: Value) -> Value:
    return p.select(p.respell(is_active, (*is_active.shape, *[1] * (x.ndim - 1))), x, y)


def _any(is_active: Value) -> Value:
    return p.reshape(p.reduce("max", is_active, [0]), ())


def _run_active(
    region: Region, arguments: Labelled, mapped: Collection[Label], is_active: Value
) -> Labelled:
    """At least one example must be active."""
    stand_in = p.reduce("max", p.select(is_active, p.iota(is_active.shape[0]), 0), [0])
    safe = {
        label: _where(is_active, x, p.stop_gradient(p.gather(x, stand_in, 0)))
        for label, x in arguments.items()
        if label in mapped and label in region.parameters
    }
    return instantiate(region, arguments | safe)


def both_sides(
    sides: Sequence[Region], inputs: Labelled, mapped: Collection[Label], labels: Sequence[Label]
) -> Labelled:
    """These results of a branch. A side that no example takes is skipped."""

    def run(side: Region, takes: Value) -> Labelled:
        results = _run_active(side, inputs, mapped, takes)
        return {("value", n): results[label] for n, label in enumerate(labels)}

    def skip(side: Region) -> Labelled:
        return {("value", n): p.zeros_like(side.results[label]) for n, label in enumerate(labels)}

    test = inputs[TEST]
    then, otherwise = (
        branch(_any(takes), functools.partial(run, side, takes), functools.partial(skip, side))
        for side, takes in zip(sides, (test, ~test), strict=True)
    )
    return {k: _where(test, then["value", n], otherwise["value", n]) for n, k in enumerate(labels)}


def indexes(loop: Value) -> bool:
    """Whether it reads or writes parts of arrays, which a select in each iteration would copy."""
    values = walk(x for region in loop.regions for x in region.results.values())
    return any(x.primitive.indexed_by is not None and x.inputs[0].size != 1 for x in values)


def until_all_end(
    regions: Sequence[Region], inputs: Labelled, mapped: Collection[Label]
) -> Labelled:
    """The final carries of a while loop, all of which are mapped."""
    (test, body), carries = regions, of_kind("carry", inputs)

    def step(state: Sequence[Value]) -> list[Value]:
        index, is_active, *values = state
        old = dict(zip(carries, values, strict=True))
        results = _run_active(body, inputs | old | {INDEX: index}, mapped, is_active)
        new = {label: _where(is_active, results[label], x) for label, x in old.items()}
        goes_on = _run_active(test, inputs | new | {INDEX: index + 1}, mapped, is_active)[TEST]
        return [index + 1, is_active & goes_on, *new.values()]

    zero = p.constant(0, INT64)
    start = [zero, instantiate(test, inputs | {INDEX: zero})[TEST], *carries.values()]
    finals = while_loop(lambda state: _any(state[1]), step, start)[2:]
    return dict(zip(carries, finals, strict=True))
