"""One ONNX node, as a converter sees it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.tensors import array_of
from samediff.ops.variable import Variable

_REQUIRED: Any = object()


class OnnxNode:
    def __init__(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Variable | None],
        opset: int,
        folder: Path,
    ) -> None:
        self.op_type, self.opset = proto.op_type, opset
        self.output_names = list(proto.output)
        self._inputs, self._folder = inputs, folder
        self._unread = {attribute.name: attribute for attribute in proto.attribute}

    @property
    def inputs(self) -> list[Variable]:
        return [self.input(position) for position in range(len(self._inputs))]

    def input(self, position: int) -> Variable:
        found = self.optional(position)
        if found is None:
            raise FormatError(f"input {position} is missing")
        return found

    def optional(self, position: int) -> Variable | None:
        return self._inputs[position] if position < len(self._inputs) else None

    def take(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute, as a Python value or an array. Each can be taken once."""
        if name not in self._unread:
            if default is _REQUIRED:
                raise FormatError(f"the attribute {name!r} is missing")
            return default
        value = onnx.helper.get_attribute_value(self._unread.pop(name))
        if isinstance(value, onnx.TensorProto):
            return array_of(value, self._folder)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def moved(self, name: str, position: int, since: int, default: Any = _REQUIRED) -> Any:
        """What was an attribute until opset `since`, and has been an input from then on."""
        if self.opset < since:
            return self.take(name, default)
        if default is _REQUIRED:
            return self.input(position)
        found = self.optional(position)
        return default if found is None else found

    def check_all_read(self) -> None:
        """An attribute that a converter does not know may change the result."""
        if self._unread:
            raise UnsupportedError(f"the attribute {next(iter(self._unread))!r} is not supported")
