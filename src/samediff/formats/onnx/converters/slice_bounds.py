"""Finds the length of a Slice's bounds, where they are themselves cut from a vector.

Type inference does not see that `offsets[i:i + 1]` has one element. PyTorch's EmbeddingBag slices
between two of those, and a slice with an unknown number of bounds would have no rank.
"""

from __future__ import annotations

from typing import Any

from samediff.formats.constants import present_value, source_of
from samediff.formats.onnx.converters.operands import is_made_by
from samediff.graph.graph import Input, Tensor
from samediff.graph_api.variable import Variable, variable_of


def with_fixed_length(bounds: Any) -> Any:
    """The bounds, reshaped to the length that they have unless their own slice is cut short."""
    if (
        not isinstance(bounds, Variable)
        or bounds.ndim != 1
        or isinstance((bounds.shape or ())[0], int)
    ):
        return bounds
    source = source_of(bounds.tensor)
    node = source.producer
    if node is None or not is_made_by(source, "strided_slice") or len(node.inputs) < 3:
        return bounds
    steps = node.arguments.get("strides")
    if steps is not None and not (
        isinstance(steps, Input) and _number(node.inputs[steps.position]) == 1
    ):
        return bounds
    (start, before), (end, after) = map(_offset, node.inputs[1:3])
    return bounds.reshape([after - before]) if start is end and after > before else bounds


def _offset(x: Tensor) -> tuple[Tensor, int]:
    """x as another tensor plus a number."""
    x, offset = source_of(x), 0
    while x.producer and is_made_by(x, "add") and len(terms := x.producer.inputs) == 2:
        term, other = terms if _number(terms[0]) is None else terms[::-1]
        if (number := _number(other)) is None:
            break
        x, offset = source_of(term), offset + number
    return x, offset


def _number(x: Tensor) -> int | None:
    found = present_value(variable_of(x))
    return None if found is None or found.size != 1 else int(found.item())
