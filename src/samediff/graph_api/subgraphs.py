"""Sub-graphs of the user's graph: the bodies of branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samediff.core.errors import GraphError
from samediff.core.origin import current_origin
from samediff.graph.graph import Graph, Node, StaticType, Tensor, toposort_nodes
from samediff.graph_api.variable import Variable, variable_of
from samediff.primitives import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol
from samediff.tracing.decompose import decompose, differentiated_tensors


@dataclass(frozen=True, eq=False, repr=False)
class Subgraph:
    """A body whose nodes read only `parameters` and the captured tensors in `outer`.

    `outer` maps each captured tensor to its position among the owning node's `outer` inputs.
    """

    parameters: tuple[Tensor, ...]
    outer: dict[Tensor, int]
    results: tuple[Tensor, ...]

    def __call__(self, arguments: Sequence[Value], outer: Sequence[Value]) -> list[Value]:
        if len(arguments) != len(self.parameters):
            raise GraphError(f"a body takes {len(self.parameters)} values, not {len(arguments)}")
        known = dict(zip(self.parameters, arguments, strict=True))
        known |= {tensor: outer[position] for tensor, position in self.outer.items()}
        return decompose(self.results, known.__getitem__, marked=self.outer)

    def result_shapes(self, arguments: Sequence[Shape], outer: Sequence[Shape]) -> list[Shape]:
        """The results' shapes for inputs of these shapes, with 0 for a size that stays unknown."""
        given = dict(zip(self.parameters, arguments, strict=True))
        given |= {tensor: outer[position] for tensor, position in self.outer.items()}
        known = {
            symbol: size
            for tensor, shape in given.items()
            for declared, size in zip(tensor.type.shape or (), shape, strict=False)
            if isinstance(symbol := sizes.as_atom(declared), Symbol)
        }

        def resolved(size: Size) -> Size:
            return sizes.substitute(size, {x: known.get(x, 0) for x in sizes.symbols_in(size)})

        return [tuple(map(resolved, x.type.shape or ())) for x in self.results]

    def __repr__(self) -> str:
        return f"<{len(toposort_nodes(self.results))} ops>"


class Recorder:
    """Records the sub-graphs of one node, and the tensors that they capture from outside."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._positions: dict[Tensor, int] = {}
        # The captured Variables with respect to which a sub-graph takes a gradient.
        self.differentiated: dict[Variable, None] = {}

    @property
    def outer(self) -> list[Variable]:
        return list(map(variable_of, self._positions))

    def record(
        self, types: Sequence[StaticType], function: Callable[[list[Variable]], Sequence[Variable]]
    ) -> Subgraph:
        """Call `function` on new Variables of these types, and return its nodes as a sub-graph."""
        graph = self._graph
        enclosing, graph.body_tensors = graph.body_tensors, []
        parameters = tuple(Tensor(graph, "", "array", each, current_origin()) for each in types)
        try:
            graph.register(parameters, None, "loop_variable")
            results = [x.tensor for x in function(list(map(variable_of, parameters)))]
            for tensor in results:
                if graph.tensors.get(tensor.name) is not tensor:
                    raise GraphError(f"{tensor.name!r} is not of this graph, or is of another body")
        finally:
            # Weights that were made inside belong to the graph. Results do not.
            inside = {x for x in graph.body_tensors or () if x.kind == "array"}
            graph.body_tensors = enclosing
            for tensor in inside:
                del graph.tensors[tensor.name]
        return self._close_over(parameters, results, inside)

    def _close_over(
        self, parameters: tuple[Tensor, ...], results: Sequence[Tensor], inside: set[Tensor]
    ) -> Subgraph:
        """Replace each tensor that the body reads from outside with a capture."""
        captures: dict[Tensor, Tensor] = {}

        def captured(tensor: Tensor) -> Tensor:
            if tensor not in inside and tensor not in captures:
                captures[tensor] = Tensor(
                    self._graph, tensor.name, "array", tensor.type, tensor.origin
                )
            return captures.get(tensor, tensor)

        nodes: set[Node] = {x.producer for x in inside if x.producer}
        for node in sorted(nodes, key=lambda node: node.serial):
            node.inputs = tuple(map(captured, node.inputs))
        closed = tuple(map(captured, results))
        nodes_used = toposort_nodes(closed)
        read = {*closed, *(x for node in nodes_used for x in node.inputs)}
        differentiated = differentiated_tensors(nodes_used)
        outer = {}
        for tensor, capture in captures.items():
            if capture in read:
                outer[capture] = self._positions.setdefault(tensor, len(self._positions))
            if capture in differentiated:
                self.differentiated[variable_of(tensor)] = None
        return Subgraph(parameters, outer, closed)
