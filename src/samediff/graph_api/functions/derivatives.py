"""Derivatives of plain functions. Each adds a derivative node to the graph that is being traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.errors import ArgumentError, GradientError
from samediff.graph.graph import Definition, Graph, Tensor
from samediff.graph_api import derivatives
from samediff.graph_api.control import as_variable
from samediff.graph_api.functions.jit import Jitted, transformed
from samediff.graph_api.op import recording
from samediff.graph_api.registry import execute
from samediff.graph_api.structures import leaves, unflatten
from samediff.graph_api.variable import Variable
from samediff.graph_api.weak_variables import WeakVariable

Function = Callable[..., Any]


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
    return transformed(function, functools.partial(_grad, argnums, has_aux))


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
    return transformed(function, functools.partial(_value_and_grad, argnums, has_aux))


def _grad(argnums: Any, has_aux: bool, *call: Any) -> Any:
    returned, gradient = _value_and_grad(argnums, has_aux, *call)
    return (gradient, returned[1]) if has_aux else gradient


def _value_and_grad(
    argnums: Any, has_aux: bool, graph: Graph, function: Function, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    args, chosen = _with_copies(graph, args, argnums)
    returned = function(*args, **kwargs)
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise ArgumentError("with has_aux, the function must return a pair")
    target = _scalar(graph, returned[0] if has_aux else returned)
    wrt = leaves(chosen)
    return returned, unflatten(chosen, _add(derivatives.GRADIENT, len(wrt), [target], wrt))


def _with_copies(graph: Graph, args: Sequence[Any], argnums: Any) -> tuple[list[Any], Any]:
    """The arguments, and the chosen ones, which are copied to tell them from any capture."""
    listed, args = argnums if isinstance(argnums, tuple | list) else [argnums], list(args)
    if not all(type(n) is int and -len(args) <= n < len(args) for n in listed):
        raise ArgumentError(
            f"argnums is {argnums!r}, but the call has {len(args)} positional arguments"
        )
    for n in {n % len(args) for n in listed}:
        args[n] = unflatten(args[n], [_copy(graph, x) for x in leaves(args[n])])
    return args, tuple(args[n] for n in listed) if listed is argnums else args[argnums]


def _copy(graph: Graph, item: Any) -> Variable:
    copy: Variable = execute("identity", as_variable(graph, item))
    is_weak = type(item) in (float, complex, WeakVariable)
    return WeakVariable(copy.tensor) if is_weak else copy


def _add(
    definition: Definition,
    count: int,
    targets: Sequence[Variable],
    wrt: Sequence[Variable],
    **others: Sequence[Tensor],
) -> Sequence[Variable]:
    """The `count` results of a derivative node. An argument that is not used gets zeros."""
    groups = {"targets": [x.tensor for x in targets], "wrt": [x.tensor for x in wrt], **others}
    names = [definition.name] * count
    return derivatives.add_derivative(targets[0].tensor.graph, definition, names, True, **groups)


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
            "take its sum, or use samediff.jacobian"
        )
    return target


def jacobian(function: Function, argnums: int | Sequence[int] = 0) -> Jitted:
    """Differentiate each element of a function's results, in forward or reverse mode by shape.

    Args:
        function: A function that returns a floating array, or a tuple, list or dict of them.
        argnums: The position of the argument to differentiate by, or several positions.

    Returns:
        A function with the same arguments. In place of each result y, it returns the structure of
        that argument, with an array of the shape `y.shape + x.shape` for each x.

    Examples:
        >>> samediff.jacobian(np.cumsum)(np.zeros(2))
        array([[1., 0.],
               [1., 1.]])
    """
    return transformed(function, functools.partial(_jacobian, argnums))


def _jacobian(argnums: Any, graph: Graph, function: Function, args: Any, kwargs: Any) -> Any:
    args, chosen = _with_copies(graph, args, argnums)
    returned, wrt = function(*args, **kwargs), leaves(chosen)
    blocks = (
        _add(derivatives.JACOBIAN, len(wrt), [as_variable(graph, y)], wrt) for y in leaves(returned)
    )
    return unflatten(returned, [unflatten(chosen, each) for each in blocks])


def hessian(function: Function, argnums: int | Sequence[int] = 0) -> Jitted:
    """The second derivatives of a function that returns a scalar: the `jacobian` of its `grad`.

    Args:
        function: A function that returns one floating scalar.
        argnums: The position of the argument to differentiate by, or several positions.

    Returns:
        A function with the same arguments, which for an array x gives one of `x.shape + x.shape`.

    Examples:
        >>> samediff.hessian(lambda x: x[0] * x[1])(np.zeros(2))
        array([[0., 1.],
               [1., 0.]])
    """
    return jacobian(grad(function, argnums), argnums)


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Evaluate a function and its derivative along a direction, in forward mode.

    Args:
        function: A function that returns a floating array, or a tuple, list or dict of them.
        primals: A tuple of its arguments, each a floating array or a structure of them.
        tangents: The direction, in the same structure.

    Returns:
        The function's results, and their derivatives in the same structure.

    Examples:
        >>> [float(x) for x in samediff.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))]
        [6.0, 3.0]
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp takes a tuple of arguments and a tuple of their tangents")
    if recording.get() is not None:
        return _jvp(recording.get(), function, (primals, tangents), {})
    return _compiled_jvp(function)(primals, tangents)


@functools.lru_cache(maxsize=32)
def _compiled_jvp(function: Function) -> Jitted:
    return transformed(function, _jvp)


def _jvp(graph: Any, function: Function, pair: Any, _: Any) -> tuple[Any, Any]:
    primals, tangents = pair
    args, chosen = _with_copies(graph, primals, list(range(len(primals))))
    wrt, returned = leaves(chosen), function(*args)
    if len(leaves(tangents)) != len(wrt):
        raise ArgumentError(f"jvp needs {len(wrt)} tangents, got {len(leaves(tangents))}")
    seeds = [as_variable(graph, x).tensor for x in leaves(tangents)]
    targets = [as_variable(graph, y) for y in leaves(returned)]
    return returned, unflatten(
        returned, _add(derivatives.JVP, len(targets), targets, wrt, seeds=seeds)
    )
