"""Builds the definition of a user's op: finds its tensor parameters and attaches its gradient."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import ArgumentError, GradientError, ShapeError
from samediff.core.nesting import leaves
from samediff.graph_api.arity import check_signature
from samediff.graph_api.custom.callback import Callback, with_tensors
from samediff.graph_api.custom.tracing import trace
from samediff.graph_api.promotion import common_type, convert
from samediff.ir.value import Gradients, Value
from samediff.primitives.markers import UsersRule
from samediff.shapes.guards import show_shape
from samediff.tracing.decompose import Results, as_tuple
from samediff.transforms.autodiff import gradients

_Function = Callable[..., Any]
_Forward = Callable[[Sequence[Value]], Results]

# Annotations are read as text, since the names in them may not exist at run time.
_TENSOR = re.compile(r"\b(Variable|ndarray|NDArray|Value)\b")
_LIST = re.compile(r"^(\w+\.)*(Sequence|list|tuple|List|Tuple)\[")


def user_definition(
    name: str, function: _Function, gradient: _Function | None, result_type: _Function | None
) -> _Function:
    """Wrap a user's function as a function over primitives, with the same parameters."""
    for what, given in (("gradient", gradient), ("result_type", result_type), (name, function)):
        if given is not None and not callable(given):
            raise ArgumentError(f"{what} must be a function, got {given!r}")
    signature = inspect.signature(function)
    hints = {key: _catalogue_annotation(name, each) for key, each in signature.parameters.items()}
    names = list(signature.parameters)
    keywords = [key for key, x in signature.parameters.items() if x.kind is x.KEYWORD_ONLY]
    for what, rule, first in (
        ("gradient", gradient, ["grad", "out"]),
        ("result_type", result_type, []),
    ):
        if rule is not None:
            meaning, count = ", ".join(first + names), len(first + names) - len(keywords)
            check_signature(rule, f"{name}: {what}", f"({meaning})", count, keywords)
    # A function that asks for Values works on primitives, as the catalogue does.
    on_values = any(re.search(r"\bValue\b", _annotation(x)) for x in signature.parameters.values())

    def run(user: _Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return user(*args, **kwargs) if on_values else trace(user, args, kwargs)

    @functools.wraps(function)
    def definition(**arguments: Any) -> Results:
        bound = signature.bind(**arguments)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        inputs = [x for x in leaves([args, list(kwargs.values())]) if isinstance(x, Value)]
        inputs = [convert(x, _promoted_dtype(x, inputs)) if x.weak else x for x in inputs]

        def composite(values: Sequence[Value]) -> Results:
            call = with_tensors(lambda *a, **k: run(function, a, k), args, kwargs)
            return _checked_results(call(*values))

        forward: _Forward = composite
        if result_type is not None:
            forward = Callback(
                name, with_tensors(function, args, kwargs), with_tensors(result_type, args, kwargs)
            )
        if gradient is None:
            return forward(inputs)

        def backward(grad: Results, out: Results, values: Sequence[Value]) -> Any:
            call = with_tensors(lambda *a, **k: run(gradient, (grad, out, *a), k), args, kwargs)
            return call(*values)

        return _with_custom_vjp(forward, backward, inputs)

    definition.__annotations__ = {key: hint for key, hint in hints.items() if hint is not None}
    # Marks a user-defined op. A file can store its body only if that is a composition of ops.
    vars(definition)["is_composed"] = gradient is None and result_type is None and not on_values
    return definition


def _annotation(parameter: inspect.Parameter) -> str:
    return "" if parameter.annotation is parameter.empty else str(parameter.annotation)


def _catalogue_annotation(op: str, parameter: inspect.Parameter) -> Any:
    """The annotation that the catalogue would give this parameter; None for a setting."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise ArgumentError(
            f"{op}: every parameter needs a keyword, but {parameter.name!r} is "
            f"{parameter.kind.description}; for a list of tensors, annotate list[Variable]"
        )
    text = _annotation(parameter)
    if _TENSOR.search(text):
        return Sequence[Value] if _LIST.search(text) else Value
    bare = not text and parameter.default is parameter.empty
    return Value if bare and parameter.kind is not parameter.KEYWORD_ONLY else None


def _promoted_dtype(number: Value, inputs: Sequence[Value]) -> Any:
    """The dtype of a Python number: promoted with the floating inputs if any, or else with all."""
    floats = [x for x in inputs if x.dtype in DIFFERENTIABLE]
    return common_type([number, *(floats or inputs)])


def _checked_results(results: Any) -> Results:
    listed = tuple(results) if isinstance(results, list | tuple) else (results,)
    if not listed or not all(isinstance(x, Value) for x in listed):
        raise ArgumentError("an op must return a tensor, or a flat tuple of tensors")
    return results if isinstance(results, Value) else listed


def _with_custom_vjp(forward: _Forward, backward: _Function, inputs: Sequence[Value]) -> Results:
    """The results of `forward`, differentiated by `backward(grad, out, inputs)`."""

    def rule(position: int | None, grad: Value, out: Value, *values: Value) -> Gradients:
        if position is None:
            return _checked_cotangents(backward(grad, out, values), values)
        # A gradient is linear in `grad`, so each result can be pulled back on its own.
        outs = list(as_tuple(_with_custom_vjp(forward, backward, values)))
        outs[position] = out
        grads = tuple(grad if i == position else p.zeros_like(x) for i, x in enumerate(outs))
        return _checked_cotangents(backward(grads, tuple(outs), values), values)

    def attach(position: int | None, result: Value) -> Value:
        if result.dtype not in DIFFERENTIABLE:
            return result
        return p.custom_vjp(result, inputs, UsersRule(functools.partial(rule, position)))

    results = forward(inputs)
    if isinstance(results, Value):
        return attach(None, results)
    return tuple(attach(position, x) for position, x in enumerate(results))


def _checked_cotangents(returned: Any, inputs: Sequence[Value]) -> Gradients:
    cotangents = leaves(returned)
    if len(cotangents) != len(inputs):
        raise GradientError(
            f"an op's gradient must return one value for each of its {len(inputs)} tensor inputs, "
            f"but returned {len(cotangents)}"
        )
    return [
        None
        if cotangent is None or x.dtype not in DIFFERENTIABLE
        else _unbroadcast(p.cast(cotangent, x.dtype), x)
        for cotangent, x in zip(cotangents, inputs, strict=True)
    ]


def _unbroadcast(cotangent: Value, x: Value) -> Value:
    """Sum a cotangent over the axes along which x was broadcast, giving it the shape of x."""
    marked = p.identity(x)
    try:
        broadcast = p.broadcast_to(marked, cotangent.shape)
    except ShapeError:
        raise ShapeError(
            f"an op's gradient returned shape {show_shape(cotangent.shape)} "
            f"for an input of shape {show_shape(x.shape)}"
        ) from None
    return gradients([(broadcast, cotangent)], [marked])[0]
