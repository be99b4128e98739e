"""Adds constants to an imported graph, and reads values that are known at import time."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array, as_dtype
from samediff.core.origin import current_origin
from samediff.graph.graph import Graph, Node, StaticType, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ir.value import is_foldable
from samediff.ops import shapes
from samediff.runtime.arrays import dense, frozen


def read_only(array: Array) -> Array:
    """A reader's own array, made dense and read-only. It is copied only if it is not dense."""
    array = dense(array, array.dtype)
    array.flags.writeable = False
    return array


def add_constant(graph: Graph, value: Array | np.generic, stem: str = "constant") -> Variable:
    """Add a constant with a default name. A dense, read-only array is not copied."""
    array = np.asarray(value)
    array = frozen(array) if array.flags.writeable or not array.flags.c_contiguous else array
    static = StaticType(as_dtype(array.dtype), array.shape)
    tensor = Tensor(graph, "", "constant", static, current_origin(), array=array)
    graph.register([tensor], None, stem)
    return variable_of(tensor)


def source_of(tensor: Tensor, last: Tensor | None = None) -> Tensor:
    """The tensor at the start of a chain of identities. The search stops early at `last`."""
    while tensor is not last and (node := tensor.producer) and node.inputs:
        if node.definition is not shapes.identity.definition:
            break
        tensor = node.inputs[0]
    return tensor


def present_value(x: Variable) -> Array | None:
    """The value of a constant, or of a small integer or bool tensor computed from constants.

    The user may assign other values later, so use this only as a hint: the converted graph must be
    right for any value. Use `known_value` if the conversion depends on the value.
    """
    tensor = source_of(x.tensor)
    if tensor.kind == "constant":
        return tensor.array
    contents = x.tensor.type.known_value
    if contents is None or not all(isinstance(n, int) for n in contents):
        return None
    return np.array(contents, x.dtype).reshape(x.shape or ())


def depends_on_data(x: object) -> bool:
    """Whether x is a tensor whose value does not follow from constants and shapes alone."""
    if not isinstance(x, Variable) or x.tensor.type.known_value is not None:
        return False
    return present_value(x) is None


def known_value(x: Variable) -> Array | None:
    """Like `present_value`, but also freezes the constants that the value came from."""
    if (value := present_value(x)) is not None:
        pending, seen = [source_of(x.tensor)], set()
        while pending:
            tensor = pending.pop()
            tensor.is_folded |= tensor.kind == "constant"
            if (node := tensor.producer) and node not in seen and not _reads_only_shapes(node):
                seen.add(node)
                pending += [y for y in node.inputs if _has_static_value(y)]
    return value


def _reads_only_shapes(node: Node) -> bool:
    return node.definition.name in ("shape_of", "size", "size_at", "rank")


def _has_static_value(tensor: Tensor) -> bool:
    """Whether type inference propagates the tensor's value."""
    static = tensor.type
    return static.known_value is not None or (
        tensor.kind == "constant" and is_foldable(static.shape or ())
    )
