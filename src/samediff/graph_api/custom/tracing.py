"""Runs a user's function, which is written for Variables, on primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.contexts import scoped_value
from samediff.core.errors import GraphError
from samediff.core.nesting import leaves, map_leaves
from samediff.core.origin import current_origin
from samediff.graph.graph import StaticType, Tensor
from samediff.graph_api.op import recording
from samediff.graph_api.variable import DefinitionGraph, Variable, variable_of
from samediff.primitives import Value
from samediff.primitives.randomness import keyed_by, reserve_key
from samediff.runtime.arrays import as_array, frozen
from samediff.tracing.decompose import decompose, within_op


def trace(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `function` with a Variable for each Value, and return a Value for each result.

    Users get Variables because a Value's operators neither promote nor compare elements.
    """
    graph = DefinitionGraph()
    fed: dict[Tensor, Value] = {}

    def as_variable(item: Any) -> Any:
        if not isinstance(item, Value):
            return item
        static = StaticType(item.dtype, item.shape)
        tensor = Tensor(graph, "", "placeholder", static, current_origin())
        graph.register([tensor], None, "argument")
        fed[tensor] = item
        return variable_of(tensor)

    def leaf(tensor: Tensor) -> Value:
        if tensor.graph is not graph:
            raise GraphError(f"{tensor.name!r} belongs to another graph; pass it as an argument")
        return fed[tensor] if tensor.array is None else p.constant(tensor.array)

    keywords = {name: map_leaves(as_variable, item) for name, item in kwargs.items()}
    # Reserve the key first, since type inference of the body's random ops reserves keys too.
    key = reserve_key()
    with scoped_value(recording, graph):
        results = function(*map_leaves(as_variable, args), **keywords)
    with keyed_by(key), within_op():
        values = iter(
            decompose([x.tensor for x in leaves(results) if isinstance(x, Variable)], leaf)
        )

    def as_value(item: Any) -> Value | None:
        if isinstance(item, Variable):
            return next(values)
        return None if item is None else p.constant(frozen(as_array(item, "a result")))

    return map_leaves(as_value, results)
