"""`vmap` of a plain function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph.graph import Graph
from samediff.graph_api.control import add_vmap, as_variable
from samediff.graph_api.functions.jit import Jitted, transformed
from samediff.graph_api.structures import leaves, per_leaf, unflatten
from samediff.graph_api.variable import Variable

Function = Callable[..., Any]


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Jitted:
    """Apply a function of one example to a whole batch. The result is compiled, as by `jit`.

    The results are those of a loop over the examples, but each op handles all of them at once.

    Args:
        function: A function of one example.
        in_axes: The axis of each argument that runs over the examples, or None if they share it.
            One value for all arguments, or a tuple with an item for each, which may be nested like
            its argument. Keyword arguments are mapped along their first axis.
        out_axes: Where the results get that axis: one for all, or nested like the results.

    Returns:
        A function with the same arguments, which returns the stacked results.

    Examples:
        >>> samediff.vmap(np.dot, in_axes=(0, None))(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
        array([12, 34])
    """
    return transformed(function, functools.partial(_vmap, in_axes, out_axes))


def _vmap(
    in_axes: Any, out_axes: Any, graph: Graph, function: Function, args: Any, kwargs: Any
) -> Any:
    arguments = args, kwargs
    items = leaves(arguments)
    axes = [*per_leaf(in_axes, args, "in_axes"), *per_leaf(0, kwargs, "in_axes")]
    mapped = {
        i: _examples_first(as_variable(graph, items[i]), axis)
        for i, axis in enumerate(axes)
        if axis is not None
    }
    if not mapped:
        raise ArgumentError("vmap needs an argument to map over, but in_axes is None for all")

    def body(rows: list[Variable]) -> Any:
        own = dict(zip(mapped, rows, strict=True))
        args, kwargs = unflatten(arguments, [own.get(i, x) for i, x in enumerate(items)])
        return function(*args, **kwargs)

    stacked = add_vmap(graph, body, list(mapped.values()))
    pairs = zip(leaves(stacked), per_leaf(out_axes, stacked, "out_axes"), strict=True)
    return unflatten(stacked, [_moved(x, 0, axis, "out_axes") for x, axis in pairs])


def _examples_first(x: Variable, axis: Any) -> Variable:
    if x.ndim == 0:
        raise ShapeError(
            "vmap cannot map over a scalar; give None in in_axes for a shared argument"
        )
    return _moved(x, axis, 0, "in_axes")


def _moved(x: Variable, source: Any, destination: Any, what: str) -> Variable:
    for axis in (source, destination):
        if type(axis) is not int:
            raise ArgumentError(f"vmap: {what} must hold integers, got {axis!r}")
        if axis and x.ndim is not None and not -x.ndim <= axis < x.ndim:
            raise ShapeError(f"vmap: axis {axis} in {what} is out of range for rank {x.ndim}")
    return (
        x
        if source == destination
        else cast(Variable, np.moveaxis(cast(Any, x), source, destination))
    )
