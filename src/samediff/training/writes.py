"""What a step that has passed its checks writes, and the program that updates weights in place.

A slot is one array of the training state. They are numbered in the order in which they are fed:
each weight with its updater state, and then the running statistics.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.primitives import Value
from samediff.runtime.stateful import StatefulFunction
from samediff.runtime.variant import Feed
from samediff.training.finiteness import Bounds, InPlaceCheck, PendingUpdate
from samediff.training.update_rule import UpdateRule

# What the step's first program gives for a weight: its new arrays; or the ids that were looked up
# and the new rows of each array; or its gradient and clipping scales, for the second program, and
# the gradient's greatest magnitude.
FRESH, ROWS, IN_PLACE = range(3)


class Writes(NamedTuple):
    # Slots, with their new arrays.
    fresh: list[tuple[int, Array]]
    # Slots, with the ids of some rows and a matrix of their new values.
    rows: list[tuple[int, Array, Array]]
    overwritten: Sequence[int] = ()
    # Takes a buffer for each of those slots, and updates it.
    overwrite: Callable[[Sequence[Array]], object] | None = None
    # What is known of the overwritten slots afterwards.
    bounds: Bounds | None = None


class Writer:
    """Turns the first program's results into `Writes`, given the form of each weight."""

    def __init__(
        self,
        graph: Graph,
        rule: UpdateRule,
        feeds: Sequence[Feed],
        slots: Sequence[range],
        forms: Sequence[int],
    ) -> None:
        """`feeds` are the state and then the scalars, and `slots` are those of each weight."""
        self._graph, self._rule, self._slots = graph, rule, slots
        self._forms = [(feeds[own[0]].name, form) for own, form in zip(slots, forms, strict=True)]
        self._fresh: list[tuple[int, int]] = []
        self._rows: list[tuple[int, int, int]] = []
        # For the number of each weight that is updated in place: the positions of its results.
        self._in_place: dict[int, list[int]] = {}
        self.check: InPlaceCheck | None = None
        gradients: list[Feed] = []
        positions = itertools.count()
        for number, (own, form) in enumerate(zip(slots, forms, strict=True)):
            if form == FRESH:
                self._fresh += zip(own, positions, strict=False)
            elif form == ROWS:
                ids = next(positions)
                self._rows += [(slot, ids, next(positions)) for slot in own]
            else:
                self._in_place[number] = list(itertools.islice(positions, 2 + rule.scale_count))
                gradients += [feeds[own[0]], *[Feed("a clipping scale", ())] * rule.scale_count]
        self._fresh += zip(range(slots[-1].stop, len(feeds) - 1), positions, strict=False)
        self._overwritten = [slot for number in self._in_place for slot in slots[number]]
        donated = [replace(feeds[slot], donated=True) for slot in self._overwritten]
        fed = [*donated, *gradients, feeds[-1]]
        self.function = (
            StatefulFunction(graph, [], [], "cpu", fed, self._build) if donated else None
        )

    def writes(
        self, results: Sequence[Array], state: Sequence[Array], scalars: Array, bounds: Bounds
    ) -> Writes:
        """Raises NonFiniteStepError if an update in place would not be finite."""
        fresh = [(slot, results[i]) for slot, i in self._fresh]
        rows = [(slot, results[ids], results[i]) for slot, ids, i in self._rows]
        if self.function is None:
            return Writes(fresh, rows)
        updates = {}
        for number, positions in self._in_place.items():
            gradient, *scales, magnitude = (results[i] for i in positions)
            arrays = [state[slot] for slot in self._slots[number]]
            updates[number] = PendingUpdate(arrays, gradient, scales, magnitude)
        self.check = self.check or InPlaceCheck(self._graph, self._rule, updates)
        after = self.check(updates, scalars, bounds)
        given = (*[y for x in updates.values() for y in (x.gradient, *x.scales)], scalars)
        # Compiled now, since the graph's lock is held when it runs.
        run = self.function.bound((*[state[slot] for slot in self._overwritten], *given))
        return Writes(fresh, rows, self._overwritten, lambda x: run((*x, *given)), after)

    def describe(self) -> list[str]:
        """Lines for `explain`."""
        lines = []
        for heading, wanted in ("updated by rows", ROWS), ("updated in place", IN_PLACE):
            if names := [name for name, form in self._forms if form == wanted]:
                lines.append(f"{heading}: {', '.join(names)}")
        if self.function and self.function.compilations:
            lines += [f"  {x}" for x in self.function.explain().splitlines()[3:]]
        return lines

    def _build(self, fed: Sequence[Value], leaf: Callable[[Tensor], Value]) -> list[Value]:
        """It cannot fail, and each result comes back in the feed that it replaces."""
        rule, state, given = self._rule, iter(fed), iter(fed[len(self._overwritten) :])
        with rule.blame.active():
            scalars, results = rule.unpacked(fed[-1]), []
            for number in self._in_place:
                arrays = take(state, len(self._slots[number]))
                gradient, *scales = take(given, 1 + rule.scale_count)
                results += rule.updated(number, arrays, gradient, scales, scalars)
            return results


def take(values: Iterator[Value], count: int) -> list[Value]:
    return list(itertools.islice(values, count))
