"""Converts the nodes of a GraphDef and of its functions, and keeps their names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import current_origin
from samediff.formats.constants import add_constant
from samediff.formats.dataflow import (
    FlowNode,
    Opaque,
    Outcome,
    Structure,
    Stubs,
    TensorList,
    Walk,
    drop_unused,
    mark_non_parameters,
)
from samediff.formats.reading import translating
from samediff.formats.tensorflow.array_order import reads_that_miss_a_write
from samediff.formats.tensorflow.converters import CONVERTERS
from samediff.formats.tensorflow.custom_gradients import CustomGradients
from samediff.formats.tensorflow.gradient_rules import Rules
from samediff.formats.tensorflow.graph_def import OUTPUT_NAMES, Function, Library
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import shapes

# Each of these is converted once, and has its own name even inside a branch or loop.
_SOURCES = frozenset(
    {"Const", "Placeholder", "PlaceholderV2", "VarHandleOp", "Variable", "VariableV2"}
)
# The nodes that give their names to inputs, weights and constants.
_OWNERS = _SOURCES | {"PlaceholderWithDefault"}


class Importer:
    """The state of one import. Converters see it as a `ConversionContext`."""

    def __init__(
        self,
        graph: Graph,
        file: Path,
        definition: Any,
        nodes: Sequence[FlowNode],
        weights: Mapping[str, Callable[[], Variable]],
        reserved: Iterable[str] = (),
        rules: Rules | None = None,
    ) -> None:
        """Each of `weights` adds a saved variable to the graph. No node gets a `reserved` name."""
        self.graph, self.definition = graph, definition
        self.stubs = Stubs(graph, file)
        self.library = Library(definition.library, rules)
        self.library.check_expansion(nodes)
        self.structure = Structure(nodes)
        self.weights = weights
        # If this is a set, assignments are skipped and their targets recorded. If None, refused.
        self.assigned: set[Tensor] | None = None
        self._reserved = frozenset(reserved)
        # Intermediate tensors are named under this prefix, which no node of the file has.
        self.prefix, names = "tensorflow", [*self.structure.nodes, *self._reserved]
        while any(name.startswith(self.prefix + "/") for name in names):
            self.prefix += "_"
        self._sources: dict[FlowNode, Outcome] = {}
        self._callers: list[str] = []
        self._gradients = CustomGradients(self)
        # Candidates for parameters: the variables, and the Const nodes of the forward pass.
        self._variables: set[Tensor] = set()
        self._constants: set[Tensor] = set()
        self._stale_reads = reads_that_miss_a_write(self.structure)

    def walk(self, given: Mapping[str, Sequence[Any]] | None = None) -> Walk:
        return Walk(self.structure, self._convert, self.stubs, given)

    def source(self, name: str) -> Any:
        """The value of a variable or constant of the main graph, or None if there is none."""
        node = self.structure.nodes.get(name)
        return self._convert(node, []).values[0] if node and node.op_type in _SOURCES else None

    def call(self, name: str, arguments: Sequence[Any]) -> Outcome:
        """Inline a function of the library."""
        function = self.library.function(name)
        if len(arguments) != len(function.parameters):
            raise FormatError(f"{name} has {len(function.parameters)} inputs, not {len(arguments)}")
        given = {each: [x] for each, x in zip(function.parameters, arguments, strict=True)}
        convert = functools.partial(self._convert_in, function)
        walk = Walk(function.structure, convert, self.stubs, given)
        self._stale_reads |= function.stale_reads
        self._callers.append(name)
        try:
            return walk.results(function.results, function.controls)
        finally:
            self._callers.pop()

    def placeholder(self, dtype: Any, shape: Any) -> Variable:
        """Add a placeholder with a temporary name, like any other result of a converter."""
        name = f"placeholder_{len(self.graph.tensors)}"
        return variable_of(self.graph.add_placeholder(name, dtype, shape, current_origin()))

    def named(self, x: Variable, name: str) -> Variable:
        """x under this name, or a copy if it has one of the file's names already."""
        return (x if x.name.startswith(self.prefix + "/") else shapes.identity(x)).rename(name)

    def name_output(self, node: FlowNode, position: int, x: Variable) -> Variable:
        name = f"{node.name}:{position}" if position else node.name
        is_taken = name in self._reserved or name in self.graph.tensors
        # A weight or a constant that a list or a function holds must keep its own name.
        is_borrowed = x.kind != "array" and node.op_type not in _OWNERS
        return x if is_taken else self.named(shapes.identity(x) if is_borrowed else x, name)

    def finish(self, outputs: Sequence[Tensor]) -> None:
        self.graph.declared_outputs = list(outputs)
        tensors = self.graph.tensors.values()
        drop_unused(self.graph, [x for x in tensors if not x.name.startswith(self.prefix + "/")])
        self.stubs.finish()
        # A model that has variables keeps its weights in them.
        has_variables = any(x.type.dtype in FLOATS for x in self._variables)
        mark_non_parameters(self.graph, but=self._variables if has_variables else self._constants)

    def _convert_in(self, function: Function, flow: FlowNode, inputs: list[Any]) -> Outcome:
        captures = function.captures.get(flow.name, [])
        count = len(inputs) - len(captures)
        with self._gradients.capturing(dict(zip(captures, inputs[count:], strict=True))):
            return self._convert(flow, inputs[:count], function.structure)

    def _convert(
        self, flow: FlowNode, inputs: list[Any], structure: Structure | None = None
    ) -> Outcome:
        if flow in self._stale_reads:
            raise UnsupportedError("it waits for a write that its flow does not come from")
        if flow.op_type not in _SOURCES:
            outcome = self._outcome(flow, inputs)
            within = structure or self.structure
            values = self._gradients.attach(flow, within, inputs, outcome.values)
            return Outcome(values, outcome.checks)
        if flow not in self._sources:
            self._sources[flow] = self._outcome(flow, inputs)
            (value,) = self._sources[flow].values
            stored = getattr(value, "variable", value)
            if isinstance(stored, Variable) and self.structure.nodes.get(flow.name) is flow:
                self.name_output(flow, 0, stored)
            if isinstance(stored, Variable) and flow.name in self.weights:
                self._variables.add(stored.tensor)
            elif isinstance(stored, Variable) and not self._gradients.open_rules:
                self._constants.add(stored.tensor)
        return self._sources[flow]

    def _outcome(self, flow: FlowNode, inputs: list[Any]) -> Outcome:
        if flow.op_type in self.library.protos:
            return self.call(flow.op_type, inputs)
        if flow.op_type not in CONVERTERS:
            raise UnsupportedError("")
        node = TensorFlowNode(flow.source, inputs, self)
        # Not a FormatError, so that the rest of the graph still opens.
        with translating(UnsupportedError, "its inputs or attributes do not fit it"):
            made = CONVERTERS[flow.op_type](node)
        node.check_all_read()
        results = made if isinstance(made, tuple) else (made,)
        if len(results) > 1 and self._callers and flow.op_type not in OUTPUT_NAMES:
            raise UnsupportedError("it cannot be used in a function")
        as_value = functools.partial(self._as_value, flow.name)
        return Outcome(list(map(as_value, results)), node.checks)

    def _as_value(self, stem: str, result: Any) -> Any:
        if isinstance(result, Variable | TensorList | Opaque):
            return result
        return add_constant(self.graph, result, stem)
