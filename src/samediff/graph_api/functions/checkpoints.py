"""`checkpoint` of a plain function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.graph.graph import Graph, toposort_nodes
from samediff.graph_api.functions.jit import Jitted, transformed
from samediff.graph_api.structures import leaves
from samediff.graph_api.variable import Variable

Function = Callable[..., Any]


def checkpoint(function: Function) -> Jitted:
    """Save memory in a gradient: keep only this function's inputs, and compute it again from them.

    Args:
        function: A part of a larger computation, such as a layer or the body of a scan.

    Returns:
        A function with the same arguments, results, random draws and derivatives.

    Examples:
        >>> layer = samediff.checkpoint(lambda x: np.sin(x) * 2)
        >>> float(samediff.grad(lambda x: layer(layer(x)))(0.0))
        4.0
    """
    return transformed(function, _checkpoint)


def _checkpoint(graph: Graph, function: Function, args: Any, kwargs: Any) -> Any:
    first = graph.streams
    returned = function(*args, **kwargs)
    results = [x.tensor for x in leaves(returned) if isinstance(x, Variable)]
    for node in (x for x in toposort_nodes(results) if x.stream >= first):
        node.checkpoints = (f"call {first}", *node.checkpoints)
    return returned
