"""Turns the user's nodes into primitives by running their definitions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from samediff import primitives as p
from samediff.core import limits, progress
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import name_of
from samediff.core.error_translation import find_bad_argument, translate_error
from samediff.core.errors import ArgumentError, DTypeError, SameDiffError, ShapeError
from samediff.core.nesting import leaves
from samediff.core.origin import ImportedNode, Origin
from samediff.graph.graph import Definition, Input, Node, Number, Tensor, toposort_nodes
from samediff.ir.value import Blame, Value, next_serial, toposort
from samediff.primitives import complex_rules  # noqa: F401  (attaches the rules)
from samediff.primitives.randomness import current_key, keyed_by, random_bits
from samediff.shapes import guards, shape_env
from samediff.shapes.shape_env import GuardError
from samediff.shapes.sizes import Size, Symbol, evaluate
from samediff.tracing.checkpoints import Checkpoints
from samediff.tracing.repeats import Repeats
from samediff.tracing.shared_gradients import with_shared_gradients

Results = Value | tuple[Value, ...]
Decomposer = Callable[[Node, Sequence[Value]], Results]

_within_op: ContextVar[bool] = ContextVar("within_op", default=False)
_live: ContextVar[Callable[[], list[Value]]] = ContextVar("live")


def within_op() -> AbstractContextManager[None]:
    """Nodes decomposed within this context are parts of the current op, and take its name."""
    return scoped_value(_within_op, True)


def decomposing_with(decomposer: Decomposer) -> AbstractContextManager[None]:
    """Within this context, `decomposer` replaces `decompose_node`, in branches and loops too."""
    return scoped_value(_decomposer, decomposer)


def decompose_node(node: Node, inputs: Sequence[Value]) -> Results:
    return run_definition(node.definition, node.arguments, inputs, node.origin, node)


_decomposer: ContextVar[Decomposer] = ContextVar("decomposer", default=decompose_node)


def call_definition(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Value]
) -> Results:
    bound = {name: _bind(argument, inputs) for name, argument in arguments.items()}
    _check_real(definition, bound.values())
    results: Value | Sequence[Value] = definition.function(**bound)
    _check_real(definition, [results])
    return _strong(results) if isinstance(results, Value) else tuple(map(_strong, results))


def _check_real(definition: Definition, items: Iterable[Any]) -> None:
    for x in () if definition.takes_complex else leaves(list(items)):
        if isinstance(x, Value) and x.dtype.kind == "c":
            raise DTypeError(f"{definition.name} is not defined for complex numbers")


def run_definition(
    definition: Definition,
    arguments: Mapping[str, Any],
    inputs: Sequence[Value],
    origin: Origin | None,
    node: Node | None = None,
) -> Results:
    """Decompose one op. Any error is annotated with the op, its input types and its origin."""
    try:
        with nullcontext() if _within_op.get() else Blame(definition.name, origin, node).active():
            call = _call_imported if isinstance(origin, ImportedNode) else call_definition
            return call(definition, arguments, inputs)
    except SameDiffError as error:
        types = [f"{name_of(x.dtype)}[{', '.join(map(guards.show, x.shape))}]" for x in inputs]
        # A branch or a loop may capture hundreds.
        listed = ", ".join(types if len(types) <= 12 else [*types[:12], "..."])
        error.blame(f"{definition.name}({listed})", origin)
        raise


def _call_imported(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Value]
) -> Results:
    """`call_definition` for an op from a file: its arguments are untrusted, and limits apply."""
    first = next_serial()
    try:
        results = call_definition(definition, arguments, inputs)
    except (SameDiffError, GuardError, Warning):
        raise
    except Exception as error:
        bound = {name: _bind(argument, inputs) for name, argument in arguments.items()}
        if problem := find_bad_argument(definition.function, bound):
            raise ArgumentError(problem) from error
        raise translate_error(error, ArgumentError, "its arguments do not fit it") from error
    hints = shape_env.current().hints
    for x in as_tuple(results):
        limits.check_rank(x.ndim, "its result")
    # An intermediate, such as a padded input, may be far larger than the result.
    for shape, dtype in {(x.shape, x.dtype) for x in toposort(as_tuple(results), since=first)}:
        known = [_size_hint(n, hints) for n in shape] if hints else shape
        limits.check_bytes(known, dtype.itemsize, "what it computes")
    return results


def _size_hint(size: Size, hints: Mapping[Symbol, int]) -> int | None:
    try:
        return evaluate(size, hints)
    except KeyError:  # it depends on data
        return None


def as_tuple(results: Results) -> tuple[Value, ...]:
    return results if isinstance(results, tuple) else (results,)


def decompose(
    outputs: Sequence[Tensor],
    leaf: Callable[[Tensor], Value],
    marked: Iterable[Tensor] = (),
    fed: Collection[Tensor] = (),
) -> list[Value]:
    """The primitive values for `outputs`. `leaf` gives the value of each tensor with no producer.

    A tensor that is differentiated with respect to gets an `identity` marker, unless it is in
    `marked`, which means that its value already has one. `leaf` also gives the results that are
    `fed`, which are optional inputs.
    """
    nodes = with_shared_gradients(toposort_nodes(outputs))
    differentiated = differentiated_tensors(nodes).difference(marked)
    values: dict[Tensor, Value] = {}
    key = current_key()

    def define(tensor: Tensor, value: Value) -> None:
        if value.tensor is None and not _within_op.get():
            value.tensor = tensor
        values[tensor] = value

    def mark(tensors: Iterable[Tensor]) -> None:
        # Two tensors may decompose to one value, and yet have different gradients.
        values.update((x, p.identity(values[x])) for x in tensors if x in differentiated)

    def node_key(node: Node) -> Value:
        return random_bits(key(), node.stream)

    def value_of(tensor: Tensor) -> Value:
        if tensor not in values:
            define(tensor, leaf(tensor))
            mark([tensor])
        return values[tensor]

    def live() -> list[Value]:
        read = (*(x for node in nodes[done:] for x in node.inputs), *outputs)
        return [*(outer() if outer else ()), *(values[x] for x in read if x in values)]

    outer, decomposer = _live.get(None), _decomposer.get()
    if decomposer is decompose_node and (env := shape_env.compiling_env()) and not _within_op.get():
        decomposer = Repeats(env, decompose_node)
    checkpoints = Checkpoints(nodes, outputs, differentiated, values)
    for tensor in checkpoints.leaves:
        value_of(tensor)
    with scoped_value(_live, live):
        for done, node in enumerate(nodes):
            if outer is None:
                progress.report("tracing", done, len(nodes))
            inputs = [value_of(tensor) for tensor in node.inputs]
            checkpoints.before(done)
            with keyed_by(functools.partial(node_key, node)):
                results = decomposer(node, inputs)
            for tensor, value in zip(node.outputs, as_tuple(results), strict=True):
                define(
                    tensor, _in_place_of(value, leaf(tensor), tensor) if tensor in fed else value
                )
            checkpoints.after(done)
            mark(node.outputs)
    return [value_of(tensor) for tensor in outputs]


def _in_place_of(default: Value, feed: Value, optional: Tensor) -> Value:
    """An optional input's feed, repeated along any last axes of the default that it lacks."""
    shape, leading = default.shape, feed.shape
    while len(leading) > len(shape) or not guards.same_shape(leading, shape[: len(leading)]):
        if not guards.equal(leading[-1], 1):
            wanted, found = map(guards.show_shape, (shape, feed.shape))
            raise ShapeError(f"{optional.name!r} has shape {wanted} in this call, but got {found}")
        leading = leading[:-1]
    padded = (*shape[: len(leading)], *[1] * (len(shape) - len(leading)))
    return p.broadcast_to(p.reshape(feed, padded), shape)


def live_values() -> list[Value]:
    """The values that the node being decomposed, those after it or the outputs will read."""
    return _live.get(list)()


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
    """The value without its weak type."""
    return p.cast(value, value.dtype)
