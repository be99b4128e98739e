"""Differentiation in the user's graph: one node, which is expanded like any other."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.autodiff import gradients
from samediff.core.dtypes import FLOATS
from samediff.core.errors import GradientError
from samediff.core.graph import Definition, Graph, Input, Node, Tensor, nodes_behind
from samediff.core.origin import current_origin
from samediff.ops.op import make_node
from samediff.ops.registry import op
from samediff.primitives import Value


@op("stop_gradient", tensorflow="StopGradient")
def stop_gradient(x: Value) -> Value:
    """x, as a constant to differentiation."""
    return p.stop_gradient(x)


def _gradient(targets: Sequence[Value], wrt: Sequence[Value]) -> list[Value]:
    return gradients([(x, p.full(x.shape, 1, x.dtype)) for x in targets], wrt)


_GRADIENT = Definition("gradient", _gradient, differentiates_by="wrt")


def gradient_node(graph: Graph, targets: Sequence[Tensor], wrt: Sequence[Tensor]) -> Node:
    """A node for the gradients of the sum of all targets. Its outputs have no names yet."""
    for tensor in (*targets, *wrt):
        if tensor.type.dtype not in FLOATS:
            raise GradientError(
                f"gradients are of, and with respect to, floating values, "
                f"but {tensor.name!r} is {tensor.type.dtype}"
            )
    _check_path(targets, wrt)
    positions = [Input(i) for i in range(len(targets) + len(wrt))]
    arguments = {
        "targets": tuple(positions[: len(targets)]),
        "wrt": tuple(positions[len(targets) :]),
    }
    return make_node(graph, _GRADIENT, arguments, [*targets, *wrt], current_origin())[0]


def _check_path(targets: Sequence[Tensor], wrt: Sequence[Tensor]) -> None:
    """Refuse now, rather than at the first run, if a gradient must cross an op that has none."""
    nodes = nodes_behind(targets)
    if not any(node.underivable for node in nodes):
        return
    # Each tensor that depends on `wrt`, with the first op on the way that has no derivative.
    blocked: dict[Tensor, Node | None] = dict.fromkeys(wrt)
    for node in nodes:
        reached = [blocked[x] for x in node.inputs if x in blocked]
        if reached and node.definition is not stop_gradient.definition:
            blocker = next(filter(None, reached), node if node.underivable else None)
            blocked |= {x: blocker for x in node.outputs if x.type.dtype in FLOATS}
    for target in targets:
        if blocker := blocked.get(target):
            error = GradientError(f"{blocker.underivable} has no derivative")
            error.blame(blocker.definition.name, blocker.origin)
            raise error
