"""Arranges fusion so that an array is dead by the time that an update could overwrite it.

In `old = x[i]; y = x.at[i].set(0); z = y + old`, inlining `old` into `z` would read `x` after the
update, and force a copy of all of it. So `old` becomes a fusion root, and its kernel runs first.
All this only makes aliasing succeed more often; that pass checks for itself what is safe.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TypeAlias

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import is_append, under_prefixes
from samediff.ir.regions import inputs_of, of_kind
from samediff.ir.value import Value, toposort
from samediff.primitives.control_flow import COND

# For each value that may take the memory of others: those others.
Overwrites: TypeAlias = Mapping[Value, Sequence[Value]]


def find_overwrites(
    values: Iterable[Value], read_only: Container[Value]
) -> dict[Value, list[Value]]:
    found = {}
    for value in values:
        bases = [
            x
            for x in map(under_prefixes, _overwritten_operands(value))
            if x.size != 1 and x not in read_only and x.primitive is not p.CONSTANT
        ]
        if bases:
            found[value] = bases
    return found


def _overwritten_operands(value: Value) -> list[Value]:
    if value.primitive.overwrites is not None:
        return [value.inputs[value.primitive.overwrites]]
    if is_append(value):
        return [value.inputs[0]]
    if not value.regions:
        return []
    operands = inputs_of(value)
    if value.primitive is not COND:
        return list(of_kind("carry", operands).values())
    labels = []
    for region in value.regions:
        inner = find_overwrites(toposort(region.results.values()), ())
        bases = {x for each in inner.values() for x in each}
        labels += [label for label, x in region.parameters.items() if x in bases]
    return [operands[label] for label in dict.fromkeys(labels)]


def add_early_reads(order: Sequence[Value], roots: set[Value], overwrites: Overwrites) -> None:
    """Add as roots the values that, inlined, would read an array once it is being overwritten."""
    # Sets of writers, as bits: those that overwrite a value, those that it runs after, and those
    # whose array it reads if inlined.
    own = {writer: 1 << number for number, writer in enumerate(overwrites)}
    writers: defaultdict[Value, int] = defaultdict(int)
    for writer, bases in overwrites.items():
        for base in bases:
            writers[base] |= own[writer]
    after: defaultdict[Value, int] = defaultdict(int)
    reads: defaultdict[Value, int] = defaultdict(int)
    for value in order:
        # Writers count as running in order, or two that read each other's array would both wait.
        after[value] = 2 * own[value] - 1 if value in own else 0
        for x in value.inputs:
            after[value] |= after[x]
        for x in value.inputs:
            if reads[x] & after[value] & ~after[x] and x not in roots:
                source = _under_expansions(x)
                # A copy of the whole array is no better than the copy that aliasing would leave.
                if not writers[source]:
                    roots.add(source)
                    continue
            is_in_memory = x in roots or x.primitive is p.PARAMETER
            reads[value] |= writers[under_prefixes(x)] if is_in_memory else reads[x]


def _under_expansions(value: Value) -> Value:
    value = under_prefixes(value)
    while value.primitive is p.BROADCAST:
        value = under_prefixes(value.inputs[0])
    return value
