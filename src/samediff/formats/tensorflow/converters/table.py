"""Where converters are registered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph_api.registry import get_op

# Returns the node's output, or a tuple of all its outputs in order: Variables or arrays.
Converter = Callable[[TensorFlowNode], Any]

CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def direct(node: TensorFlowNode) -> Any:
    """The op that has this TensorFlow name in the registry, on the node's inputs in order."""
    return get_op(tensorflow=node.op_type)(*node.inputs)


def converts_directly(op_types: str) -> None:
    """Op types, separated by spaces, that have no attributes and mean what our ops do."""
    converts(*op_types.split())(direct)
