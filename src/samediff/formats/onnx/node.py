"""One ONNX node, as a converter sees it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx

from samediff.core.errors import FormatError, UnsupportedError
from samediff.graph_api.variable import Variable

if TYPE_CHECKING:
    from samediff.formats.onnx.scope import Scope

_REQUIRED: Any = object()


@dataclass(frozen=True)
class Stacked:
    """A sequence whose length is open, held as one tensor with a row for each element."""

    rows: Variable


class OnnxNode:
    """A node's inputs and attributes. `opset` is the version of the node's own domain."""

    def __init__(
        self, proto: onnx.NodeProto, values: Sequence[Any], opset: int, scope: Scope
    ) -> None:
        self.op_type, self.opset, self.scope = proto.op_type, opset, scope
        self.graph = scope.graph
        self.output_names = list(proto.output)
        # The inputs of any kind: a sequence is a list, and None is left out or an empty optional.
        self.values = list(values)
        self._unread = {attribute.name: attribute for attribute in proto.attribute}

    @property
    def inputs(self) -> list[Variable]:
        return [self.input(position) for position in range(len(self.values))]

    def input(self, position: int) -> Variable:
        found = self.optional(position)
        if found is None:
            raise FormatError(f"input {position} is missing")
        return found

    def optional(self, position: int) -> Variable | None:
        found = self.values[position] if position < len(self.values) else None
        if isinstance(found, list | Stacked):
            raise FormatError(f"input {position} is a sequence, where a tensor is needed")
        return found

    def sequence(self, position: int) -> list[Variable]:
        found = self.values[position] if position < len(self.values) else None
        if isinstance(found, Stacked):
            raise UnsupportedError("the length of the sequence must be fixed")
        if not isinstance(found, list):
            raise FormatError(f"input {position} must be a sequence")
        return found

    def take(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute, as a Python value or an array. Each can be taken once."""
        if name not in self._unread:
            if default is _REQUIRED:
                raise FormatError(f"the attribute {name!r} is missing")
            return default
        value = onnx.helper.get_attribute_value(self._unread.pop(name))
        if isinstance(value, onnx.TensorProto):
            return self.scope.tensors.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def take_strings(self, name: str) -> list[str]:
        """An attribute that is a list of strings, by default an empty one."""
        try:
            return [text.decode() for text in self.take(name, [])]
        except UnicodeError:
            raise FormatError(f"the attribute {name!r} is not valid UTF-8") from None

    def moved(self, name: str, position: int, since: int, default: Any = _REQUIRED) -> Any:
        """What was an attribute until opset `since`, and has been an input from then on."""
        if self.opset < since:
            return self.take(name, default)
        if default is _REQUIRED:
            return self.input(position)
        found = self.optional(position)
        return default if found is None else found

    def recast(self, op_type: str, values: Sequence[Any], opset: int = 13) -> OnnxNode:
        """This node's attributes with other inputs, for the converter of another operator."""
        other = copy.copy(self)
        other.op_type, other.values, other.opset = op_type, list(values), opset
        return other

    def plain(self, op_type: str, values: Sequence[Any]) -> OnnxNode:
        """As `recast`, but without attributes."""
        return OnnxNode(onnx.NodeProto(op_type=op_type), values, 13, self.scope)

    def check_all_read(self) -> None:
        """An attribute that a converter does not know may change the result."""
        if self._unread:
            raise UnsupportedError(f"the attribute {next(iter(self._unread))!r} is not supported")
