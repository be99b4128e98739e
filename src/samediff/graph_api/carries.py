"""Finds the types with which to record a loop's body, when its carries may change shape.

Python code that read a size in the body has built that size into it. So an axis may change only if
it is *open*: the body was recorded without knowing its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samediff.graph.graph import Graph, StaticType, toposort_nodes
from samediff.graph_api.subgraphs import Recorder, Subgraph
from samediff.shapes import sizes
from samediff.shapes.sizes import Size


class Checkpoint:
    """A graph's tensors, default names and random state, to return to after a trial recording."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._tensors = graph, list(graph.tensors.values())
        self._suffixes, self._streams = dict(graph._next_suffix), graph.streams
        self._calls = graph.random_state.draws.calls

    def restore(self) -> None:
        graph = self._graph
        graph.tensors = {x.name: x for x in self._tensors}
        graph._next_suffix, graph.streams = dict(self._suffixes), self._streams
        graph.random_state.rewind(self._calls)


def moves_one_way(old: Size, new: Size) -> bool:
    """Whether a size only grows or only shrinks. Others that differ in form are usually equal."""
    low, high = sizes.bounds(new - old)
    return old != new and (low >= 0 or high <= 0)


def surely_resized(before: Sequence[StaticType], after: Sequence[StaticType]) -> bool:
    gaps = (
        sizes.bounds(new - old)
        for a, b in zip(before, after, strict=False)
        for old, new in zip(a.shape or (), b.shape or (), strict=False)
    )
    return any(low > 0 or high < 0 for low, high in gaps)


def opened(old: StaticType, new: StaticType, changes: Callable[[Size, Size], bool]) -> StaticType:
    """A carry's type, with an unknown size wherever `changes(old size, new size)`."""
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        return old
    pairs = zip(old.shape, new.shape, strict=True)
    return StaticType(old.dtype, tuple(sizes.unknown() if changes(a, b) else a for a, b in pairs))


def changes_beyond(first: Sequence[StaticType]) -> Callable[[Size, Size], bool]:
    """For `opened`: whether a size differs, unless it is open already, as none of `first` is."""
    closed = {size for each in first for size in each.shape or ()}
    return lambda old, new: old != new and old in closed


@dataclass(frozen=True)
class Recording:
    """A loop's sub-graphs. The last is the step, whose first results are the next carries."""

    recorder: Recorder
    bodies: Sequence[Subgraph]
    # What the step's Python function returned.
    returned: Any = None


def record_loop(
    graph: Graph, first: Sequence[StaticType], record: Callable[[Sequence[StaticType]], Recording]
) -> Recording:
    """Record a loop with the carries' first types, and again while more axes have to be opened."""
    start, differs = Checkpoint(graph), changes_beyond(first)

    def changes(old: Size, new: Size) -> bool:
        # Python sees a size without a name as None, so it cannot have relied on that.
        is_visible = StaticType(first[0].dtype, (old,)).declared_shape != (None,)
        return differs(old, new) and (is_visible or moves_one_way(old, new))

    types, recording = list(first), record(first)
    while True:
        results = [x.type for x in recording.bodies[-1].results]
        wider = [opened(a, b, changes) for a, b in zip(types, results, strict=False)]
        if wider == types[: len(wider)] or len(wider) < len(types):
            return recording
        recorded, is_certain = Checkpoint(graph), surely_resized(types, results)
        start.restore()
        try:
            again = record(wider)
        except Exception:
            if is_certain:
                raise
            again = None
        if again is None or not (is_certain or _same_ops(recording.bodies, again.bodies)):
            # The body relies on a size that may well stay as it is. Running it will check that.
            recorded.restore()
            return recording
        types, recording = wider, again


def _same_ops(first: Sequence[Subgraph], second: Sequence[Subgraph]) -> bool:
    return list(_ops_in(first)) == list(_ops_in(second))


def _ops_in(bodies: Sequence[Subgraph]) -> Iterator[str]:
    for node in toposort_nodes(x for body in bodies for x in body.results):
        yield f"{node.definition.name} {node.arguments}"
        yield from _ops_in([x for x in node.arguments.values() if isinstance(x, Subgraph)])
