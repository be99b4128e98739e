"""The gradient of a table that is only looked up, as the few rows of it that are not zero."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.primitives import Value
from samediff.primitives.scatters import scatter
from samediff.shapes import sizes
from samediff.shapes.sizes import Size


class RowGradient(NamedTuple):
    """A gradient with one entry for each look-up."""

    ids: Value
    # For each look-up, the one that represents all those of the same row.
    slots: Value
    # A matrix: a row's whole gradient at its representative, and zeros at the others.
    sums: Value


class Lookups(NamedTuple):
    """A gradient that only adds rows into zeros. Its table is seen as a matrix of `shape`."""

    # The values that have the table's size, inputs first. The last one is the gradient.
    terms: list[Value]
    scatters: list[Value]
    shape: tuple[int, int]

    @property
    def length(self) -> Size:
        return sum(x.inputs[1].size for x in self.scatters)

    def rows_of(self, table: Value, ids: Value) -> Value:
        return p.gather(p.reshape(table, self.shape), ids, 0)

    def counts(self) -> Value:
        """How many times each row is looked up."""
        counts = p.full(self.shape[:1], 0, INT64)
        for x in self.scatters:
            counts = p.scatter_add(counts, x.inputs[1], p.constant(1, INT64), 0)
        return counts

    def compact(self) -> RowGradient:
        """The same additions in the same order, into a table that has a row for each look-up."""
        parts = [p.reshape(x.inputs[1], (x.inputs[1].size,)) for x in self.scatters]
        ids, (rows, width) = p.concat(parts, 0), self.shape
        count = ids.shape[0]
        slot_of = scatter("update", p.undefined((rows,), INT64), ids, p.iota(count), 0)
        slots = p.gather(slot_of, ids, 0)
        starts = itertools.accumulate((x.size for x in parts), initial=0)
        start_of = dict(zip(self.scatters, starts, strict=False))
        small: dict[Value, Value] = {}
        for x in self.terms:
            if _is_zeros(x):
                small[x] = p.full((count, width), 0, x.dtype)
            elif x.primitive is p.SCATTER_ADD:
                base, indices, updates = x.inputs
                own = p.narrow(slots, 0, start_of[x], indices.size)
                added = p.respell(updates, (indices.size, width))
                small[x] = p.scatter_add(small[base], own, added, 0)
            elif _is_sum(x):
                small[x] = small[x.inputs[0]] + small[x.inputs[1]]
            else:
                small[x] = p.cast(small[x.inputs[0]], x.dtype)
        return RowGradient(ids, slots, small[self.terms[-1]])


def lookups_in(gradient: Value) -> Lookups | None:
    """None unless the gradient is made of scatter-adds into zeros, all of rows of one size."""
    terms: set[Value] = set()
    pending = [gradient]
    while pending:
        if (x := pending.pop()) in terms:
            continue
        terms.add(x)
        if _is_zeros(x):
            continue
        if _is_sum(x):
            pending += x.inputs
        elif x.primitive in (p.RESHAPE, p.CAST) or (
            x.primitive is p.SCATTER_ADD and x.attributes["axis"] == 0
        ):
            pending.append(x.inputs[0])
        else:
            return None
    order = sorted(terms, key=lambda x: x.serial)
    scatters = [x for x in order if x.primitive is p.SCATTER_ADD]
    shapes = {(x.shape[0], sizes.product(x.shape[1:])) for x in scatters}
    match list(shapes):
        case [(int(rows), int(width))] if rows * width:
            return Lookups(order, scatters, (rows, width))
    return None


def _is_sum(x: Value) -> bool:
    return x.primitive is p.add.primitive


def _is_zeros(x: Value) -> bool:
    while x.primitive in (p.BROADCAST, p.RESHAPE):
        x = x.inputs[0]
    return x.primitive is p.CONSTANT and not x.attributes["known_value"].any()
