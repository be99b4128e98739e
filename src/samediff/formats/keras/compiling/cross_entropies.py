"""Keras's cross-entropies. As on TensorFlow, they look behind a last softmax or sigmoid."""

from __future__ import annotations

import numpy as np

from samediff.formats.constants import add_constant, source_of
from samediff.formats.keras.compiling.dialects import EPSILON
from samediff.formats.keras.compiling.losses import Loss, converts
from samediff.formats.layers.axes import extent, move_axis
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import activations, logic, lookups, losses, special


def _logits(loss: Loss, activation: str, *, looks_behind: bool = True) -> Variable | None:
    """The logits that Keras computes a loss from, or None if it takes the probabilities."""
    dialect, node = loss.dialect, source_of(loss.output.tensor).producer
    given = loss.output if loss.take("from_logits", False) else None
    if node is None or dialect.has_older_losses or not looks_behind:
        return given
    # From 2.4 on, Keras takes the logits of either activation for any of these losses.
    known = ("softmax", "sigmoid") if dialect.version >= (2, 4) else (activation,)
    return variable_of(node.inputs[0]) if node.definition.name in known else given


def _clipped(probabilities: Variable) -> Variable:
    return probabilities.clip(EPSILON, 1 - EPSILON)


def _normalised(probabilities: Variable, axis: int) -> Variable:
    return _clipped(probabilities / probabilities.sum(axis, keepdims=True))


def _smoothed(loss: Loss, classes: int | Variable) -> Variable:
    labels, smoothing = loss.input(0), loss.take("label_smoothing", 0.0)
    classes = classes if isinstance(classes, int) else classes.astype(labels.dtype)
    return labels * (1 - smoothing) + smoothing / classes if smoothing else labels


def _binary(loss: Loss, y: Variable) -> Variable:
    if (logits := _logits(loss, "sigmoid")) is not None:
        return losses.sigmoid_cross_entropy(y, logits, reduction="none")
    x, dialect = _clipped(loss.output), loss.dialect
    margin = 0 if dialect.is_keras_3 or dialect.has_older_losses else EPSILON
    return -y * special.log(x + margin) - (1 - y) * special.log(1 - x + margin)


@converts("BinaryCrossentropy", "binary_crossentropy", "bce", "BCE")
def _binary_cross_entropy(loss: Loss) -> Variable:
    return _binary(loss, _smoothed(loss, 2)).mean(loss.take("axis", -1))


@converts("BinaryFocalCrossentropy", "binary_focal_crossentropy")
def _binary_focal(loss: Loss) -> Variable:
    y, alpha = _smoothed(loss, 2), loss.take("alpha", 0.25)
    x = activations.sigmoid(loss.output) if loss.take("from_logits", False) else loss.output
    values = (y * (1 - x) + (1 - y) * x) ** loss.take("gamma", 2.0) * _binary(loss, y)
    if loss.take("apply_class_balancing", False):
        values = values * (alpha * y + (1 - alpha) * (1 - y))
    return values.mean(loss.take("axis", -1))


@converts("CategoricalCrossentropy", "categorical_crossentropy")
def _categorical(loss: Loss) -> Variable:
    axis = loss.take("axis", -1)
    y = _smoothed(loss, extent(loss.output, axis))
    if (logits := _logits(loss, "softmax")) is not None:
        return losses.softmax_cross_entropy(y, logits, axis=axis, reduction="none")
    return -(y * special.log(_normalised(loss.output, axis))).sum(axis)


def _class_numbers(loss: Loss, axis: int) -> Variable:
    """The labels, with 0 in place of those that are ignored."""
    labels = loss.class_numbers(axis)
    if (ignored := loss.take("ignore_class", None)) is None:
        return labels
    loss.mask = logic.neq(labels, ignored)
    return logic.where(loss.mask, labels, 0)


@converts("SparseCategoricalCrossentropy", "sparse_categorical_crossentropy")
def _sparse(loss: Loss) -> Variable:
    axis, smoothing = loss.take("axis", -1), loss.take("label_smoothing", 0.0)
    labels, x = _class_numbers(loss, axis), loss.output
    logits = _logits(loss, "softmax", looks_behind=loss.mask is None or not loss.dialect.is_keras_3)
    logits = special.log(_clipped(x)) if logits is None else logits
    values = losses.sparse_softmax_cross_entropy(move_axis(logits, axis, -1), labels)
    if not smoothing:
        return values
    are_logits = loss.take("from_logits", False)
    logs = activations.log_softmax(x, axis) if are_logits else special.log(_normalised(x, axis))
    return (1 - smoothing) * values - smoothing * logs.mean(axis)


def _focal(loss: Loss, y: Variable, axis: int) -> Variable:
    logits = _logits(loss, "softmax", looks_behind=not loss.dialect.is_keras_3)
    x = _normalised(loss.output if logits is None else activations.softmax(logits, axis), axis)
    alpha = add_constant(loss.graph, np.array(loss.take("alpha", 0.25), x.dtype))
    terms = move_axis(y * (1 - x) ** loss.take("gamma", 2.0) * special.log(x), axis, -1)
    return -(alpha * terms).sum(-1)


@converts("CategoricalFocalCrossentropy", "categorical_focal_crossentropy")
def _categorical_focal(loss: Loss) -> Variable:
    axis = loss.take("axis", -1)
    return _focal(loss, _smoothed(loss, extent(loss.output, axis)), axis)


def _one_hot(loss: Loss, axis: int) -> Variable:
    labels, x = _class_numbers(loss, axis), loss.output
    return lookups.one_hot(labels, extent(x, axis), axis, dtype=x.dtype)


@converts("SparseCategoricalFocalCrossentropy", "sparse_categorical_focal_crossentropy")
def _sparse_focal(loss: Loss) -> Variable:
    axis = loss.take("axis", -1)
    return _focal(loss, _one_hot(loss, axis), axis)


@converts("CategoricalGeneralizedCrossEntropy")
def _generalised(loss: Loss) -> Variable:
    q = loss.take("q", 0.5)
    return (1 - (_one_hot(loss, -1) * loss.output).sum(-1) ** q) / q
