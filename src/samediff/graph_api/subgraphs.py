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
    """Nodes that read only `parameters` and `outer`, which stand for their owner's inputs."""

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
        """The results' declared shapes for inputs of these shapes, with 0 for what stays open."""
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
    """Records the sub-graphs of one node, and the tensors that they take from around them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._positions: dict[Tensor, int] = {}
        # Those that a gradient inside is taken with respect to.
        self.differentiated: dict[Variable, None] = {}

    @property
    def outer(self) -> list[Variable]:
        return list(map(variable_of, self._positions))

    def record(
        self, types: Sequence[StaticType], function: Callable[[list[Variable]], Sequence[Variable]]
    ) -> Subgraph:
        graph = self._graph
        around, graph.newcomers = graph.newcomers, []
        parameters = tuple(Tensor(graph, "", "array", each, current_origin()) for each in types)
        try:
            graph.register(parameters, None, "loop_variable")
            results = [x.tensor for x in function(list(map(variable_of, parameters)))]
            for tensor in results:
                if graph.tensors.get(tensor.name) is not tensor:
                    raise GraphError(f"{tensor.name!r} is not of this graph, or is of another body")
        finally:
            # Weights that were made inside belong to the graph. Results do not.
            inside = {x for x in graph.newcomers or () if x.kind == "array"}
            graph.newcomers = around
            for tensor in inside:
                del graph.tensors[tensor.name]
        return self._closed(parameters, results, inside)

    def _closed(
        self, parameters: tuple[Tensor, ...], results: Sequence[Tensor], inside: set[Tensor]
    ) -> Subgraph:
        stand_ins: dict[Tensor, Tensor] = {}

        def within(tensor: Tensor) -> Tensor:
            if tensor not in inside and tensor not in stand_ins:
                stand_ins[tensor] = Tensor(
                    self._graph, tensor.name, "array", tensor.type, tensor.origin
                )
            return stand_ins.get(tensor, tensor)

        nodes: set[Node] = {x.producer for x in inside if x.producer}
        for node in sorted(nodes, key=lambda node: node.serial):
            node.inputs = tuple(map(within, node.inputs))
        closed = tuple(map(within, results))
        nodes_used = toposort_nodes(closed)
        read = {*closed, *(x for node in nodes_used for x in node.inputs)}
        differentiated = differentiated_tensors(nodes_used)
        outer = {}
        for tensor, stand_in in stand_ins.items():
            if stand_in in read:
                outer[stand_in] = self._positions.setdefault(tensor, len(self._positions))
            if stand_in in differentiated:
                self.differentiated[variable_of(tensor)] = None
        return Subgraph(parameters, outer, closed)
