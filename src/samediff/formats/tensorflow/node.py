"""One TensorFlow node, as a converter sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.tensorflow.attributes import check_kind
from samediff.formats.tensorflow.tensors import array_of, dtype_of, shape_of
from samediff.graph_api.variable import Variable

if TYPE_CHECKING:
    from samediff.formats.tensorflow.importer import Importer

_REQUIRED: Any = object()

# Attributes that only repeat the number or the types of the inputs, or that choose a kernel.
_DESCRIPTIVE = frozenset({"N", "Index", "SrcT", "use_cudnn_on_gpu", "grad_a", "grad_b"})
_DECODERS: dict[str, Any] = {
    "s": lambda text: text.decode(errors="replace"),
    "type": dtype_of,
    "shape": shape_of,
    "tensor": array_of,
}


class TensorFlowNode:
    """A node's inputs, without those for control, and its attributes."""

    def __init__(self, proto: Any, values: Sequence[Any], importer: Importer) -> None:
        self.op_type: str = proto.op
        self.name: str = proto.name
        self.graph, self.importer = importer.graph, importer
        # The inputs of any kind: tensors, tensor lists and handles.
        self.values = list(values)
        # What must hold before anything that waits for this node may run.
        self.checks: list[Variable] = []
        self.attributes: Mapping[str, Any] = proto.attr
        self._unread = {name for name in proto.attr if not name.startswith("_")}

    @property
    def inputs(self) -> list[Variable]:
        return [self.input(position) for position in range(len(self.values))]

    def exactly(self, count: int) -> list[Variable]:
        if len(self.values) != count:
            raise FormatError(f"it takes {count} inputs, not {len(self.values)}")
        return self.inputs

    def value(self, position: int) -> Any:
        if not -len(self.values) <= position < len(self.values):
            raise FormatError(f"input {position} is missing")
        return self.values[position]

    def input(self, position: int) -> Variable:
        found = self.value(position)
        if not isinstance(found, Variable):
            raise UnsupportedError(f"input {position} is {found}, where a tensor is needed")
        return found

    def known(self, position: int) -> Array | None:
        """The value of an input that constants decide, or None for what is fed or computed."""
        return known_value(self.input(position))

    def constant(self, value: Any, dtype: Any = None) -> Variable:
        return add_constant(self.graph, np.asarray(value, dtype))

    def take(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute, as a number, bool, str, dtype, shape or array, or a list of them.

        A file may leave out an attribute that has its default, so give TensorFlow's default.
        """
        self._unread.discard(name)
        kind = self.attributes[name].WhichOneof("value") if name in self.attributes else None
        if kind is None:
            if default is _REQUIRED:
                raise FormatError(f"the attribute {name!r} is missing")
            return default
        if kind == "placeholder":
            raise UnsupportedError(f"the attribute {name!r} is a parameter of its function")
        check_kind(name, self.attributes[name])
        value = getattr(self.attributes[name], kind)
        if kind != "list":
            return _decoded(kind, value)
        return [_decoded(field.name, x) for field, items in value.ListFields() for x in items]

    def function(self, attribute: str) -> str:
        """The name of the function in an attribute."""
        found = self.take(attribute)
        if not self.attributes[attribute].HasField("func"):
            raise FormatError(f"the attribute {attribute!r} must name a function")
        return str(found.name)

    def ignore(self, *names: str) -> None:
        """Mark attributes that cannot change the result."""
        self._unread.difference_update(names)

    def check_all_read(self) -> None:
        """An attribute that a converter does not know may change the result.

        Types whose names start with T are those of inputs, and need not be taken.
        """
        for name in sorted(self._unread - _DESCRIPTIVE):
            attribute = self.attributes[name]
            is_type = attribute.HasField("type") or attribute.HasField("list")
            if not (name.startswith("T") and is_type):
                raise UnsupportedError(f"the attribute {name!r} is not supported")


def _decoded(kind: str, value: Any) -> Any:
    return _DECODERS[kind](value) if kind in _DECODERS else value
