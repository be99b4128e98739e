"""The loss functions. Their inputs are the labels, the output and what the activation took.

All have their features last. A result is summed, after it is multiplied by the label mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import INT64
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.objects import json_array
from samediff.formats.layers.axes import extent, extents
from samediff.formats.layers.normalisation import unit_length
from samediff.formats.operands import in_dtype, iota
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, derivatives, logic, reductions, special
from samediff.ops.checks import checked

# ND4J's `EPS_THRESHOLD`.
_EPSILON = 1e-5

_Formula = Callable[[Variable, Variable], Variable]
# Functions of the labels and the output, and whether they are averaged over the features.
_FORMULAS: dict[str, tuple[_Formula, bool]] = {
    "LossHinge": (lambda t, y: activations.relu(1 - t * y), False),
    "LossL1": (lambda t, y: abs(y - t), False),
    "LossL2": (lambda t, y: (y - t) ** 2, False),
    "LossMAE": (lambda t, y: abs(y - t), True),
    "LossMAPE": (lambda t, y: 100 * abs((t - y) / t), True),
    "LossMSE": (lambda t, y: (y - t) ** 2, True),
    "LossMSLE": (lambda t, y: special.log((y + 1) / (t + 1)) ** 2, True),
    "LossPoisson": (lambda t, y: y - t * special.log(y), False),
    "LossSquaredHinge": (lambda t, y: activations.relu(1 - t * y) ** 2, False),
    "LossWasserstein": (lambda t, y: t * y, True),
}


def with_gradient_of(surrogate: Variable, value: Variable) -> Variable:
    """`value`, differentiated as `surrogate`. Java clips many scores but not their gradients."""
    held = derivatives.stop_gradient
    return held(value) + (surrogate - held(surrogate))


def label_width(loss: Dl4jLayer, outputs: Any) -> Any:
    if loss.op_type == "LossSparseMCXENT":
        return 1
    return (
        loss.config.get("labelWidth", outputs) if loss.op_type == "LossMixtureDensity" else outputs
    )


def _weighted(loss: Dl4jLayer, scores: Variable) -> Variable:
    if "weights" not in loss.config:
        return scores
    return scores * loss.constant(json_array(loss.take("weights")).reshape(-1))


def _follows_softmax(loss: Dl4jLayer) -> bool:
    """Whether the softmax is the layer's own activation, and not that of an earlier layer."""
    _, y, logits = loss.inputs
    producer = y.tensor.producer if y.tensor is not logits.tensor else None
    return producer is not None and producer.definition is activations.softmax.definition


@converts(*_FORMULAS)
def _elementwise(loss: Dl4jLayer) -> Variable:
    formula, is_averaged = _FORMULAS[loss.op_type]
    scores = _weighted(loss, formula(loss.input(0), loss.input(1)))
    return scores / _width(scores) if is_averaged else scores


def _width(x: Variable) -> Any:
    size = extent(x, -1)
    return size if isinstance(size, int) else size.astype(x.dtype)


@converts("LossMCXENT", "LossNegativeLogLikelihood", "LossSparseMCXENT")
def _cross_entropy(loss: Dl4jLayer) -> Variable:
    (labels, y, logits), bound = loss.inputs, loss.take("softmaxClipEps", 1e-10)
    if loss.op_type == "LossSparseMCXENT":
        classes = in_dtype(labels, INT64)
        is_valid = (classes >= 0) & (classes < extent(y, -1))
        classes = checked(classes, is_valid, "a label is not the number of a class")
        labels = in_dtype(classes == iota(y, extent(y, -1)), y.dtype)
    if not _follows_softmax(loss):
        return _weighted(loss, -special.xlogy(labels, y))
    logarithms = activations.log_softmax(logits)
    clipped = logarithms.clip(math.log(bound), math.log1p(-bound)) if bound else logarithms
    if "weights" in loss.config:
        return _weighted(loss, -labels * with_gradient_of(logarithms, clipped))
    # Java's gradient is y - labels, even for labels whose sum is not 1.
    total = reductions.log_sum_exp(logits, -1, keepdims=True)
    return with_gradient_of(total / _width(y) - labels * logits, -labels * clipped)


@converts("LossBinaryXENT")
def _binary_cross_entropy(loss: Dl4jLayer) -> Variable:
    (labels, y, logits), bound = loss.inputs, loss.take("clipEps", _EPSILON)
    clipped = with_gradient_of(y, y.clip(bound, 1 - bound)) if bound else y
    scores = -labels * special.log(clipped) - (1 - labels) * special.log(1 - clipped)
    if _follows_softmax(loss):
        scores = with_gradient_of(scores, -labels * activations.log_softmax(logits))
    return _weighted(loss, scores)


@converts("LossKLD")
def _divergence(loss: Dl4jLayer) -> Variable:
    labels, y, _ = loss.inputs
    p, q = labels.clip(_EPSILON, 1), y.clip(_EPSILON, 1)
    return with_gradient_of(-special.xlogy(labels, y), p * special.log(p / q))


@converts("LossCosineProximity")
def _cosine(loss: Dl4jLayer) -> Variable:
    labels, y = (unit_length(x, -1, _EPSILON**2) for x in loss.inputs[:2])
    return -labels * y


@converts("LossFMeasure")
def _f_measure(loss: Dl4jLayer) -> Variable:
    """One number for the whole batch. The last feature is the positive class."""
    labels, y = (x[..., -1] for x in loss.inputs[:2])
    kept, square = 1 if loss.mask is None else loss.mask[..., -1], loss.take("beta", 1.0) ** 2
    hits = (1 + square) * (kept * labels * y).sum()
    total = (kept * (square * labels + y)).sum()
    return logic.where(total == 0, 0, 1 - arithmetic.divide_no_nan(hits, total))


@converts("LossMultiLabel")
def _pairwise_ranking(loss: Dl4jLayer) -> Variable:
    """The mean of exp(y[j] - y[i]) over each label i that is set and j that is not."""
    labels, y, _ = loss.inputs
    unset = in_dtype(labels == 0, y.dtype)
    pairs = labels.sum(-1, keepdims=True) * unset.sum(-1, keepdims=True)
    inverses = (labels * special.exp(-y)).sum(-1, keepdims=True)
    return arithmetic.divide_no_nan(unset * special.exp(y) * inverses, pairs)


@converts("LossMixtureDensity")
def _mixture_density(loss: Dl4jLayer) -> Variable:
    """The features are the Gaussians' logits, the logarithms of their deviations, and means."""
    (labels, y, _), count, width = loss.inputs, loss.take("mixtures"), loss.take("labelWidth")
    logits, log_sigma = y[..., :count], y[..., count : 2 * count]
    means = y[..., 2 * count :].reshape([*extents(y)[:-1], count, width])
    squares = ((labels[..., None, :] - means) ** 2).sum(-1)
    densities = -squares / 2 * special.exp(-2 * log_sigma)
    densities = densities - width * (log_sigma + math.log(2 * math.pi) / 2)
    weighted = activations.log_softmax(logits) + densities
    return -reductions.log_sum_exp(weighted, -1, keepdims=True)
