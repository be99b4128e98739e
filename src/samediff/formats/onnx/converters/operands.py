"""Helpers for the inputs and attributes of ONNX converters."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import Array, DType, working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.operands import UnknownRankError, in_dtype, iota, rank_of
from samediff.graph.graph import Tensor
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops import shapes


def axis_of(x: Variable, axis: int) -> int:
    """The axis, counted from the front."""
    rank = rank_of(x)
    if not -rank <= axis < rank:
        raise FormatError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_from(axis: int, x: Variable) -> list[int]:
    """`axis` and all the axes after it."""
    if axis >= 0 and x.ndim is None:
        raise UnknownRankError("the input's rank must be known, or the axis counted from the end")
    return list(range(axis, 0 if axis < 0 else max(x.ndim or 0, axis + 1)))


def fixed_size(x: Variable, axis: int) -> int:
    size = (x.shape or ())[axis_of(x, axis)]
    if not isinstance(size, int):
        raise UnsupportedError(f"the size of axis {axis} of {x.name!r} must be fixed")
    return size


def sizes_in(x: Variable) -> list[Any]:
    return [shapes.size_at(x, axis) for axis in range(rank_of(x))]


def widened(x: Variable) -> Variable:
    """x in float32 if it has a half type, so that the steps within an operator cannot overflow."""
    return in_dtype(x, working_type(x.dtype))


def known(x: Any) -> Array | None:
    """The value of an attribute or a constant, or None for what is fed or computed."""
    if isinstance(x, Variable):
        x.tensor.is_folded |= x.tensor.is_default
        return x.value if x.kind == "constant" else None
    return np.asarray(x)


def is_made_by(tensor: Tensor, *ops: str) -> bool:
    """Whether the tensor is a result of one of these ops of the catalogue."""
    node = tensor.producer
    return node is not None and any(node.definition is get_op(name).definition for name in ops)


def constant(beside: Variable, value: Any, dtype: DType) -> Any:
    """A constant in the graph of `beside`, as a Variable, so that arithmetic on it adds nodes."""
    return shapes.identity.add_to(beside.tensor.graph, np.asarray(value, dtype))


def positions(x: Variable, axis: int) -> Variable:
    """The positions along one axis of x, shaped to broadcast to it."""
    later = rank_of(x) - 1 - axis_of(x, axis)
    return iota(x, shapes.size_at(x, axis))[(slice(None), *[None] * later)]


def as_scalar(x: Variable | None) -> Any:
    return x if x is None or x.shape == () else x.reshape(())
