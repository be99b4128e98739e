"""Converters for the nodes that behave otherwise in training, as our exporter or the user says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import BOOL
from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.annotations import FOLLOWS_MODE, FOLLOWS_MODE_BIASED, STOP_GRADIENT
from samediff.formats.onnx.node import Converted, OnnxNode
from samediff.formats.operands import in_dtype
from samediff.ops import creation
from samediff.ops.derivatives import stop_gradient
from samediff.ops.dropout import dropout
from samediff.ops.layers import fused_batch_norm


def _dropout(node: OnnxNode) -> Converted:
    x, rate, seed = node.input(0), node.moved("ratio", 1, 12, 0.5), node.take("seed", None)
    if not any(node.output_names[1:]):
        return dropout(x, rate, seed=seed)
    factors = dropout(creation.ones_like(x), rate, seed=seed)
    return x * factors, in_dtype(factors != 0, BOOL if node.opset >= 10 else x.dtype)


def _batch_norm(node: OnnxNode, unbiased: bool = True) -> Any:
    inputs = [node.input(position) for position in range(5)]
    # The graph's mode takes the place of the file's.
    node.ignore("training_mode")
    if not node.take("spatial", 1):
        raise UnsupportedError("only statistics for each channel can follow the training mode")
    # ONNX's momentum weights the old statistics, and ours weights the batch's.
    momentum, epsilon = 1 - node.take("momentum", 0.9), node.take("epsilon", 1e-5)
    result, *updated = fused_batch_norm(
        *inputs, axis=1, training=None, momentum=momentum, epsilon=epsilon, unbiased=unbiased
    )
    for running, new in zip(inputs[3:], updated, strict=True):
        if node.scope.is_main and running.kind == "constant":
            node.graph.step_updates[running.tensor] = new.tensor
    return result, *updated


# By operator and doc string.
ANNOTATED: dict[tuple[str, str], Callable[[OnnxNode], Any]] = {
    ("Identity", STOP_GRADIENT): lambda node: stop_gradient(node.input(0)),
    ("Dropout", FOLLOWS_MODE): _dropout,
    ("BatchNormalization", FOLLOWS_MODE): _batch_norm,
    ("BatchNormalization", FOLLOWS_MODE_BIASED): lambda node: _batch_norm(node, unbiased=False),
}
