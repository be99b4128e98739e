"""Helpers for the inputs and attributes of TensorFlow converters."""

from __future__ import annotations

from typing import Any

from samediff.core import limits
from samediff.core.dtypes import COMPLEX
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.operands import choice, length_of
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, derivatives, logic, shapes
from samediff.ops.complex_numbers import conj
from samediff.ops.einsum import einsum

# An int if it is known while the graph is built, and otherwise an integer scalar Variable.
Extent = Any


def channel_axis(node: TensorFlowNode) -> int:
    return 1 if choice(node, "data_format", "NHWC", "NDHWC", "NCHW", "NCDHW")[1] == "C" else -1


def fixed(node: TensorFlowNode, position: int) -> Any:
    """An input that must be known at import time, as Python numbers."""
    value = node.known(position)
    if value is None:
        raise UnsupportedError(f"input {position} must be a constant")
    return value.tolist()


def elements(vector: Variable, count: int | None = None) -> list[Extent]:
    """Each element of an integer vector or scalar. `count` is needed if its length is not fixed."""
    if (value := known_value(vector)) is not None:
        found = value.ravel().tolist()
    elif vector.ndim == 0:
        found = [vector]
    elif (producer := vector.tensor.producer) and producer.definition is shapes.stack.definition:
        found = [each for x in producer.inputs for each in elements(variable_of(x))]
    else:
        length = length_of(vector, 0) if count is None else count
        if not isinstance(length, int):
            raise UnsupportedError(f"the length of {vector.name!r} must be fixed")
        limits.check_parts(length)
        contents = vector.tensor.type.known_value
        if contents is None or len(contents) != length:
            vector, contents = vector.reshape(length), None
        sizes = enumerate(contents or [None] * length)
        found = [size if isinstance(size, int) else vector[i] for i, size in sizes]
    if count not in (None, len(found)):
        raise FormatError(f"{vector.name!r} must have {count} elements, got {len(found)}")
    return list(found)


def larger(a: Extent, b: Extent) -> Extent:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else arithmetic.maximum(a, b)


def smaller(a: Extent, b: Extent) -> Extent:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else arithmetic.minimum(a, b)


def transposed(matrices: Variable) -> Any:
    rank = matrices.ndim
    if rank is None or rank < 2:
        return einsum("...ij->...ji", matrices)
    return matrices.transpose([*range(rank - 2), rank - 1, rank - 2])


def conjugated(x: Variable) -> Any:
    """The conjugate, which adds no node for a real x."""
    return conj(x) if x.dtype in COMPLEX else x


def with_gradient_of(value: Any, surrogate: Variable) -> Any:
    """`value`, with the gradient of `surrogate` added to its own."""
    zero = surrogate - derivatives.stop_gradient(surrogate)
    return value + logic.where(logic.is_finite(surrogate), zero, 0)
