"""Converts the op types that the catalogue knows by their TensorFlow names."""

from __future__ import annotations

from typing import Any

from samediff.formats.tensorflow.node import TensorFlowNode, converts
from samediff.graph_api.registry import get_op


def direct(node: TensorFlowNode) -> Any:
    """The op that has this TensorFlow name in the registry, on the node's inputs in order."""
    return get_op(tensorflow=node.op_type)(*node.inputs)


def converts_directly(op_types: str) -> None:
    """Op types, separated by spaces, that have no attributes and mean what our ops do."""
    converts(*op_types.split())(direct)
