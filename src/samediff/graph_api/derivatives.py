"""Derivatives in the user's graph. Each is one node, which is decomposed like any other op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, DIFFERENTIABLE
from samediff.core.errors import ArgumentError, GradientError, ShapeError
from samediff.core.origin import current_origin
from samediff.graph.graph import Definition, Graph, Input, Node, Tensor, toposort_nodes
from samediff.graph_api.op import make_node, unnamed_constant
from samediff.graph_api.promotion import widen
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable, tensor_of, variable_of
from samediff.primitives import Value
from samediff.runtime.arrays import convert
from samediff.transforms.autodiff import gradients
from samediff.transforms.autodiff.forward import tangents
from samediff.transforms.jacobians import jacobian, per_example_gradients


def _seeded(values: Sequence[Value], seeds: Sequence[Value]) -> list[tuple[Value, Value]]:
    if len(values) != len(seeds):
        raise ArgumentError(f"{len(values)} seeds are needed, got {len(seeds)}")
    pairs = zip(values, seeds, strict=True)
    return [(x, p.broadcast_to(p.cast(seed, x.dtype), x.shape)) for x, seed in pairs]


def _sum_grads(targets: Sequence[Value], wrt: Sequence[Value]) -> list[Value]:
    return gradients([(x, p.full(x.shape, 1, x.dtype)) for x in targets], wrt)


def _gradient(
    targets: Sequence[Value], wrt: Sequence[Value], seeds: Sequence[Value] | None = None
) -> list[Value]:
    return _sum_grads(targets, wrt) if seeds is None else gradients(_seeded(targets, seeds), wrt)


def _jvp(targets: Sequence[Value], wrt: Sequence[Value], seeds: Sequence[Value]) -> list[Value]:
    return tangents(_seeded(wrt, seeds), targets)


def _jacobian(targets: Sequence[Value], wrt: Sequence[Value]) -> list[Value]:
    if targets[0].dtype not in COMPLEX:
        return jacobian(targets[0], wrt)
    pairs = zip(*(jacobian(part, wrt) for part in p.parts(targets[0])), strict=True)
    return [p.from_parts(widen(x), widen(y)) for x, y in pairs]


def _hessian(targets: Sequence[Value], wrt: Sequence[Value]) -> list[Value]:
    return [block for gradient in _sum_grads(targets, wrt) for block in jacobian(gradient, wrt)]


def _per_example(targets: Sequence[Value], wrt: Sequence[Value]) -> list[Value]:
    (losses,) = targets
    if losses.ndim == 0:
        raise ShapeError("the losses must have an axis of examples, but are a scalar")
    return per_example_gradients(losses, wrt)


GRADIENT = Definition("gradient", _gradient, differentiates_by="wrt")
JVP = Definition("jvp", _jvp, differentiates_by="wrt")
JACOBIAN = Definition("jacobian", _jacobian, differentiates_by="wrt")
HESSIAN = Definition("hessian", _hessian, differentiates_by="wrt")
PER_EXAMPLE = Definition("per_example_gradients", _per_example, differentiates_by="wrt")


def derivative_node(
    graph: Graph, definition: Definition, may_be_unused: bool = False, /, **groups: Sequence[Tensor]
) -> Node:
    """A checked node for one of the definitions above. Its outputs have no names yet."""
    check_differentiable(groups["targets"], groups["wrt"])
    if not may_be_unused:
        _check_reached(groups["targets"], groups["wrt"])
    if "seeds" not in groups and definition is not JACOBIAN:
        _require_real(groups["targets"], "the target of a gradient", "take its real, imag or abs")
    if definition in (JACOBIAN, HESSIAN):
        # No one matrix holds the derivatives by both z and its conjugate.
        _require_real(groups["wrt"], f"what a {definition.name} is taken by", "use jvp or grad")
    inputs: list[Tensor] = []
    arguments = {}
    for name, group in groups.items():
        arguments[name] = tuple(Input(len(inputs) + i) for i in range(len(group)))
        inputs += group
    return make_node(graph, definition, arguments, inputs, current_origin())[0]


def _require_real(tensors: Sequence[Tensor], what: str, advice: str) -> None:
    for x in tensors:
        if x.type.dtype in COMPLEX:
            raise GradientError(f"{what} must be real, but {x.name!r} is {x.type.dtype}; {advice}")


def _check_reached(targets: Sequence[Tensor], wrt: Sequence[Tensor]) -> None:
    """Reject `grad(u, X[:, 0])` where u is computed from X. A gradient of 0 would mislead."""
    if computed := [x for x in wrt if x.producer is not None]:
        read = {*targets, *(x for node in toposort_nodes(targets) for x in node.inputs)}
        if unread := [x for x in computed if x not in read]:
            names = ", ".join(repr(x.name) for x in targets)
            raise GradientError(
                f"the target ({names}) is not computed from {unread[0].name!r}; differentiate by "
                "a value that it is computed from, and then index the gradient, as in "
                "grad(u, X)[:, 0]"
            )


def add_derivative(
    graph: Graph,
    definition: Definition,
    names: Sequence[str],
    may_be_unused: bool = False,
    /,
    **groups: Sequence[Tensor],
) -> tuple[Variable, ...]:
    """Add a derivative node. Its results take `names`, or the nearest names that are free."""
    node = derivative_node(graph, definition, may_be_unused, **groups)
    for result, name in zip(node.outputs, names, strict=True):
        graph.register([result], None, name)
    for tensor in node.inputs:
        if not tensor.name:
            graph.register([tensor], None, "constant")
    return tuple(map(variable_of, node.outputs))


def seeds_for(owners: Sequence[Tensor], given: Any, what: str) -> list[Tensor]:
    """A seed (a tangent or cotangent) for each owner, from a Variable, its name or an array."""
    if not isinstance(given, list | tuple) or len(given) != len(owners):
        raise ArgumentError(f"{what} must be a list of {len(owners)}, one for each Variable")

    def seed(owner: Tensor, item: Any) -> Tensor:
        if isinstance(item, Variable | str):
            return tensor_of(owner.graph, item)
        array = convert(item, owner.type.dtype, f"{what} for {owner.name!r}")
        return unnamed_constant(owner.graph, array, current_origin())

    return list(map(seed, owners, given))


def targets_and_sources(node: Node) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors that a node differentiates, and those with respect to which it does so.

    A branch or loop reports no targets, since those are inside its body.
    """
    by = node.definition.differentiates_by
    if by is None:
        return [], []
    targets, sources = (node.arguments.get(name, ()) for name in ("targets", by))
    return [node.inputs[x.position] for x in targets], [node.inputs[x.position] for x in sources]


def check_differentiable(targets: Sequence[Tensor], wrt: Sequence[Tensor]) -> None:
    """Raise now, rather than at the first run, if the derivative cannot be computed."""
    for tensor in (*targets, *wrt):
        if tensor.type.dtype not in DIFFERENTIABLE:
            raise GradientError(
                f"gradients are of, and with respect to, floating values, "
                f"but {tensor.name!r} is {tensor.type.dtype}"
            )
    nodes = toposort_nodes(targets)
    if not any(node.underivable for node in nodes):
        return
    # Each tensor that depends on `wrt`, with the first op on the way that has no derivative.
    blocked: dict[Tensor, Node | None] = dict.fromkeys(wrt)
    stop_gradient = get_op("stop_gradient").definition
    for node in nodes:
        reached = [blocked[x] for x in node.inputs if x in blocked]
        if reached and node.definition is not stop_gradient:
            blocker = next(filter(None, reached), node if node.underivable else None)
            blocked |= {x: blocker for x in node.outputs if x.type.dtype in DIFFERENTIABLE}
    for target in targets:
        if blocker := blocked.get(target):
            error = GradientError(f"{blocker.underivable} has no derivative")
            error.blame(blocker.definition.name, blocker.origin)
            raise error
