"""Gives tensors the names that they have in the file, where several may have the same."""

from __future__ import annotations

from collections.abc import Iterable

from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable


class Names:
    def __init__(self, graph: Graph, reserved: Iterable[str]) -> None:
        """The `reserved` names are only given by `give_exactly`."""
        self._graph, self._reserved = graph, frozenset(reserved)
        self._counts: dict[str, int] = {}
        self.named: set[Tensor] = set()

    def give(self, x: Variable, wanted: str) -> Variable:
        """Rename x, unless it has one of the file's names already."""
        if not wanted or x.tensor in self.named:
            return x
        name = wanted
        while name in self._graph.tensors or name in self._reserved:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        return self.give_exactly(x, name)

    def give_exactly(self, x: Variable, name: str) -> Variable:
        self.named.add(x.tensor)
        return x.rename(name)
