"""One ONNX node, as a converter sees it, and the table of converters."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.node import MISSING, ConverterTable, SourceNode
from samediff.formats.onnx.external import TensorReader
from samediff.formats.sequences import PackedSequence
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable

# One output of a converter. A list is a sequence, and None is an empty optional.
_Output: TypeAlias = Variable | Array | np.generic | list[Variable] | PackedSequence | None
Converted: TypeAlias = _Output | tuple[_Output, ...]


class ConversionContext(Protocol):
    """What a converter may ask of the graph, sub-graph or function body that holds its node.

    `scope.Scope` implements and documents it.
    """

    @property
    def graph(self) -> Graph: ...
    @property
    def tensors(self) -> TensorReader: ...
    @property
    def is_main(self) -> bool: ...
    @property
    def handles_nan(self) -> bool: ...
    def constant(self, value: Array | np.generic) -> Variable: ...
    def parameter(self, array: Array, attribute: str) -> Variable: ...
    def file_constant(self, array: Array, name: str) -> Variable: ...
    def run_subgraph(self, proto: onnx.GraphProto, arguments: Sequence[Any]) -> list[Any]: ...


class OnnxNode(SourceNode):
    """One node of an ONNX model, as its converter sees it.

    Each attribute can be taken once, and a node with an attribute that is never taken is refused.

    Attributes:
        op_type: The operator's name, without its domain.
        opset: The version of the node's own domain.
        output_names: The names of the outputs. An output that is not wanted has an empty name.
    """

    def __init__(
        self, proto: onnx.NodeProto, values: Sequence[Any], opset: int, scope: ConversionContext
    ) -> None:
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        super().__init__(scope.graph, proto.name, proto.op_type, values, self._attributes)
        self.opset, self.scope, self.output_names = opset, scope, list(proto.output)

    def _attribute(self, name: str) -> Any:
        if name not in self._unread:
            return MISSING
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return self.scope.tensors.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def input(self, position: int) -> Variable:
        """Get a required input.

        Args:
            position: The input's position, from 0.

        Returns:
            The input tensor.

        Raises:
            FormatError: The input is left out, or is a sequence.
        """
        found = self.optional(position)
        if found is None:
            raise FormatError(f"input {position} is missing")
        return found

    def optional(self, position: int) -> Variable | None:
        """Get an input that may be left out.

        Args:
            position: The input's position, from 0.

        Returns:
            The input tensor, or None if it is left out or is an empty optional.

        Raises:
            FormatError: The input is a sequence.
        """
        found = self.values[position] if position < len(self.values) else None
        if isinstance(found, list | PackedSequence):
            raise FormatError(f"input {position} is a sequence, where a tensor is needed")
        return found

    def sequence(self, position: int) -> list[Variable]:
        """Get an input that is a sequence.

        Args:
            position: The input's position, from 0.

        Returns:
            The tensors in the sequence.

        Raises:
            FormatError: The input is not a sequence.
            UnsupportedError: The sequence's length is known only at run time.
        """
        found = self.values[position] if position < len(self.values) else None
        if isinstance(found, PackedSequence):
            raise UnsupportedError("the length of the sequence must be fixed")
        if not isinstance(found, list):
            raise FormatError(f"input {position} must be a sequence")
        return found

    def take_strings(self, name: str) -> list[str]:
        """Read an attribute that is a list of strings, and mark it as understood.

        Args:
            name: The attribute's name in the file.

        Returns:
            The strings, or an empty list if the node lacks the attribute.

        Raises:
            FormatError: A string is not valid UTF-8.
        """
        try:
            return [text.decode() for text in self.take(name, [])]
        except UnicodeError:
            raise FormatError(f"the attribute {name!r} is not valid UTF-8") from None

    def moved(self, name: str, position: int, since: int, default: Any = MISSING) -> Any:
        """A parameter that was an attribute before opset `since`, and is an input from then on."""
        if self.opset < since:
            return self.take(name, default)
        if default is MISSING:
            return self.input(position)
        found = self.optional(position)
        return default if found is None else found

    def recast(self, op_type: str, values: Sequence[Any], opset: int = 13) -> OnnxNode:
        """A node with this one's attributes and other inputs, for another operator's converter."""
        other = copy.copy(self)
        other.op_type, other.values, other.opset = op_type, list(values), opset
        return other

    def plain(self, op_type: str, values: Sequence[Any]) -> OnnxNode:
        """As `recast`, but without attributes."""
        return OnnxNode(onnx.NodeProto(op_type=op_type), values, 13, self.scope)


# The keys are given by `operator_name`. Importing the package `converters` fills it.
CONVERTERS = ConverterTable[OnnxNode]()
converts = CONVERTERS.register
# The keys whose converters a user has registered.
CUSTOM_OPERATORS: set[str] = set()
