"""Recognises TensorFlow's own uses of `tf.custom_gradient`, whose rules are plain derivatives.

These rules only save memory or precision, so differentiating the ops gives the same result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from samediff.core.dtypes import FLOAT64
from samediff.formats.dataflow import FlowNode, Port, Structure
from samediff.formats.tensorflow.graph_def import Function
from samediff.formats.tensorflow.tensors import array_of

# A pattern: (op type, *operands), a label that binds one tensor, or an integer constant.
_Pattern: TypeAlias = tuple[Any, ...] | str | int


def _silu_rules(logits: _Pattern) -> list[_Pattern]:
    """The derivative of x * sigmoid(logits), in the forms that TensorFlow's releases write."""
    sigmoid = ("Sigmoid", logits)
    rest = ("Sub", 1, sigmoid)
    derivatives = (
        ("AddV2", sigmoid, ("Mul", logits, ("Mul", sigmoid, rest))),
        ("Mul", sigmoid, ("AddV2", 1, ("Mul", logits, rest))),
    )
    return [("Mul", "grad", derivative) for derivative in derivatives]


def is_plain(node: FlowNode, structure: Structure, rule: Callable[[], Function] | None) -> bool:
    """Whether the node wraps `tf.nn.silu`, or `tf.tanh` in float64.

    A user may wrap the same formula, so where the file holds a rule, that must be TensorFlow's.
    """
    if node.op_type != "IdentityN" or not node.inputs:
        return False
    count = sum(not x.startswith("^") for x in node.source.input)
    result, *arguments = map(structure.original, node.inputs[:count])

    def wraps(pattern: _Pattern, *labels: str) -> bool:
        known = dict(zip(labels, arguments, strict=False))
        return 0 < len(arguments) <= len(labels) and _matches(structure, result, pattern, known)

    logits: _Pattern = ("Mul", "beta", "x") if len(arguments) == 2 else "x"
    is_silu = wraps(("Mul", "x", ("Sigmoid", logits)), "x", "beta")
    if rule is None:
        return is_silu or (wraps(("Tanh", "x"), "x") and node.dtypes[:1] == [FLOAT64])
    # Only the gradient of x is compared, so beta must need none.
    if not is_silu or any(structure.nodes[name].op_type != "Const" for name, _ in arguments[1:]):
        return False
    function = rule()
    return any(
        _matches(function.structure, gradient, pattern, {"grad": (cotangent, 0)})
        for cotangent, gradient in zip(function.parameters[:1], function.results, strict=False)
        for pattern in _silu_rules(logits)
    )


def _matches(structure: Structure, port: Port, pattern: _Pattern, known: dict[str, Port]) -> bool:
    port = structure.original(port)
    if isinstance(pattern, str):
        return known.setdefault(pattern, port) == port
    node = structure.nodes[port[0]]
    if isinstance(pattern, int):
        value = array_of(node.source.attr["value"].tensor) if node.op_type == "Const" else None
        return value is not None and value.shape == () and value.item() == pattern
    op_type, *operands = pattern
    return (node.op_type, len(node.inputs)) == (op_type, len(operands)) and all(
        _matches(structure, x, operand, known)
        for x, operand in zip(node.inputs, operands, strict=True)
    )
