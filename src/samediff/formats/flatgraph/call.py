"""A node of a file while it is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from samediff.core.dtypes import DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.flatgraph.arrays import read_array
from samediff.formats.flatgraph.schema import FlatNode, OpType
from samediff.graph.graph import Graph
from samediff.graph_api.registry import get_op

# Stands among a reduction's axes for all of them.
ALL_AXES = 2**31 - 1


@dataclass(frozen=True)
class Call:
    graph: Graph
    node: FlatNode
    inputs: Sequence[Any]
    # The declared type of each output, if it has one.
    dtypes: Sequence[DType | None]

    @property
    def dtype(self) -> DType | None:
        return self.dtypes[0] if self.dtypes else None

    @property
    def is_custom(self) -> bool:
        return self.node.op_type == OpType.CUSTOM

    def add(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        """Add the catalogue's op of this name."""
        return get_op(op).add_to(self.graph, *args, **kwargs)

    def operands(self, required: int, optional: int = 0) -> list[Any]:
        """The inputs, with None for those that are left out."""
        return _filled(self.inputs, "inputs", required, [None] * optional)

    def ints(self, required: int, *defaults: Any) -> list[Any]:
        return _filled(self.node.ints, "integer arguments", required, defaults)

    def floats(self, required: int, *defaults: Any) -> list[Any]:
        return _filled(self.node.floats, "float arguments", required, defaults)

    def bools(self, required: int, *defaults: Any) -> list[Any]:
        return _filled(self.node.bools, "boolean arguments", required, defaults)

    def scalar(self) -> Any:
        """The second operand of a scalar op."""
        array = None if self.node.scalar is None else read_array(self.node.scalar)
        if array is None or array.size != 1:
            raise FormatError("its scalar is missing")
        return array.item()

    def field(self, name: str, default: Any = None) -> Any:
        return field_of(self.node, name, default)

    def reduced_axes(self, operands: int = 1) -> dict[str, Any]:
        """The `axis` and `keepdims` of a reduction of so many tensors."""
        node, axis = self.node, self.operands(operands, 1)[-1]
        if axis is None and self.field("isEmptyReduce"):
            axis = ()
        elif axis is None:
            listed = node.ints if self.is_custom else node.dimensions
            axis = None if listed in ([], [ALL_AXES]) else tuple(listed)
        flags = node.bools or (node.floats if self.is_custom else [])
        return {"axis": axis, "keepdims": bool(flags[0] if flags else self.field("keepDims"))}


def field_of(node: FlatNode, name: str, default: Any = None) -> Any:
    """A field of the Java op object, which the file calls a property."""
    for each in node.properties:
        values = each.ints or each.longs or each.doubles or each.bools or each.strings
        if each.name == name and (values or each.shape):
            return values if each.shape else values[0]
    return default


def _filled(given: Sequence[Any], what: str, required: int, defaults: Sequence[Any]) -> list[Any]:
    if len(given) < required:
        raise FormatError(f"it needs {required} {what}, but has {len(given)}")
    # An argument that was ignored could be a wrong result.
    if len(given) > required + len(defaults):
        raise UnsupportedError(f"with {len(given)} {what}")
    return [*given, *defaults[len(given) - required :]]


def chosen(options: Sequence[Any], code: int, what: str) -> Any:
    """The option that an enum's value stands for."""
    if not 0 <= code < len(options):
        raise UnsupportedError(f"with the {what} {code}")
    return options[code]


def rank_of(x: Any) -> int:
    if x.ndim is None:
        raise UnsupportedError("on an input of unknown rank")
    return int(x.ndim)


def as_vector(x: Any) -> Any:
    """Java often gives a bias as a matrix of one row."""
    return x if x is None or x.ndim == 1 else x.reshape((-1,))
