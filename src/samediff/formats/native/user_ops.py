"""Users' ops in a file, which holds no code: as a body of catalogue ops, or else by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    SameDiffError,
    ShapeError,
    UnknownNameError,
)
from samediff.core.nesting import leaves
from samediff.graph.graph import Definition, Input, Node, Number, Tensor
from samediff.graph_api.custom.definition import user_definition
from samediff.graph_api.op import unnamed_constant
from samediff.graph_api.promotion import convert
from samediff.graph_api.registry import get_op
from samediff.graph_api.subgraphs import Subgraph
from samediff.graph_api.variable import Variable
from samediff.primitives import Value
from samediff.primitives.randomness import keyed_by, reserve_key
from samediff.runtime.arrays import as_array
from samediff.shapes import guards
from samediff.tracing.decompose import as_tuple, decompose, within_op
from samediff.tracing.infer import infer


class UnregisteredError(UnknownNameError):
    """A user's op that a file names, and that this process has not declared."""


def is_user_op(definition: Definition) -> bool:
    """Whether a user defined the op, with `@samediff.op`."""
    return hasattr(definition.function, "is_composed")


def run_body(operands: Sequence[Value], body: Subgraph) -> list[Value]:
    """The definition of every user's op that was saved as a body of catalogue ops."""
    pairs = zip(body.parameters, operands, strict=True)
    fed = {parameter: _checked_operand(operand, parameter) for parameter, operand in pairs}
    # Keyed as the op itself was, so its random draws are the same.
    with keyed_by(reserve_key()), within_op():
        return decompose(body.results, lambda x: fed[x] if x.array is None else p.constant(x.array))


def _checked_operand(operand: Value, parameter: Tensor) -> Value:
    """Checks an operand against the type that the body was traced for, and is only valid for."""
    static = parameter.type
    message = f"this op was saved expanded for an input of {static}, and takes no other"
    if operand.weak:
        return convert(operand, static.dtype)
    if operand.dtype != static.dtype:
        raise DTypeError(message)
    if static.shape is None or len(static.shape) != operand.ndim:
        raise ShapeError(message)
    for saved, size in zip(static.shape, operand.shape, strict=True):
        if isinstance(saved, int) and not guards.equal(saved, size, assume=True):
            raise ShapeError(message)
    return operand


def expanded_arguments(node: Node) -> dict[str, Any] | None:
    """Traces a user's op into the arguments of `run_body`. None if it cannot be traced."""
    definition: Any = node.definition.function
    if not definition.is_composed or any(x.type.shape is None for x in node.inputs):
        return None
    function, traced = definition.__wrapped__, []

    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        results = function(*args, **kwargs)
        traced.append((leaves([args, list(kwargs.values())]), leaves(results)))
        return results

    name = node.definition.name
    recording = Definition(name, user_definition(name, recorded, None, None))
    try:
        infer(recording, node.arguments, node.inputs, node.origin)
    except SameDiffError:
        return None
    ((given, returned),) = traced
    parameters = tuple(x.tensor for x in given if isinstance(x, Variable))
    results = tuple(
        x.tensor
        if isinstance(x, Variable)
        else unnamed_constant(node.outputs[0].graph, as_array(x, "a result"), node.origin)
        for x in returned
    )
    in_order = leaves([node.arguments.get(key) for key in inspect.signature(function).parameters])
    operands = tuple(x for x in in_order if isinstance(x, Input | Number))
    return {"operands": operands, "body": Subgraph(parameters, {}, results)}


def by_name(name: str, result_count: int) -> Definition:
    """A definition that forwards to the user's op of this name, once that is registered."""
    bound = _declared(name)

    def definition(**arguments: Any) -> tuple[Value, ...]:
        nonlocal bound
        bound = bound or _declared(name)
        if bound is None:
            raise UnregisteredError(
                f"the op {name!r} was saved by name, since a file holds no code; "
                f"register it again with @samediff.op({name!r}, ...) before it is used"
            )
        try:
            inspect.signature(bound.function).bind(**arguments)
        except TypeError as error:
            raise ArgumentError(f"the op {name!r} is not as it was when saved: {error}") from None
        results = as_tuple(bound.function(**arguments))
        if len(results) != result_count:
            raise ArgumentError(
                f"the op {name!r} gives {len(results)} results, but was saved with {result_count}"
            )
        return results

    vars(definition)["is_composed"] = False
    return Definition(name, definition)


def _declared(name: str) -> Definition | None:
    try:
        found = get_op(name).definition
    except UnknownNameError:
        return None
    # A later catalogue may have taken the name for something else.
    return found if is_user_op(found) else None
