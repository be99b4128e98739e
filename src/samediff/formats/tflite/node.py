"""One operator of a `.tflite` file, as a converter sees it, and the table of converters."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from samediff.core.dtypes import FLOAT32, INT32, INT64, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.dataflow import Stubs
from samediff.formats.node import MISSING, ConverterTable, SourceNode
from samediff.formats.tflite import schema
from samediff.formats.tflite.custom_options import as_attributes
from samediff.formats.tflite.model_file import ModelFile, dtype_of, type_name
from samediff.formats.tflite.quantisation import Quantisation, quantisation_of
from samediff.formats.tflite.resources import Resources
from samediff.formats.tflite.weights import Weights
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable
from samediff.ops.quantized import dequantize_linear

# Options that only repeat the number or the types of the tensors, or that choose a kernel.
_DESCRIPTIVE = frozenset({"bias_type", "count", "input_type", "pot_scale_int16", "result_type"})


class ConversionContext(Protocol):
    """What converters may ask of the import in progress. `importer.Importer` implements it."""

    graph: Graph
    file: ModelFile
    weights: Weights
    resources: Resources
    stubs: Stubs

    def call(self, number: int, arguments: Sequence[Any]) -> list[Any]: ...


def options_of(operator: schema.Operator) -> dict[str, Any]:
    """An operator's builtin options by name. One that we do not know is named by its slot."""
    table = operator.later_options or operator.options
    if table is None:
        return {}
    fields = (x.name for x in dataclasses.fields(table) if x.metadata)
    unknown = {f"in slot {slot}": None for slot in table.undeclared}
    return {name: getattr(table, name) for name in fields} | unknown


def name_of(operator: schema.Operator, subgraph: schema.Subgraph) -> str:
    """Operators have no names, so each goes by that of its first result."""
    return next((subgraph.tensors[x].name for x in operator.outputs if x >= 0), "")


class LiteNode(SourceNode):
    """An operator's inputs and options. A quantised tensor is given as the floats it stands for.

    `take` gives a builtin option, or an entry of the FlexBuffers map in `custom_options`, which are
    the bytes that a custom operator carries. An input that is left out is None in `values`.
    """

    def __init__(
        self,
        operator: schema.Operator,
        subgraph: schema.Subgraph,
        values: Sequence[Any],
        context: ConversionContext,
    ) -> None:
        self.context, self.custom_options = context, context.file.custom_options(operator)
        self.options = options_of(operator)
        attributes = self.options.get("attributes")
        flexible = self.custom_options if attributes is None else attributes.tobytes()
        self.custom_attributes = as_attributes(flexible) if flexible else {}
        names = [x for x in (*self.options, *self.custom_attributes) if x not in _DESCRIPTIVE]
        name, op_type = name_of(operator, subgraph), context.file.op_type(operator)
        super().__init__(context.graph, name, op_type, values, names)
        self._sources, self._results = (
            [subgraph.tensors[x] if x >= 0 else None for x in numbers]
            for numbers in (operator.inputs, operator.outputs)
        )
        context.file.require("tensor", operator.intermediates, len(subgraph.tensors))
        self.intermediates = [subgraph.tensors[x] for x in operator.intermediates]
        # The new values of the variable tensors among the inputs, by position.
        self.updates: dict[int, Variable] = {}

    def _attribute(self, name: str) -> Any:
        return self.custom_attributes.get(name, self.options.get(name, MISSING))

    def take_one_of(self, name: str, *meanings: Any) -> Any:
        """Take an option that is an enumeration, whose default is the first."""
        number = self.take(name, 0)
        if not 0 <= number < len(meanings):
            raise UnsupportedError(f"the {name} number {number} is not supported")
        return meanings[number]

    def optional(self, position: int) -> Variable | None:
        is_given = position < len(self.values) and self.values[position] is not None
        return self.input(position) if is_given else None

    def constant(self, value: Any, dtype: Any = None) -> Variable:
        return add_constant(self.graph, np.asarray(value, dtype))

    def source(self, position: int) -> schema.Tensor:
        """An input as the file declares it."""
        if position >= len(self._sources) or (tensor := self._sources[position]) is None:
            raise FormatError(f"input {position} is missing")
        return tensor

    def result(self, position: int = 0) -> schema.Tensor:
        """A result as the file declares it."""
        if position >= len(self._results) or (tensor := self._results[position]) is None:
            raise FormatError(f"result {position} is missing")
        return tensor

    def result_type(self, position: int = 0) -> DType:
        return dtype_of(self.result(position))

    def quantisation(self, position: int) -> Quantisation | None:
        return quantisation_of(self.source(position))

    def is_hybrid(self, weights: int, data: int = 0) -> bool:
        """Whether integer weights meet float data, as in a dynamic-range model."""
        return (
            dtype_of(self.source(data)) == FLOAT32 and dtype_of(self.source(weights)).kind in "iu"
        )

    def weights(self, position: int, data: int = 0) -> Variable:
        """The input that the one at position `data` is multiplied by."""
        tensor, weights, is_hybrid = (
            self.source(position),
            self.context.weights,
            self.is_hybrid(position, data),
        )
        is_signed = type_name(tensor) == "int8" or (type_name(tensor) == "uint8" and is_hybrid)
        meets_bytes = is_hybrid or dtype_of(self.source(data)).itemsize == 1
        if is_signed and meets_bytes and self.quantisation(position) and weights.is_stored(tensor):
            return weights.unsigned(tensor)
        return self.input(position)

    def bias(self, position: int, data: int = 0, weights: int = 1) -> Variable | None:
        """An optional bias. The scale of an integer one is the product of the operands' scales."""
        bias = self.optional(position)
        if bias is None or bias.dtype not in (INT32, INT64):
            return bias
        left, right = self.quantisation(data), self.quantisation(weights)
        if left is None or right is None:
            raise FormatError("an integer bias needs quantised operands")
        scale = self.constant(np.array(left.scales, FLOAT32) * np.array(right.scales, FLOAT32))
        return (
            dequantize_linear(bias, scale) if bias.dtype == INT32 else bias.astype(FLOAT32) * scale
        )


# Importing the package `converters` fills it.
CONVERTERS = ConverterTable[LiteNode]()
converts = CONVERTERS.register
