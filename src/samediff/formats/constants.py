"""Constants, as importers make and read them."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array, as_dtype
from samediff.core.graph import Graph, StaticType, Tensor
from samediff.core.origin import current_origin
from samediff.ops import shapes
from samediff.ops.variable import Variable, variable_of
from samediff.runtime.arrays import frozen


def add_constant(graph: Graph, value: Array | np.generic, stem: str = "constant") -> Variable:
    """A constant under a default name. A dense, read-only array is not copied."""
    array = np.asarray(value)
    array = frozen(array) if array.flags.writeable or not array.flags.c_contiguous else array
    static = StaticType(as_dtype(array.dtype), array.shape)
    tensor = Tensor(graph, "", "constant", static, current_origin(), array=array)
    graph.register([tensor], None, stem)
    return variable_of(tensor)


def source_of(tensor: Tensor, last: Tensor | None = None) -> Tensor:
    """What a chain of identities copies. The search ends early if it meets `last`."""
    while tensor is not last and (node := tensor.producer) and node.inputs:
        if node.definition is not shapes.identity.definition:
            break
        tensor = node.inputs[0]
    return tensor


def known_value(x: Variable) -> Array | None:
    """The elements of a constant, or of a small integer or bool tensor that constants decide."""
    tensor = source_of(x.tensor)
    if tensor.kind == "constant":
        return tensor.array
    contents = x.tensor.type.contents
    if contents is None or not all(isinstance(n, int) for n in contents):
        return None
    return np.array(contents, x.dtype).reshape(x.shape or ())
