"""Adds a standard loss to a model, and recognises the loss that a model already has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samediff import SameDiff, Variable, loss
from samediff.cli.names import Classes
from samediff.core.dtypes import FLOATS, Array
from samediff.core.errors import ArgumentError
from samediff.graph.graph import Tensor, toposort_nodes
from samediff.runtime.function import required_placeholders
from samediff.training.evaluation import Evaluation
from samediff.training.metrics import Metric

LABELS = "labels"
_ELEMENTWISE = {
    "binary-cross-entropy": loss.sigmoid_cross_entropy,
    "mse": loss.mean_squared_error,
    "mae": loss.absolute_difference,
    "huber": loss.huber_loss,
}
LOSSES = ("cross-entropy", *_ELEMENTWISE)
# The confusion matrix grows with the square of this.
_MAX_SCORED_CLASSES = 2000
# Each op's name among LOSSES.
_KINDS = {
    loss.sparse_softmax_cross_entropy.name: "cross-entropy",
    loss.softmax_cross_entropy.name: "cross-entropy",
    **{op.name: name for name, op in _ELEMENTWISE.items()},
}
_REARRANGING = ("identity", "reshape", "squeeze", "expand_dims", "flatten_2d", "transpose", "cast")


def choose_loss(sd: SameDiff, name: str | None, prediction: str | None) -> list[str]:
    """The names of the losses to train by. A standard loss is added to the graph."""
    if prediction is None and sd.losses == [f"{name}/loss"]:  # added by an earlier run
        return sd.losses
    if name in LOSSES and (prediction is not None or name not in sd):
        return [_add_loss(sd, name, _prediction(sd, prediction)).name]
    if prediction is not None:
        raise ArgumentError(f"--prediction needs --loss with one of {', '.join(LOSSES)}")
    if name is None and sd.losses:
        return sd.losses
    if name is None or name not in sd:
        cause = "the model has no loss" if name is None else f"there is no loss {name!r}"
        raise ArgumentError(
            f"{cause}; pass --loss with one of {', '.join(LOSSES)}, or with a value of the model"
        )
    return [name]


def labels_placeholder(sd: SameDiff, losses: Sequence[str]) -> str | None:
    """The placeholder that `--labels` feeds: the one added with the loss, or the model's own."""
    names = [x.name for x in required_placeholders([sd[name].tensor for name in losses])]
    candidates = (*(f"{each.rpartition('/')[0]}/{LABELS}" for each in losses), LABELS)
    own = [name for name in sd.labels if name in names]
    return next((x for x in candidates if x in names), own[0] if len(own) == 1 else None)


@dataclass(frozen=True)
class Classifier:
    """A cross-entropy that gives each row one class."""

    logits: Variable
    labels: Variable
    count: int
    # One score decides between two classes.
    is_binary: bool
    # Whether the loss has no weights. A weight of zero could mask an out-of-range label.
    is_plain: bool
    # The values that score the classes. A single score comes with its threshold.
    scores: dict[str, float | None]

    def labels_for(self, numbers: Array) -> Array:
        """Class numbers in the form that the loss takes."""
        shape = self.labels.shape or ()
        if len(shape) == 2 and shape[1] == self.count:
            return np.asarray(numbers[:, None] == np.arange(self.count), self.labels.dtype)
        return numbers.astype(self.labels.dtype, copy=False).reshape((-1, 1)[: len(shape)])

    def named(self, names: list[str]) -> dict[str, Classes]:
        return {value: Classes(names, threshold) for value, threshold in self.scores.items()}


def find_classifier(sd: SameDiff, losses: Sequence[str]) -> Classifier | None:
    """The only cross-entropy that reads the labels, if it has one row of scores for each label."""
    name = labels_placeholder(sd, losses)
    found = [
        node
        for node in toposort_nodes(sd[each].tensor for each in losses)
        if _KINDS.get(node.definition.name, "").endswith("cross-entropy")
        and _origin(node.inputs[node.arguments["labels"].position]).name == name
    ]
    if name is None or len(found) != 1 or len(sd[name].shape or ()) not in (1, 2):
        return None
    (node,) = found
    logits = node.inputs[node.arguments["logits"].position]
    is_binary = node.definition.name == loss.sigmoid_cross_entropy.name
    match sd[logits.name].shape:
        case (_,) | (_, 1) if is_binary:
            count = 2
        case (_, int(count)) if not is_binary and node.arguments.get("axis", -1) in (-1, 1):
            pass
        case _:
            return None
    scores = {logits.name: 0.0 if is_binary else None}
    for each in toposort_nodes(x.tensor for x in sd.variables()):
        op, source = each.definition.name, each.inputs[0].name if each.inputs else None
        if source in scores and each.arguments.get("axis", -1) in (-1, 1):
            if op == "sigmoid" and is_binary:
                scores[each.outputs[0].name] = 0.5
            elif op in ("identity", "softmax", "log_softmax", "sigmoid"):
                scores[each.outputs[0].name] = scores[source]
    return Classifier(sd[logits.name], sd[name], count, is_binary, len(node.inputs) == 2, scores)


def _origin(labels: Tensor) -> Tensor:
    """The labels before they were cast, reshaped or made one-hot."""
    while labels.producer and labels.producer.definition.name in (*_REARRANGING, "one_hot"):
        labels = labels.producer.inputs[0]
    return labels


def compared_values(sd: SameDiff, losses: Sequence[str]) -> tuple[str, str, str] | None:
    """If there is one standard loss without weights: its name, its prediction and its labels."""
    nodes = toposort_nodes(sd[name].tensor for name in losses)
    found = [node for node in nodes if node.definition.name in _KINDS]
    if len(found) != 1 or len(found[0].inputs) != 2 or "ignore_index" in found[0].arguments:
        return None
    (node,) = found
    if _KINDS[node.definition.name] == "cross-entropy" and node.arguments.get("axis", -1) != -1:
        return None
    position = node.arguments["labels"].position
    return _KINDS[node.definition.name], node.inputs[1 - position].name, node.inputs[position].name


def class_metrics(sd: SameDiff, losses: Sequence[str]) -> list[Metric]:
    """Classification metrics, if the loss is that of one classifier without a mask."""
    nodes = toposort_nodes(sd[name].tensor for name in losses)
    found = [x for x in nodes if x.definition.name == loss.sparse_softmax_cross_entropy.name]
    if len(found) != 1 or len(found[0].inputs) != 2 or "ignore_index" in found[0].arguments:
        return []
    logits, labels = (sd[x.name] for x in found[0].inputs)
    match logits.shape:
        case (_, int(classes)) if classes <= _MAX_SCORED_CLASSES:
            return [Metric(Evaluation(), logits, labels)]
    return []


def _prediction(sd: SameDiff, name: str | None) -> Variable:
    outputs = [each for each in sd.outputs if each not in sd.losses]
    if name is None and len(outputs) != 1:
        listed = ", ".join(sd.outputs)
        raise ArgumentError(f"the model's outputs are {listed}; pick a value with --prediction")
    chosen = sd[outputs[0] if name is None else name]
    if chosen.dtype not in FLOATS:
        raise ArgumentError(f"{chosen.name!r} is {chosen.dtype}; pick floats with --prediction")
    return chosen


def _add_loss(sd: SameDiff, name: str, prediction: Variable) -> Variable:
    # Otherwise the loss, being unused, would take the prediction's place as the output.
    graph = prediction.tensor.graph
    graph.declared_outputs = graph.outputs()
    scope = name
    while sd.variables(scope=scope):
        scope += "_"
    shape = prediction.shape
    with sd.name_scope(scope):
        if name == "cross-entropy":
            if shape is not None and (not shape or shape[-1] == 1):
                raise ArgumentError(
                    f"{prediction.name!r} has no axis of classes; try binary-cross-entropy"
                )
            labels = sd.placeholder(LABELS, "int64", None if shape is None else shape[:-1])
            each = loss.sparse_softmax_cross_entropy(_logits(sd, prediction, "softmax"), labels)
        else:
            labels = sd.placeholder(LABELS, prediction.dtype, shape)
            if name == "binary-cross-entropy":
                prediction = _logits(sd, prediction, "sigmoid")
            each = _ELEMENTWISE[name](labels, prediction)
    total: Variable = each.mean(name=f"{scope}/loss")
    return total


def _logits(sd: SameDiff, prediction: Variable, activation: str) -> Variable:
    """The logits of `prediction`: itself, or the input of its final softmax or sigmoid."""
    node = prediction.tensor.producer
    while node is not None and node.definition.name in _REARRANGING:
        node = node.inputs[0].producer
    if node is None or node.definition.name not in ("softmax", "sigmoid"):
        return prediction
    direct = node is prediction.tensor.producer and node.definition.name == activation
    axis = node.arguments.get("axis", -1)
    if axis not in (-1, len(sd[node.inputs[0].name].shape or ()) - 1):
        raise ArgumentError(
            f"{prediction.name!r} holds probabilities along axis {axis}, and this loss needs "
            "logits along the last; add a loss to the model in Python"
        )
    if not direct:
        raise ArgumentError(
            f"{prediction.name!r} holds probabilities, and this loss needs logits; "
            f"pick them with --prediction, such as {node.inputs[0].name!r}"
        )
    return sd[node.inputs[0].name]
