"""A batch-norm layer, which keeps its running statistics in the graph."""

from __future__ import annotations

import itertools

import numpy as np

from samediff.core.dtypes import FLOATS, DType, working_type
from samediff.core.errors import ArgumentError, DTypeError, GraphError, ShapeError, UnsupportedError
from samediff.core.origin import user_line
from samediff.graph.graph import Kind, Tensor
from samediff.graph_api.op import unnamed_constant
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.layers import fused_batch_norm
from samediff.training.records import is_number

# The name, kind and initial value of each of the layer's stored tensors.
_PARTS: list[tuple[str, Kind, int]] = [
    ("gamma", "variable", 1),
    ("beta", "variable", 0),
    ("running_mean", "constant", 0),
    ("running_variance", "constant", 1),
]


def add_batch_norm(
    x: Tensor, axis: int, momentum: float, epsilon: float, name: str | None
) -> Variable:
    graph = x.graph
    if graph.body_tensors is not None:
        raise UnsupportedError("batch_norm cannot keep running statistics in a branch or loop")
    if not (is_number(momentum) and 0 <= momentum <= 1 and is_number(epsilon) and epsilon >= 0):
        raise ArgumentError(
            "batch_norm takes a momentum from 0 to 1 and an epsilon from 0 up, "
            f"got {momentum!r} and {epsilon!r}"
        )
    channels = _channels(x, axis)

    def part(kind: Kind, value: int) -> Tensor:
        dtype: DType = x.type.dtype if kind == "variable" else working_type(x.type.dtype)
        tensor = unnamed_constant(graph, np.full(channels, value, dtype), user_line())
        tensor.kind = kind
        return tensor

    parts = [part(kind, value) for _, kind, value in _PARTS]
    prefix = _register(parts, name)
    results: tuple[Variable, ...] = fused_batch_norm(
        variable_of(x),
        *map(variable_of, parts),
        axis=axis,
        training=None,
        momentum=momentum,
        epsilon=epsilon,
        name=_result_names(prefix),
    )
    result, mean, variance = results
    graph.step_updates |= {parts[2]: mean.tensor, parts[3]: variance.tensor}
    graph.superseded |= {mean.tensor, variance.tensor}
    return result


def _channels(x: Tensor, axis: int) -> int:
    shape = x.type.shape or ()
    if x.type.dtype not in FLOATS:
        raise DTypeError(f"batch_norm needs a floating input, but {x.name!r} is {x.type}")
    size = shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
    if not isinstance(size, int):
        raise ShapeError(f"batch_norm needs a known size at axis {axis}; {x.name!r} is {x.type}")
    return size


def _result_names(prefix: str) -> list[str]:
    return [prefix, f"{prefix}/next_mean", f"{prefix}/next_variance"]


def _register(parts: list[Tensor], name: str | None) -> str:
    """Name the parts under the first prefix for which all of the layer's names are free."""
    graph = parts[0].graph
    for count in itertools.count():
        prefix = (f"batch_norm_{count}" if count else "batch_norm") if name is None else name
        results = [Tensor(graph, "", "array", parts[0].type, parts[0].origin) for _ in range(3)]
        names = [*_result_names(prefix), *(f"{prefix}/{part}" for part, _, _ in _PARTS)]
        try:
            graph.register([*results, *parts], names)
        except GraphError:
            if name is not None:
                raise
            continue
        for reserved in results:
            del graph.tensors[reserved.name]
        break
    return prefix
