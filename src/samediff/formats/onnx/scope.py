"""Converts the nodes of one graph, sub-graph or function body, and holds its named values."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from samediff.core.dtypes import FLOAT32, FLOATS, Array, DType
from samediff.core.errors import ArgumentError, FormatError, UnsupportedError
from samediff.core.origin import ImportedNode, importing
from samediff.formats.constants import add_constant
from samediff.formats.onnx.annotated import ANNOTATED
from samediff.formats.onnx.annotations import FOLLOWS_MODE
from samediff.formats.onnx.converters import CONVERTERS
from samediff.formats.onnx.external import TensorReader
from samediff.formats.onnx.functions import (
    Opsets,
    bound_nodes,
    given_names,
    in_dependency_order,
    nested_nodes,
    operator_name,
    opsets_of,
    plain_domain,
    schema_with_body,
    standard_body,
)
from samediff.formats.onnx.node import CUSTOM_OPERATORS, OnnxNode
from samediff.formats.onnx.open_ranks import for_any_rank
from samediff.formats.onnx.operators import (
    Operators,
    check_microsoft_attributes,
    check_schema,
    node_name,
)
from samediff.formats.onnx.parameters import ParameterEvidence
from samediff.formats.reading import converting
from samediff.formats.sequences import PackedSequence
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import shapes


def _half_type(inputs: Sequence[Any]) -> DType | None:
    """The type of all the floating inputs, if that is one half type."""
    if any(isinstance(x, list | PackedSequence) for x in inputs):
        return None
    found = {x.dtype for x in inputs if x is not None and x.dtype in FLOATS}
    return found.pop() if [dtype.itemsize for dtype in found] == [2] else None


@dataclass(frozen=True)
class Scope:
    """The named values of one graph or body. Converters see it as a `ConversionContext`."""

    graph: Graph
    file: Path
    operators: Operators
    opsets: Opsets
    tensors: TensorReader
    evidence: ParameterEvidence
    # Only the main graph's names are kept. Intermediate tensors are named under `prefix`, which
    # none of those names has.
    kept_names: frozenset[str]
    prefix: str
    is_main: bool = True
    # Inside a standard operator's body: the file's node, which errors should name.
    caller: ImportedNode | None = None
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    # A sub-graph may be converted several times, but its weights are stored once.
    inner_weights: dict[bytes, Tensor] = field(default_factory=dict)
    # The tensors that the file holds. Any other constant was added by a converter.
    from_file: set[Tensor] = field(default_factory=set)
    # The initializers and Constant nodes of sub-graphs, each with a tensor that it became.
    inner_constants: list[tuple[Any, Tensor]] = field(default_factory=list)
    # The parameters that were attributes of the main graph's nodes, and those attributes' names.
    attributes: dict[Tensor, str] = field(default_factory=dict)
    # Whether all batch norms and dropouts follow the training mode, and not only those we wrote.
    follows_mode: bool = False

    @classmethod
    def of_model(cls, model: onnx.ModelProto, graph: Graph, file: Path) -> Scope:
        operators, opsets, main = Operators(model, file), opsets_of(model), model.graph
        operators.check_structure(model)
        names = {name for node in main.node for name in node.output}
        names.update(given_names(main))
        prefix = "onnx"
        while any(name.startswith(prefix + "/") for name in names):
            prefix += "_"
        tensors, evidence = TensorReader(file), ParameterEvidence(model)
        return cls(graph, file, operators, opsets, tensors, evidence, frozenset(names), prefix)

    @property
    def handles_nan(self) -> bool:
        """Whether the model tests for NaN anywhere, or this is a function body of the standard."""
        return self.operators.has_nan_test or self.caller is not None

    def find(self, name: str) -> Any:
        if name not in self.values:
            raise FormatError(f"{name!r} is used in {self.file.name} before anything defines it")
        return self.values[name]

    def constant(self, value: Array | np.generic, stem: str = "constant") -> Variable:
        return add_constant(self.graph, value, stem)

    def parameter(self, array: Array, attribute: str) -> Variable:
        """Add the learned values that the attribute of this name holds, as a vector."""
        constant = self.constant(array, attribute)
        if self.is_main:
            self.attributes[constant.tensor] = attribute
        constant.tensor.is_parameter = True
        self.from_file.add(constant.tensor)
        return constant

    def is_written_back(self, protos: Sequence[onnx.NodeProto]) -> bool:
        """Whether our graph computes what other runtimes make of these nodes, in training too."""
        if any(map(self._annotated, nested_nodes(protos))):
            return False
        leaves = self.operators.leaves(protos, self.opsets, set()) if CUSTOM_OPERATORS else ()
        return CUSTOM_OPERATORS.isdisjoint(operator for operator, _ in leaves)

    def _annotated(self, proto: onnx.NodeProto) -> Callable[[OnnxNode], Any] | None:
        operator = operator_name(proto.domain, proto.op_type)
        asked = ANNOTATED.get((operator, FOLLOWS_MODE)) if self.follows_mode else None
        return asked or ANNOTATED.get((operator, proto.doc_string))

    def file_constant(self, array: Array, name: str) -> Variable:
        """Add the value of a Constant node. One in a standard function body is never a weight."""
        constant = self.constant(array)
        if self.caller is None:
            constant.tensor.is_parameter = self.evidence.of_constant(name, array)
            self.from_file.add(constant.tensor)
        return constant

    def add_weights(self, proto: onnx.GraphProto) -> None:
        if proto.sparse_initializer:
            raise UnsupportedError(f"{self.file} has sparse weights, which are not supported")
        for weight in proto.initializer:
            origin = ImportedNode(self.file.name, "initializer", weight.name)
            if self.is_main:
                array = self.tensors.array(weight)
                tensor = self.graph.add_stored(weight.name, "constant", array, origin)
            else:
                with importing(origin):
                    tensor = self._inner_weight(weight)
                self.inner_constants.append((weight, tensor))
            assert tensor.array is not None
            tensor.is_parameter = self.evidence.of_initializer(weight, tensor.array)
            self.from_file.add(tensor)
            self.values[weight.name] = variable_of(tensor)

    def _inner_weight(self, weight: onnx.TensorProto) -> Tensor:
        key = hashlib.sha256(weight.SerializeToString()).digest()
        tensor = self.inner_weights.get(key)
        if tensor is None or self.graph.tensors.get(tensor.name) is not tensor:
            tensor = self.constant(self.tensors.array(weight), weight.name or "constant").tensor
            if weight.name not in self.kept_names and weight.name not in self.graph.tensors:
                self.graph.rename(tensor, weight.name)
            self.inner_weights[key] = tensor
        return tensor

    def run_subgraph(self, proto: onnx.GraphProto, arguments: Sequence[Any]) -> list[Any]:
        """Convert a sub-graph, which sees this scope's values, and give its outputs."""
        inner = replace(self, is_main=False, values=self.values.new_child())
        inner.add_weights(proto)
        names = [info.name for info in proto.input]
        required = [name for name in names[len(arguments) :] if name not in inner.values.maps[0]]
        if required or len(arguments) > len(names):
            raise FormatError(f"{proto.name!r} has {len(names)} inputs, not {len(arguments)}")
        inner.values.update(zip(names, arguments, strict=False))
        inner.convert_all(proto.node)
        return [inner.find(info.name) for info in proto.output]

    def convert_all(self, nodes: Sequence[onnx.NodeProto]) -> None:
        for proto in in_dependency_order(nodes):
            self.convert(proto)

    def convert(self, proto: onnx.NodeProto) -> None:
        origin = self.caller or ImportedNode(self.file.name, proto.op_type, node_name(proto))
        with converting(origin, proto.op_type):
            self._convert(proto, origin)

    def _convert(self, proto: onnx.NodeProto, origin: ImportedNode) -> None:
        inputs = [self.find(name) if name else None for name in proto.input]
        with self.graph.scope(self.prefix) if self.is_main else nullcontext():
            results = self._outputs(proto, inputs, origin)
            if any(proto.output[len(results) :]):
                raise FormatError(f"{len(proto.output)} outputs are too many")
            for name, result in zip(proto.output, results, strict=False):
                if name in self.values.maps[0]:
                    raise FormatError(f"{name!r} is defined twice")
                if name:
                    self.values[name] = self._named(result, name)
            if (
                proto.op_type == "Constant"
                and not self.is_main
                and isinstance(results[0], Variable)
            ):
                self.inner_constants.append((proto, results[0].tensor))

    def _outputs(
        self, proto: onnx.NodeProto, inputs: list[Any], origin: ImportedNode
    ) -> tuple[Any, ...]:
        domain, operator = plain_domain(proto.domain), operator_name(proto.domain, proto.op_type)
        if operator not in CONVERTERS:
            if operator == "Attention" and _half_type(inputs) is not None:
                return self._inline_in_float32(proto, inputs, origin)
            return self._inline(proto, inputs, origin)
        if not domain:
            check_schema(proto, self.opsets.get("", 0))
        if domain == "com.microsoft" or operator == "SimplifiedLayerNormalization":
            check_microsoft_attributes(proto)
        annotated = self._annotated(proto)
        # Identity takes sequences and optionals too. Naming its result adds a node where needed.
        if operator == "Identity" and len(inputs) == 1 and not proto.attribute and not annotated:
            return (inputs[0],)

        def convert(values: list[Any]) -> tuple[Any, ...]:
            node = OnnxNode(proto, values, self.opsets.get(domain, 1), self)
            made = (annotated or CONVERTERS[operator])(node)
            node.check_all_read()
            return made if isinstance(made, tuple) else (made,)

        return for_any_rank(convert, inputs)

    def _inline_in_float32(
        self, call: onnx.NodeProto, inputs: list[Any], origin: ImportedNode
    ) -> tuple[Any, ...]:
        """Inline a body in float32, since in a half type it would round after every step."""
        half = _half_type(inputs)
        wide = [x.astype(FLOAT32) if x is not None and x.dtype == half else x for x in inputs]
        return tuple(x if x is None else x.astype(half) for x in self._inline(call, wide, origin))

    def _inline(
        self, call: onnx.NodeProto, inputs: list[Any], origin: ImportedNode
    ) -> tuple[Any, ...]:
        function, caller = self.operators.local_function(call), None
        if function is None:
            schema = schema_with_body(call, self.opsets)
            if any(x is None for x in inputs[: schema.min_input]) or len(inputs) < schema.min_input:
                raise FormatError(f"it needs {schema.min_input} inputs")
            # The body depends on which inputs have names, so clear those that a caller left out.
            names = [x * (value is not None) for x, value in zip(call.input, inputs, strict=True)]
            given = onnx.NodeProto()
            given.CopyFrom(call)
            given.input[:] = names
            function, caller = standard_body(schema, given, self.opsets, inputs), origin
            assert function is not None
        opsets = {**self.opsets, **opsets_of(function)}
        nodes = bound_nodes(function, call)
        if caller is not None:
            self.operators.check(nodes, opsets)
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = replace(self, is_main=False, caller=caller, opsets=opsets, values=ChainMap(values))
        inner.convert_all(nodes)
        wanted = zip(call.output, function.output, strict=False)
        return tuple(inner.find(own) if name else None for name, own in wanted)

    def _named(self, result: Any, name: str) -> Any:
        if isinstance(result, np.ndarray | np.generic):
            result = self.constant(result)
        if isinstance(result, PackedSequence):
            return result
        items = result if isinstance(result, list) else [] if result is None else [result]
        if not all(isinstance(x, Variable) and x.tensor.graph is self.graph for x in items):
            raise ArgumentError(f"a converter must return Variables or arrays, got {result!r}")
        if not self.is_main or not isinstance(result, Variable):
            return result
        is_new = result.name.startswith(self.prefix + "/")
        return (result if is_new else shapes.identity(result)).rename(name)
