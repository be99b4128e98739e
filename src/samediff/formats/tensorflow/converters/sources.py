"""Constants, placeholders, and ops that hand on their inputs."""

from __future__ import annotations

from typing import Any

from samediff.formats.tensorflow.converters.table import converts
from samediff.formats.tensorflow.node import TensorFlowNode


@converts("Const")
def _const(node: TensorFlowNode) -> Any:
    node.ignore("dtype")
    return node.take("value")


@converts("Identity", "IdentityN", "NoOp")
def _identity(node: TensorFlowNode) -> Any:
    return tuple(node.values)
