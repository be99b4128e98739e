"""Who reads each tensor, and as which parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from samediff.editing.transaction import all_nodes
from samediff.graph.graph import Graph, Input, Node, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph

# Their results do not depend on the values of their inputs.
_SHAPE_READERS = {"shape_of", "size", "size_at", "rank", "zeroslike", "ones_as"}


@dataclass(frozen=True)
class Use:
    """A tensor as the input `position` of a node, which its op takes as `parameter`."""

    node: Node
    parameter: str
    position: int

    @property
    def op(self) -> str:
        return self.node.definition.name

    @property
    def others(self) -> list[Tensor]:
        return [x for i, x in enumerate(self.node.inputs) if i != self.position]


class Uses:
    """The uses of values in a graph, those in the bodies of branches and loops included."""

    def __init__(self, graph: Graph) -> None:
        self._uses: dict[Tensor, list[Use]] = defaultdict(list)
        self._outside: dict[Tensor, Tensor] = {}
        # What changes from call to call.
        self._varying = {x for x in graph.tensors.values() if x.kind == "placeholder"}
        self._add(all_nodes(graph))

    def __getitem__(self, tensor: Tensor) -> list[Use]:
        return self._uses.get(tensor, [])

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on the values of feeds or of a loop's variables."""
        return self._outside.get(tensor, tensor) in self._varying

    def _add(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.definition.name in _SHAPE_READERS:
                continue
            inputs = [self._outside.get(x, x) for x in node.inputs]
            for parameter, argument in node.arguments.items():
                for position in _positions(argument):
                    self._uses[inputs[position]].append(Use(node, parameter, position))
                if isinstance(argument, Subgraph):
                    for stand_in, index in argument.outer.items():
                        self._outside[stand_in] = inputs[node.arguments["outer"][index].position]
                    self._varying.update(argument.parameters)
                    self._varying.update(node.outputs)
                    self._add(toposort_nodes(argument.results))
            if any(x in self._varying for x in inputs):
                self._varying.update(node.outputs)


def operand(node: Node, parameter: str) -> Tensor | None:
    """The tensor that a node takes as `parameter`, if it is one."""
    argument = node.arguments.get(parameter)
    return node.inputs[argument.position] if isinstance(argument, Input) else None


def _positions(argument: Any) -> Iterator[int]:
    if isinstance(argument, Input):
        yield argument.position
    elif isinstance(argument, tuple):
        for each in argument:
            yield from _positions(each)
