"""One TensorFlow node, as a converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant, known_value
from samediff.formats.dataflow import Opaque, Outcome, Structure, Stubs, TensorList
from samediff.formats.node import MISSING, ConverterTable, SourceNode
from samediff.formats.tensorflow.attributes import check_kind
from samediff.formats.tensorflow.graph_def import Library
from samediff.formats.tensorflow.tensors import array_of, dtype_of, shape_of
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable

# Attributes that only repeat the number or the types of the inputs, or that choose a kernel.
_DESCRIPTIVE = frozenset({"N", "Index", "SrcT", "use_cudnn_on_gpu", "grad_a", "grad_b"})
_DECODERS: dict[str, Any] = {
    "s": lambda text: text.decode(errors="replace"),
    "type": dtype_of,
    "shape": shape_of,
    "tensor": array_of,
}


_Output: TypeAlias = Variable | Array | TensorList | Opaque
# What a converter returns: the node's output, or a tuple of all its outputs in order.
Converted: TypeAlias = _Output | tuple[_Output, ...]


class ConversionContext(Protocol):
    """What converters and custom gradients may ask of the import in progress.

    `importer.Importer` implements and documents it.
    """

    graph: Graph
    definition: Any
    library: Library
    structure: Structure
    stubs: Stubs
    weights: Mapping[str, Callable[[], Variable]]
    assigned: set[Tensor] | None

    def call(self, name: str, arguments: Sequence[Any]) -> Outcome: ...
    def placeholder(self, dtype: Any, shape: Any) -> Variable: ...
    def source(self, name: str) -> Any: ...


class TensorFlowNode(SourceNode):
    """A node's data inputs and attributes. Control inputs are left to the dataflow walk.

    `take` gives a number, bool, str, dtype, shape or array, or a list of them. A file may leave
    out an attribute that has its default value, so pass TensorFlow's default.
    """

    def __init__(self, proto: Any, values: Sequence[Any], context: ConversionContext) -> None:
        self.attributes: Mapping[str, Any] = proto.attr
        names = sorted(name for name, x in self.attributes.items() if _must_be_read(name, x))
        super().__init__(context.graph, proto.name, proto.op, values, names)
        self.context = context
        # Assertions that must pass before any node with a control edge from this one may run.
        self.checks: list[Variable] = []

    def exactly(self, count: int) -> list[Variable]:
        if len(self.values) != count:
            raise FormatError(f"it takes {count} inputs, not {len(self.values)}")
        return self.inputs

    def known(self, position: int) -> Array | None:
        """The value of an input that constants decide, or None for what is fed or computed."""
        return known_value(self.input(position))

    def constant(self, value: Any, dtype: Any = None) -> Variable:
        return add_constant(self.graph, np.asarray(value, dtype))

    def _attribute(self, name: str) -> Any:
        kind = self.attributes[name].WhichOneof("value") if name in self.attributes else None
        if kind is None:
            return MISSING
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


def _must_be_read(name: str, attribute: Any) -> bool:
    """False for internal attributes, and for those such as `T` that only describe the inputs."""
    is_type = attribute.HasField("type") or attribute.HasField("list")
    return not (name.startswith("_") or name in _DESCRIPTIVE or (name.startswith("T") and is_type))


def _decoded(kind: str, value: Any) -> Any:
    return _DECODERS[kind](value) if kind in _DECODERS else value


# Importing the package `converters` fills it.
CONVERTERS = ConverterTable[TensorFlowNode]()
converts = CONVERTERS.register
