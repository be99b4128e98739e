"""The node that the readers of `.fb` ops are given."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.backward import vjp
from samediff.formats.flatgraph.arrays import read_array
from samediff.formats.flatgraph.schema import FlatNode, OpType
from samediff.formats.node import MISSING, SourceNode
from samediff.graph.graph import Graph
from samediff.graph_api.registry import get_op

# Among a reduction's axes, this value means all of them.
ALL_AXES = 2**31 - 1


@dataclasses.dataclass(slots=True, eq=False)
class Call(SourceNode):
    """A node of a `.fb` file, whose arguments are positional lists rather than named attributes.

    `operands`, `ints`, `floats` and `bools` each refuse a node that has more arguments than were
    asked for. The named attributes are the fields of Java's op object, which need not be read.
    """

    graph: Graph
    node: FlatNode
    # Unlike the inputs of other nodes, these may be tensor arrays.
    inputs: list[Any] = dataclasses.field()
    # The declared type of each output, if it has one.
    dtypes: Sequence[DType | None]

    def __post_init__(self) -> None:
        SourceNode.__init__(self, self.graph, self.node.name, self.node.op_name, self.inputs)

    def _attribute(self, name: str) -> Any:
        return field_of(self.node, name, MISSING)

    @property
    def dtype(self) -> DType | None:
        return self.dtypes[0] if self.dtypes else None

    @property
    def is_custom(self) -> bool:
        return self.node.op_type == OpType.CUSTOM

    def add(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        """Add the catalogue's op of this name."""
        return get_op(op).add_to(self.graph, *args, **kwargs)

    def backward(
        self,
        reader: Callable[[Call], Any],
        name: str,
        inputs: Sequence[Any],
        grad: Any,
        wrt: Sequence[int] | None = None,
    ) -> tuple[Any, ...]:
        """The gradients of the op `name` on these inputs, with this node's arguments."""
        positions = range(min(len(self.dtypes), len(inputs))) if wrt is None else wrt
        if not positions or max(positions) >= len(inputs):
            raise FormatError(f"{len(self.inputs)} inputs are too few")
        node = dataclasses.replace(self.node, op_name=name)

        def forward(*sources: Any) -> Any:
            given = dict(enumerate(inputs)) | dict(zip(positions, sources, strict=True))
            return reader(Call(self.graph, node, list(given.values()), [grad.dtype]))

        return tuple(vjp(forward, grad, *(inputs[i] for i in positions)))

    def operands(self, required: int, optional: int = 0) -> list[Any]:
        """The inputs, with None for those that are left out."""
        return _with_defaults(self.inputs, "inputs", required, [None] * optional)

    def ints(self, required: int, *defaults: Any) -> list[Any]:
        return _with_defaults(self.node.ints, "integer arguments", required, defaults)

    def floats(self, required: int, *defaults: Any) -> list[Any]:
        return _with_defaults(self.node.floats, "float arguments", required, defaults)

    def bools(self, required: int, *defaults: Any) -> list[Any]:
        return _with_defaults(self.node.bools, "boolean arguments", required, defaults)

    def scalar(self) -> Any:
        """The second operand of a scalar op."""
        array = None if self.node.scalar is None else read_array(self.node.scalar)
        if array is None or array.size != 1:
            raise FormatError("its scalar is missing")
        return array.item()

    def reduced_axes(self, operands: int = 1) -> dict[str, Any]:
        """The `axis` and `keepdims` of a reduction with this many tensor operands."""
        node, axis = self.node, self.operands(operands, 1)[-1]
        if axis is None and self.take("isEmptyReduce", False):
            axis = ()
        elif axis is None:
            listed = node.ints if self.is_custom else node.dimensions
            axis = None if listed in ([], [ALL_AXES]) else tuple(listed)
        flags = node.bools or (node.floats if self.is_custom else [])
        return {"axis": axis, "keepdims": bool(flags[0] if flags else self.take("keepDims", 0))}


def field_of(node: FlatNode, name: str, default: Any) -> Any:
    """A field of the Java op object, which the file calls a property."""
    for each in node.properties:
        values = each.ints or each.longs or each.doubles or each.bools or each.strings
        if each.name == name and (values or each.shape):
            return values if each.shape else values[0]
    return default


def _with_defaults(
    given: Sequence[Any], what: str, required: int, defaults: Sequence[Any]
) -> list[Any]:
    if len(given) < required:
        raise FormatError(f"it needs {required} {what}, but has {len(given)}")
    # Ignoring an argument could give a wrong result.
    if len(given) > required + len(defaults):
        raise UnsupportedError(f"with {len(given)} {what}")
    return [*given, *defaults[len(given) - required :]]


def chosen(options: Sequence[Any], code: int, what: str) -> Any:
    """The option that an enum value selects."""
    if not 0 <= code < len(options):
        raise UnsupportedError(f"with the {what} {code}")
    return options[code]


def as_vector(x: Any) -> Any:
    """Java often gives a bias as a matrix of one row."""
    return x if x is None or x.ndim == 1 else x.reshape((-1,))
