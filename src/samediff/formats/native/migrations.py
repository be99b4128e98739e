"""Brings the nodes that earlier releases saved up to date, as they are read."""

from __future__ import annotations

from samediff.formats.constants import source_of
from samediff.formats.host_ops.gradients import unread_gradient
from samediff.graph.graph import Node, Tensor
from samediff.ops import fourier
from samediff.ops.shapes import identity

_ALONG_ONE_AXIS = "fft", "ifft", "rfft", "irfft"
_TRANSFORMS = {getattr(fourier, x + n).definition: x for x in _ALONG_ONE_AXIS for n in ("", "n")}


def migrate(node: Node, version: int) -> None:
    """Updates, in place, a node from a file of this version."""
    if version < 2 and node.definition in _TRANSFORMS:
        _keep_pairs(node)
    _unmark_silu(node)


def _keep_pairs(node: Node) -> None:
    """In version 1, the Fourier transforms held complex numbers as pairs on a last axis."""
    arguments = {**node.arguments, "kind": _TRANSFORMS[node.definition]}
    if node.definition.name in _ALONG_ONE_AXIS:
        arguments["s"], arguments["axes"] = arguments.pop("n", None), arguments.pop("axis", -1)
    node.definition, node.arguments = fourier.transform_pairs.definition, arguments


def _unmark_silu(node: Node) -> None:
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
