"""Turns the user's nodes into primitives by running their definitions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from samediff import primitives as p
from samediff.core import guards
from samediff.core.dtypes import name_of
from samediff.core.errors import SameDiffError
from samediff.core.graph import Definition, Input, Node, Number, Tensor, nodes_behind
from samediff.core.origin import Origin
from samediff.primitives.randomness import current_key, keyed_by, random_bits
from samediff.primitives.value import Blame, Value

Results = Value | tuple[Value, ...]
Expander = Callable[[Node, Sequence[Value]], Results]

_within_op: ContextVar[bool] = ContextVar("within_op", default=False)


@contextmanager
def within_op() -> Iterator[None]:
    """Nodes that are expanded within this are parts of the current op, and go by its name."""
    token = _within_op.set(True)
    try:
        yield
    finally:
        _within_op.reset(token)


@contextmanager
def expanding_with(expander: Expander) -> Iterator[None]:
    """Within this, `expander` stands in for `expand_node`, in branches and loops too."""
    token = _expander.set(expander)
    try:
        yield
    finally:
        _expander.reset(token)


def expand_node(node: Node, inputs: Sequence[Value]) -> Results:
    return run_definition(node.definition, node.arguments, inputs, node.origin, node)


_expander: ContextVar[Expander] = ContextVar("expander", default=expand_node)


def call_definition(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Value]
) -> Results:
    bound = {name: _bind(argument, inputs) for name, argument in arguments.items()}
    results: Value | Sequence[Value] = definition.function(**bound)
    return _strong(results) if isinstance(results, Value) else tuple(map(_strong, results))


def run_definition(
    definition: Definition,
    arguments: Mapping[str, Any],
    inputs: Sequence[Value],
    origin: Origin | None,
    node: Node | None = None,
) -> Results:
    """Expand one op. An error is made to name the op, its input types and its origin."""
    try:
        with nullcontext() if _within_op.get() else Blame(definition.name, origin, node).active():
            return call_definition(definition, arguments, inputs)
    except SameDiffError as error:
        types = ", ".join(
            f"{name_of(x.dtype)}[{', '.join(map(guards.show, x.shape))}]" for x in inputs
        )
        error.blame(f"{definition.name}({types})", origin)
        raise


def as_tuple(results: Results) -> tuple[Value, ...]:
    return results if isinstance(results, tuple) else (results,)


def expand(
    outputs: Sequence[Tensor], leaf: Callable[[Tensor], Value], marked: Iterable[Tensor] = ()
) -> list[Value]:
    """The primitives for `outputs`. `leaf` gives the tensors that no node makes.

    The values of the `marked` ones are already fit to be differentiated by.
    """
    nodes = nodes_behind(outputs)
    differentiated = differentiated_tensors(nodes).difference(marked)
    values: dict[Tensor, Value] = {}
    key = current_key()

    def define(tensor: Tensor, value: Value) -> None:
        if value.tensor is None and not _within_op.get():
            value.tensor = tensor
        # Two tensors may expand to one value, and yet have different gradients.
        values[tensor] = p.identity(value) if tensor in differentiated else value

    def node_key(node: Node) -> Value:
        return random_bits(key(), node.stream)

    def value_of(tensor: Tensor) -> Value:
        if tensor not in values:
            define(tensor, leaf(tensor))
        return values[tensor]

    for node in nodes:
        inputs = [value_of(tensor) for tensor in node.inputs]
        with keyed_by(functools.partial(node_key, node)):
            results = _expander.get()(node, inputs)
        for tensor, value in zip(node.outputs, as_tuple(results), strict=True):
            define(tensor, value)
    return [value_of(tensor) for tensor in outputs]


def differentiated_tensors(nodes: Iterable[Node]) -> set[Tensor]:
    """The tensors that these nodes take derivatives with respect to."""
    return {
        node.inputs[x.position]
        for node in nodes
        if (parameter := node.definition.differentiates_by)
        for x in node.arguments[parameter]
    }


def _bind(argument: Any, inputs: Sequence[Value]) -> Any:
    if isinstance(argument, Input):
        return inputs[argument.position]
    if isinstance(argument, Number):
        return p.number(argument.value)
    if isinstance(argument, tuple):
        return tuple(_bind(item, inputs) for item in argument)
    return argument


def _strong(value: Value) -> Value:
    return p.cast(value, value.dtype)
