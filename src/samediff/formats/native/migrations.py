"""Brings the nodes that earlier releases saved up to date, as they are read."""

from __future__ import annotations

from samediff.formats.constants import source_of
from samediff.formats.host_ops.gradients import unread_gradient
from samediff.graph.graph import Node, Tensor
from samediff.ops.shapes import identity


def migrate(node: Node) -> None:
    """Removes the unreadable-gradient marker that the first release put on TensorFlow's silu.

    That marker now refuses gradients, but silu's rule is its plain derivative.
    """
    is_old_mark = node.definition is unread_gradient.definition and "reason" not in node.arguments
    if is_old_mark and len(node.inputs) == 1 and _is_silu(node.inputs[0]):
        node.definition, node.arguments = identity.definition, {"x": node.arguments["x"]}


def _is_silu(y: Tensor) -> bool:
    """Whether it is x * sigmoid(x), or x * sigmoid(beta * x)."""
    factors = _operands(y, "multiply")
    gates = _operands(factors[1], "sigmoid") if len(factors) == 2 else []
    return bool(gates) and factors[0] in (gates[0], *_operands(gates[0], "multiply"))


def _operands(tensor: Tensor, op: str) -> list[Tensor]:
    node = source_of(tensor).producer
    return list(map(source_of, node.inputs)) if node and node.definition.name == op else []
