"""Walks and rebuilds primitive graphs, with the regions that are nested in them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from samediff.ir.value import Region, Value, toposort

# From the outputs of a graph to those of an equivalent one, over the same parameters.
GraphPass: TypeAlias = Callable[[Sequence[Value]], list[Value]]
# Maps values of the old graph to their replacements in the graph that is being rebuilt.
Remap: TypeAlias = Callable[[Iterable[Value]], list[Value]]


def walk(outputs: Iterable[Value]) -> Iterator[Value]:
    """The outputs and their ancestors, regions included. Operands and bodies precede their user."""
    for value in toposort(outputs):
        for region in value.regions:
            yield from walk([*region.parameters.values(), *region.results.values()])
        yield value


def rebuild(
    order: Iterable[Value], outputs: Iterable[Value], remake: Callable[[Value, Remap], Value]
) -> list[Value]:
    """The outputs, after replacing each value in `order` that has operands by `remake` of it."""
    replacements: dict[Value, Value] = {}

    def remap(values: Iterable[Value]) -> list[Value]:
        return [replacements.get(x, x) for x in values]

    for value in order:
        if value.inputs:
            replacements[value] = remake(value, remap)
    return remap(outputs)


def with_bodies_rewritten(value: Value, inputs: Sequence[Value], rewrite: GraphPass) -> Value:
    """The same operation on `inputs`, with a pass applied to each of its regions, if it has any."""
    if not value.regions:
        return value.with_inputs(inputs)
    return value.with_regions([_rewritten(x, rewrite) for x in value.regions], inputs)


def _rewritten(region: Region, rewrite: GraphPass) -> Region:
    results = rewrite(list(region.results.values()))
    return Region(region.parameters, dict(zip(region.results, results, strict=True)))
