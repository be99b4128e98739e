"""Converters for the nodes that our exporter annotated with their behaviour in training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.formats.onnx.annotations import FOLLOWS_MODE, STOP_GRADIENT
from samediff.formats.onnx.node import OnnxNode
from samediff.graph_api.variable import Variable
from samediff.ops.derivatives import stop_gradient
from samediff.ops.dropout import dropout
from samediff.ops.layers import fused_batch_norm


def _dropout(node: OnnxNode) -> Variable:
    return dropout(node.input(0), node.input(1), seed=node.take("seed", None))


def _batch_norm(node: OnnxNode) -> Any:
    inputs = [node.input(position) for position in range(5)]
    # ONNX's momentum weights the old statistics, and ours weights the batch's.
    momentum, epsilon = 1 - node.take("momentum", 0.9), node.take("epsilon", 1e-5)
    result, *updated = fused_batch_norm(
        *inputs, axis=1, training=None, momentum=momentum, epsilon=epsilon
    )
    for running, new in zip(inputs[3:], updated, strict=True):
        if node.scope.is_main and running.kind == "constant":
            node.graph.step_updates[running.tensor] = new.tensor
    return result


# By operator and doc string.
ANNOTATED: dict[tuple[str, str], Callable[[OnnxNode], Any]] = {
    ("Identity", STOP_GRADIENT): lambda node: stop_gradient(node.input(0)),
    ("Dropout", FOLLOWS_MODE): _dropout,
    ("BatchNormalization", FOLLOWS_MODE): _batch_norm,
}
