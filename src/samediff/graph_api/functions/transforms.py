"""Derivatives, vectorisation and checkpoints of plain functions, as nodes of the traced graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, GradientError, ShapeError
from samediff.graph.graph import Graph, toposort_nodes
from samediff.graph_api import derivatives
from samediff.graph_api.control import add_vmap, as_variable
from samediff.graph_api.functions.jit import Jitted
from samediff.graph_api.op import recording
from samediff.graph_api.registry import execute
from samediff.graph_api.structures import leaves, per_leaf, unflatten
from samediff.graph_api.variable import Variable

Function = Callable[..., Any]


def _transformed(function: Function, transform: Function) -> Jitted:
    """`transform(graph, function, args, kwargs)` runs only where a graph is being built."""
    if not callable(function):
        raise ArgumentError(f"expected a function, got {type(function).__name__}")
    call = functools.partial(_in_graph, transform, function)
    return Jitted(functools.update_wrapper(call, function, updated=()))


def _in_graph(transform: Function, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return transform(recording.get(), function, args, kwargs)


def grad(function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Jitted:
    """Differentiate a function that returns a scalar. The result is compiled, as by `jit`.

    Args:
        function: A function that returns one floating scalar.
        argnums: The position of the argument to differentiate by, or several positions. Each is a
            floating array or number, or a tuple, list or dict of them.
        has_aux: Whether the function returns a pair, of which only the first is differentiated.

    Returns:
        A function with the same arguments, which returns the gradient in the structure of that
        argument, or a tuple of them for several. With `has_aux`, it returns (gradient, second).

    Examples:
        >>> samediff.grad(lambda w, x: ((w * x) ** 2).sum())(np.array([1.0, 2.0]), 3.0)
        array([18., 36.])
    """
    return _transformed(function, functools.partial(_grad, argnums, has_aux))


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Jitted:
    """As `grad`, but also give the function's own result, at no further cost.

    Args:
        function: A function that returns one floating scalar.
        argnums: The position of the argument to differentiate by, or several positions.
        has_aux: Whether the function returns a pair, of which only the first is differentiated.

    Returns:
        A function with the same arguments, which returns (result, gradient).

    Examples:
        >>> value, slopes = samediff.value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
        >>> float(value), float(slopes["a"])
        (10.0, 5.0)
    """
    return _transformed(function, functools.partial(_value_and_grad, argnums, has_aux))


def _grad(argnums: Any, has_aux: bool, *call: Any) -> Any:
    returned, gradient = _value_and_grad(argnums, has_aux, *call)
    return (gradient, returned[1]) if has_aux else gradient


def _value_and_grad(
    argnums: Any, has_aux: bool, graph: Graph, function: Function, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    listed, args = argnums if isinstance(argnums, tuple | list) else [argnums], list(args)
    if not all(type(n) is int and -len(args) <= n < len(args) for n in listed):
        raise ArgumentError(
            f"argnums is {argnums!r}, but the call has {len(args)} positional arguments"
        )
    positions = [n % len(args) for n in listed]
    for n in dict.fromkeys(positions):
        # Copies, so that only this argument's uses count if the function also captures it.
        copies = [execute("identity", as_variable(graph, x)) for x in leaves(args[n])]
        args[n] = unflatten(args[n], copies)
    returned = function(*args, **kwargs)
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise ArgumentError("with has_aux, the function must return a pair")
    target = _scalar(graph, returned[0] if has_aux else returned)
    chosen = tuple(args[n] for n in positions)
    wrt = [x.tensor for x in leaves(chosen)]
    names = [f"{x.name}-grad" for x in wrt]
    found = derivatives.add_derivative(
        graph, derivatives.GRADIENT, names, True, targets=[target.tensor], wrt=wrt
    )
    gradients = unflatten(chosen, found)
    return returned, gradients if listed is argnums else gradients[0]


def _scalar(graph: Graph, result: Any) -> Variable:
    if result is None or isinstance(result, tuple | list | dict):
        raise GradientError(
            f"grad needs a function that returns a scalar, but got {type(result).__name__}; "
            "for a scalar and something else, pass has_aux=True"
        )
    target = as_variable(graph, result)
    if target.ndim:
        raise GradientError(
            f"grad needs a function that returns a scalar, but got {target.tensor.type}; "
            "take its sum, or use samediff.vmap for a gradient of each element"
        )
    return target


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
    return _transformed(function, functools.partial(_vmap, in_axes, out_axes))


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
    moved: Any = x if source == destination else np.moveaxis(x, source, destination)
    return moved  # type: ignore[no-any-return]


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
    return _transformed(function, _checkpoint)


def _checkpoint(graph: Graph, function: Function, args: Any, kwargs: Any) -> Any:
    first = graph.streams
    returned = function(*args, **kwargs)
    results = [x.tensor for x in leaves(returned) if isinstance(x, Variable)]
    for node in (x for x in toposort_nodes(results) if x.stream >= first):
        node.checkpoints = (f"call {first}", *node.checkpoints)
    return returned
