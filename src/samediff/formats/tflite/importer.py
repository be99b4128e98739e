"""Converts the operators of a subgraph in their order, and inlines the subgraphs that they call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import FLOAT32, HALVES, INTEGERS, name_of as dtype_name
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.constants import add_constant
from samediff.formats.dataflow import Opaque, Stubs
from samediff.formats.node import UserConverters
from samediff.formats.operands import in_dtype
from samediff.formats.reading import converting
from samediff.formats.tflite import scales, schema
from samediff.formats.tflite.converters import CONVERTERS
from samediff.formats.tflite.model_file import ModelFile, dtype_of
from samediff.formats.tflite.names import Names
from samediff.formats.tflite.node import LiteNode, name_of
from samediff.formats.tflite.quantisation import quantisation_of
from samediff.formats.tflite.resources import Resources
from samediff.formats.tflite.survey import supplied_converter
from samediff.formats.tflite.weights import Weights
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable


class Importer:
    """The state of one import. Converters see it as a `ConversionContext`."""

    def __init__(
        self, graph: Graph, file: ModelFile, names: Names, supplied: UserConverters
    ) -> None:
        self.graph, self.file, self.names, self.supplied = graph, file, names, supplied
        self.weights, self.resources = Weights(graph, file), Resources()
        self.stubs = Stubs(graph, file.path)

    def call(self, number: int, arguments: Sequence[Any]) -> list[Any]:
        """Inline a subgraph."""
        subgraph = self.file.subgraphs[number]
        if len(arguments) != len(subgraph.inputs):
            count = len(subgraph.inputs)
            raise FormatError(f"subgraph {number} has {count} inputs, not {len(arguments)}")
        frame = Frame(self, subgraph, dict(zip(subgraph.inputs, arguments, strict=True)))
        frame.run()
        return [frame.value(x) for x in subgraph.outputs]


class Frame:
    """The values of a subgraph's tensors, in one call of it."""

    def __init__(
        self,
        importer: Importer,
        subgraph: schema.Subgraph,
        inputs: dict[int, Any],
        *,
        keeps_names: bool = False,
    ) -> None:
        self._importer, self._subgraph = importer, subgraph
        self._values, self._keeps_names = inputs, keeps_names

    def value(self, number: int) -> Any:
        if number not in self._values:
            tensor, weights = self._subgraph.tensors[number], self._importer.weights
            if not weights.is_stored(tensor):
                raise FormatError(f"the tensor {tensor.name!r} is read before it is computed")
            self._values[number] = weights.value(tensor, self._subgraph)
        return self._values[number]

    def run(self) -> None:
        file = self._importer.file
        for operator in self._subgraph.operators:
            op_type, name = file.op_type(operator), name_of(operator, self._subgraph)
            with converting(ImportedNode(file.path.name, op_type, name), op_type):
                self._convert(operator)

    def _convert(self, operator: schema.Operator) -> None:
        importer, subgraph = self._importer, self._subgraph
        values = [None if x < 0 else self.value(x) for x in operator.inputs]
        node = LiteNode(operator, subgraph, values, importer)
        supplied = supplied_converter(importer.supplied, importer.file, operator, subgraph)
        made = supplied(node) if supplied else _built_in(node)
        is_exact = not supplied and scales.is_exact_view(node)
        results = made if isinstance(made, tuple | list) else [made]
        if len(results) != len(operator.outputs):
            raise FormatError(f"it gives {len(results)} results, not {len(operator.outputs)}")
        self._values.update({operator.inputs[at]: x for at, x in node.updates.items()})
        for number, x in zip(operator.outputs, results, strict=True):
            if number >= 0:
                self._store(number, x, is_exact=is_exact)

    def _store(self, number: int, x: Any, *, is_exact: bool) -> None:
        tensor = self._subgraph.tensors[number]
        if not isinstance(x, Opaque):
            x = x if isinstance(x, Variable) else add_constant(self._importer.graph, x)
            x = x if is_exact else _as_declared(x, tensor)
            if self._keeps_names and x.kind == "array":
                self._importer.names.give(x, tensor.name)
        self._values[number] = x


def _built_in(node: LiteNode) -> Any:
    scales.pass_integers_if_needed(node)
    made = CONVERTERS[node.op_type](node)
    node.check_all_read()
    return made


def _as_declared(x: Variable, tensor: schema.Tensor) -> Variable:
    """An operator's result with the type that the file gives it, and rounded if it is quantised."""
    dtype, quantisation = dtype_of(tensor), quantisation_of(tensor)
    if quantisation is not None and x.dtype == dtype:
        return quantisation.floats(x)
    if quantisation is not None and x.dtype == FLOAT32:
        return quantisation.rounded(x)
    if x.dtype == dtype or {x.dtype, dtype} <= INTEGERS or {x.dtype, dtype} <= HALVES | {FLOAT32}:
        return in_dtype(x, dtype)
    raise UnsupportedError(f"it gives {dtype_name(x.dtype)}, not the file's {dtype_name(dtype)}")
