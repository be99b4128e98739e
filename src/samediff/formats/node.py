"""What all importers share: the node that a converter is given, and the table of converters.

A converter is a function that adds catalogue ops for one node of a file, and returns the outputs:

    @converts("LeakyRelu")
    def _leaky_relu(node: OnnxNode) -> Variable:
        return activations.leaky_relu(node.input(0), node.take("alpha", 0.01))

Where a module has several such one-line converters, they are the rows of a `CONVERTERS.update`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from samediff.core.errors import ArgumentError, FormatError, UnsupportedError
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable

# Marks an attribute that the node lacks, or a default that the caller did not give.
MISSING: Any = object()


class SourceNode(ABC):
    """One node of a model file, with its inputs already converted.

    An attribute that the converter does not know could change the result. So the converter must
    `take` or `ignore` each of `attribute_names`, and the importer then calls `check_all_read`.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op_type: str,
        values: Iterable[Any],
        attribute_names: Iterable[str] = (),
    ) -> None:
        self.graph, self.name, self.op_type = graph, name, op_type
        # The inputs of every kind: Variables, and the format's own sequences, lists and handles.
        self.values = list(values)
        self._unread = dict.fromkeys(attribute_names)

    @abstractmethod
    def _attribute(self, name: str) -> Any:
        """An attribute as a Python value, or `MISSING`."""

    @property
    def inputs(self) -> list[Variable]:
        """All the inputs, each of which must be a tensor."""
        return [self.input(position) for position in range(len(self.values))]

    def value(self, position: int) -> Any:
        """An input of any kind."""
        if not -len(self.values) <= position < len(self.values):
            raise FormatError(f"input {position} is missing")
        return self.values[position]

    def input(self, position: int) -> Variable:
        """An input that must be a tensor."""
        found = self.value(position)
        if not isinstance(found, Variable):
            raise UnsupportedError(f"input {position} is {found}, where a tensor is needed")
        return found

    def take(self, name: str, default: Any = MISSING) -> Any:
        """Read an attribute, and mark it as understood.

        Args:
            name: The attribute's name in the file.
            default: The result if the node lacks the attribute. Without one, it is required.

        Returns:
            The attribute as a Python value, or as an array if it is a tensor.

        Raises:
            FormatError: A required attribute is missing.
        """
        found = self._attribute(name)
        self.ignore(name)
        if found is MISSING and default is MISSING:
            raise FormatError(f"the attribute {name!r} is missing")
        return default if found is MISSING else found

    def has(self, name: str) -> bool:
        """Tell whether the node has an attribute that has not been taken.

        Args:
            name: The attribute's name in the file.

        Returns:
            Whether `take` would find it.
        """
        return name in self._unread

    def ignore(self, *names: str) -> None:
        """Mark attributes that cannot change the result as understood."""
        for name in names:
            self._unread.pop(name, None)

    def check_all_read(self) -> None:
        """Refuse the node if an attribute was neither taken nor ignored."""
        if self._unread:
            raise UnsupportedError(f"the attribute {next(iter(self._unread))!r} is not supported")


_Node = TypeVar("_Node", bound=SourceNode)
_Converter = TypeVar("_Converter", bound=Callable[..., Any])


class ConverterTable(dict[str, Callable[[_Node], Any]]):
    """One format's converters, by op type."""

    def register(self, *op_types: str) -> Callable[[_Converter], _Converter]:
        """A decorator that makes a function the converter of these op types."""

        def decorate(converter: _Converter) -> _Converter:
            self.update(dict.fromkeys(op_types, converter))
            return converter

        return decorate


# What `samediff.load` takes as `converters=`: functions of a node, by its op type or its own name.
UserConverters: TypeAlias = Mapping[str, Callable[[Any], Any]]


def checked_converters(given: object) -> UserConverters:
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(
        isinstance(key, str) and callable(each) for key, each in given.items()
    ):
        return given
    raise ArgumentError(f"converters must be a dict of functions by name, got {given!r}")


def listed_by_type(nodes: Iterable[tuple[str, str]]) -> str:
    """Pairs of an op type and a node's name, as "Erf (2, such as 'a'), Tan (1, such as 'b')"."""
    names: dict[str, list[str]] = {}
    for op_type, name in nodes:
        names.setdefault(op_type, []).append(name)
    return ", ".join(f"{op} ({len(x)}, such as {x[0]!r})" for op, x in sorted(names.items()))


def require_converters(file: object, kind: str, missing: Iterable[tuple[str, str]]) -> None:
    """Refuse, in one message, the layers or ops (`kind`) of a file that have no converter."""
    if listed := listed_by_type(missing):
        raise UnsupportedError(
            f"{file} has {kind} that are not supported: {listed}. A file's own code is never run; "
            "give a function for each with samediff.load(path, converters={name: function})"
        )
