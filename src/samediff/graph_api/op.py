"""An op: one definition over primitives, called on Variables, on arrays or inside another op."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar, overload

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, Array, as_dtype
from samediff.core.errors import ArgumentError, GraphError, UnknownNameError
from samediff.core.locks import cached_property
from samediff.core.nesting import leaves
from samediff.core.origin import Origin, current_origin
from samediff.graph.graph import Definition, Graph, Input, Node, Number, StaticType, Tensor
from samediff.graph_api.dispatch import dispatch
from samediff.graph_api.parameters import Parameters
from samediff.graph_api.variable import DefinitionGraph, Variable, variable_of
from samediff.primitives import Value
from samediff.runtime.arrays import frozen
from samediff.runtime.eager import run_eagerly
from samediff.tracing.decompose import call_definition
from samediff.tracing.infer import infer

Result = TypeVar("Result", covariant=True)

# An eager call specialises on these numbers, which allow cheaper code. Others are passed as data.
_SIMPLE_NUMBERS = (-1, 0, 1, 2, 3)

# The graph into which the body of a branch, a loop or a user's op is being recorded.
recording: ContextVar[Graph | None] = ContextVar("recording", default=None)


class Op(Generic[Result]):
    """An operation, which runs on NumPy arrays and on Variables.

    Called with a Variable, an op adds a node to that Variable's graph and returns Variables;
    `name=` names the results. Called with arrays and numbers only, it runs at once and returns
    arrays; `out=`, an array or a tuple of them, then receives the results, and `backend=` chooses
    the back end. Declare a new op with `samediff.op`.

    Examples:
        >>> samediff.math.add(np.array([1, 2]), 10)
        array([11, 12])
        >>> x = samediff.SameDiff().var("x", [1.0, 2.0])
        >>> samediff.math.add(x, 10, name="y").name
        'y'
    """

    def __init__(
        self,
        definition: Definition,
        aliases: Sequence[str] = (),
        tensorflow: Sequence[str] = (),
        onnx: Sequence[str] = (),
    ) -> None:
        self.definition = definition
        self.name = definition.name
        self.aliases = tuple(aliases)
        self.tensorflow_names, self.onnx_names = tuple(tensorflow), tuple(onnx)
        functools.update_wrapper(self, definition.function)

    def tensorflow_name(self) -> str:
        """Look up TensorFlow's op with the same meaning.

        Returns:
            That op's name, or the first if there are several.

        Raises:
            UnknownNameError: If TensorFlow has no such op.
        """
        return self._foreign_name(self.tensorflow_names, "TensorFlow")

    def onnx_name(self) -> str:
        """Look up ONNX's op with the same meaning.

        Returns:
            That op's name, or the first if there are several.

        Raises:
            UnknownNameError: If ONNX has no such op.
        """
        return self._foreign_name(self.onnx_names, "ONNX")

    def _foreign_name(self, names: Sequence[str], source: str) -> str:
        if not names:
            raise UnknownNameError(f"the op {self.name!r} has no {source} name")
        return names[0]

    def __repr__(self) -> str:
        return f"<op {self.name}{self.parameters}>"

    def __reduce__(self) -> str:
        return self.definition.function.__name__

    @overload
    def __call__(self, first: Value, /, *args: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self: Op[Value], first: Variable, /, *args: Any, **kwargs: Any) -> Variable: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(
        self,
        *args: Any,
        name: str | Sequence[str] | None = None,
        out: Any = None,
        backend: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Add a node to the graph if any input is a Variable, and otherwise compute at once.

        Args:
            *args: The op's inputs and settings.
            name: The name of the node's result, or one name for each result.
            out: For a call on arrays, the array or arrays to write the results into.
            backend: For a call on arrays, the back end to run on.
            **kwargs: Inputs and settings, by name.

        Returns:
            Variables for a node, or else arrays.
        """
        given = self.parameters.bind(args, kwargs)
        items = leaves(tuple(given.values()))
        if any(isinstance(leaf, Value) for leaf in items):
            return self._inline(given)
        graphs = {leaf.tensor.graph for leaf in items if isinstance(leaf, Variable)}
        if not graphs:
            # Run eagerly inside a body, a random op would repeat one draw in every iteration.
            if (body := recording.get()) is None or not self._is_unseeded_random(given):
                return self._run_eagerly(given, out, backend)
            graphs = {body}
        if len(graphs) > 1:
            if any(isinstance(graph, DefinitionGraph) for graph in graphs):
                raise GraphError(
                    f"{self.name}: an input comes from outside the op; pass it as an argument"
                )
            raise GraphError(
                f"{self.name}: the inputs belong to different graphs (a branch or loop that is "
                "given no Variable has its own, unless it is made by a method of SameDiff)"
            )
        if out is not None or backend is not None:
            raise ArgumentError(f"{self.name}: out= and backend= are for arrays, not Variables")
        return self._add_node(graphs.pop(), given, name)

    def add_to(
        self, graph: Graph, /, *args: Any, name: str | Sequence[str] | None = None, **kwargs: Any
    ) -> Any:
        """Add a node to `graph`, even if no argument is a Variable."""
        given = self.parameters.bind(args, kwargs)
        items = leaves(tuple(given.values()))
        if any(isinstance(x, Variable) and x.tensor.graph is not graph for x in items):
            raise GraphError(f"{self.name}: an input belongs to another graph")
        return self._add_node(graph, given, name)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.definition)

    def _is_unseeded_random(self, given: Mapping[str, Any]) -> bool:
        takes_seed = "seed" in inspect.signature(self.definition.function).parameters
        return takes_seed and given.get("seed") is None

    def _inline(self, given: Mapping[str, Any]) -> Any:
        """Apply the definition to primitive Values, as one op does when it calls another."""
        arguments, inputs = self.parameters.encode(given)
        values = [x if isinstance(x, Value) else p.constant(frozen(x)) for x in inputs]
        return call_definition(self.definition, arguments, values)

    def _run_eagerly(self, given: Mapping[str, Any], out: Any, backend: str | None) -> Any:
        arguments, inputs = self.parameters.encode(given)
        among_floats = bool(inputs) and all(x.dtype in FLOATS for x in inputs)
        for name, item in arguments.items():
            if not isinstance(item, Number) or item.value in _SIMPLE_NUMBERS:
                continue
            if not isinstance(item.value, int) or (among_floats and abs(item.value) < 2**63):
                inputs.append(item.value)
                arguments[name] = Input(len(inputs) - 1)
        return run_eagerly(self.definition, arguments, inputs, out, backend)

    def _add_node(
        self, graph: Graph, given: Mapping[str, Any], name: str | Sequence[str] | None
    ) -> Any:
        origin = current_origin()
        named_size = functools.partial(_size_by_name, graph, leaves(tuple(given.values())))
        arguments, items = self.parameters.encode(self.parameters.with_sizes(given, named_size))
        inputs = [
            x.tensor if isinstance(x, Variable) else unnamed_constant(graph, x, origin)
            for x in items
        ]
        node, returns_tuple = make_node(graph, self.definition, arguments, inputs, origin)
        # Names are given last, so that a call that fails leaves the graph as it was.
        graph.register(node.outputs, name, self.name)
        for tensor in inputs:
            if not tensor.name:
                graph.register([tensor], None, "size_at" if tensor.producer else "constant")
        results = tuple(map(variable_of, node.outputs))
        return results if returns_tuple else results[0]


def make_node(
    graph: Graph,
    definition: Definition,
    arguments: Mapping[str, Any],
    inputs: Sequence[Tensor],
    origin: Origin,
) -> tuple[Node, bool]:
    """A type-checked node whose outputs have no names yet, and whether the op returns a tuple."""
    for tensor in inputs:
        if tensor.name and graph.tensors.get(tensor.name) is not tensor:
            raise GraphError(
                f"{definition.name}: {tensor.name!r} is no longer in the graph; "
                "what is made in a branch or loop can leave it only as a result"
            )
    inferred = infer(definition, arguments, inputs, origin)
    node = Node(definition, tuple(inputs), arguments, origin, underivable=inferred.underivable)
    node.stream, graph.streams = graph.streams, graph.streams + 1
    node.outputs = tuple(Tensor(graph, "", "array", each, origin, node) for each in inferred.types)
    return node, inferred.returns_tuple


def unnamed_constant(graph: Graph, array: Array, origin: Origin) -> Tensor:
    static = StaticType(as_dtype(array.dtype), array.shape)
    return Tensor(graph, "", "constant", static, origin, array=frozen(array))


def _size_by_name(graph: Graph, arguments: Sequence[Any], name: str) -> Variable:
    """A `size_at` node for a named size, read from `arguments` or else from a placeholder."""
    size_at = dispatch.get_op("size_at").definition
    own = (x.tensor for x in arguments if isinstance(x, Variable))
    placeholders = (x for x in graph.tensors.values() if x.kind == "placeholder")
    for tensor in itertools.chain(own, placeholders):
        if name in (shape := tensor.type.declared_shape or ()):
            where = {"x": Input(0), "axis": shape.index(name)}
            node, _ = make_node(graph, size_at, where, [tensor], current_origin())
            return variable_of(node.outputs[0])
    raise UnknownNameError(f"no placeholder has a size named {name!r}")
