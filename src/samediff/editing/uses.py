"""Use lists: the nodes that read each tensor, and as which parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samediff.editing.transaction import all_nodes
from samediff.graph.graph import Graph, Input, Node, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph

# Ops whose results do not depend on the values of their inputs.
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
        self._captures: dict[Tensor, Tensor] = {}
        # The tensors whose values change from call to call.
        self._varying = {x for x in graph.tensors.values() if x.kind == "placeholder"}
        self._add(all_nodes(graph))

    def __getitem__(self, tensor: Tensor) -> list[Use]:
        return self._uses.get(tensor, [])

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor depends on the values of feeds or of a loop's variables."""
        return self._captures.get(tensor, tensor) in self._varying

    def _add(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.definition.name in _SHAPE_READERS:
                continue
            inputs = [self._captures.get(x, x) for x in node.inputs]
            for parameter, argument in node.arguments.items():
                for position in _positions(argument):
                    self._uses[inputs[position]].append(Use(node, parameter, position))
            for _, body, captures in bodies_of(node, inputs):
                self._captures |= captures
                self._varying.update(body.parameters, node.outputs)
                self._add(toposort_nodes(body.results))
            if any(x in self._varying for x in inputs):
                self._varying.update(node.outputs)


def bodies_of(
    node: Node, inputs: Sequence[Tensor]
) -> Iterator[tuple[str, Subgraph, dict[Tensor, Tensor]]]:
    """Each body of a node: its parameter name, itself, and which of `inputs` each capture reads."""
    for parameter, body in node.arguments.items():
        if isinstance(body, Subgraph):
            outer = [inputs[x.position] for x in node.arguments.get("outer", ())]
            yield parameter, body, {x: outer[index] for x, index in body.outer.items()}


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
