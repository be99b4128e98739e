"""Cross-entropies that a model computes itself, as for `add_loss`."""

from __future__ import annotations

import functools
from typing import Any

from samediff.formats.constants import source_of
from samediff.formats.keras.converters.ops.calls import converts_keras_ops, converts_tf_functions
from samediff.formats.keras.converters.ops.networks import EPSILON
from samediff.formats.keras.converters.single_nodes import as_tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import losses, special


def _logits(output: Variable, from_logits: bool, activation: str) -> Variable | None:
    """As on TensorFlow, a result of the activation stands for its input."""
    node = source_of(output.tensor).producer
    if node is not None and node.definition.name == activation:
        return variable_of(node.inputs[0])
    return output if from_logits else None


def _binary(margin: float, target: Any, output: Variable, from_logits: bool = False) -> Any:
    target = as_tensor(target).astype(output.dtype)
    if (logits := _logits(output, from_logits, "sigmoid")) is not None:
        return losses.sigmoid_cross_entropy(target, logits, reduction="none")
    x = output.clip(EPSILON, 1 - EPSILON)
    return -target * special.log(x + margin) - (1 - target) * special.log(1 - x + margin)


def _categorical(target: Any, output: Variable, from_logits: bool = False, axis: int = -1) -> Any:
    target = as_tensor(target).astype(output.dtype)
    if (logits := _logits(output, from_logits, "softmax")) is not None:
        return losses.softmax_cross_entropy(target, logits, axis=axis, reduction="none")
    shares = (output / output.sum(axis, keepdims=True)).clip(EPSILON, 1 - EPSILON)
    return -(target * special.log(shares)).sum(axis)


converts_keras_ops(
    {"BinaryCrossentropy": functools.partial(_binary, 0), "CategoricalCrossentropy": _categorical}
)
converts_tf_functions(
    {
        "keras.backend.binary_crossentropy": functools.partial(_binary, EPSILON),
        "keras.backend.categorical_crossentropy": _categorical,
    }
)
