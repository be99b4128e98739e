"""Loss functions. `samediff.loss` describes their weights and reduction modes.

Args:
    labels: The targets: a scalar, or a tensor in the shape of the predictions or logits.
    predictions: The model's outputs.
    logits: The model's outputs, before any sigmoid or softmax.
    weights: Factors for the losses, which broadcast to them; by default 1.
    reduction: "none", "sum", "mean_by_weight", or "mean_by_nonzero_weight_count" ("mean" for
        short); see `samediff.loss`.

Returns:
    A floating scalar or, with `reduction="none"`, the weighted losses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64, require_integers
from samediff.core.errors import ArgumentError, Failure, OutOfRangeError, ShapeError
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, read_axis
from samediff.ops.activations import log_softmax, relu, softplus
from samediff.ops.arithmetic import clip_by_value
from samediff.ops.layers import float_type, widen_as
from samediff.ops.loss_reduction import LossReduction, mask_unused, mul_no_nan, reduce_losses
from samediff.ops.reductions import average
from samediff.primitives import Value
from samediff.shapes import guards, sizes

_BAD_LABEL = Failure(OutOfRangeError, "the label {} is not one of the classes")


def _loss(
    formula: Callable[[Value, Value], Value],
    labels: Value,
    predictions: Value,
    weights: Value | None,
    reduction: LossReduction,
    axes: Sequence[int] = (),
) -> Value:
    """Sum `formula(labels, predictions)` over the axes within an example, then weigh and reduce."""
    # Broadcasting would let labels of (n,) meet predictions of (n, 1) as n * n pairs.
    if labels.ndim and not guards.same_shape(labels.shape, predictions.shape):
        shapes = f"{guards.show_shape(labels.shape)} and {guards.show_shape(predictions.shape)}"
        raise ShapeError(f"labels and predictions must have one shape, got {shapes}")
    dtype, shape = float_type(labels, predictions, weights), predictions.shape
    labels, predictions = (p.broadcast_to(widen_as(x, dtype), shape) for x in (labels, predictions))
    examples = [size for axis, size in enumerate(shape) if axis not in axes]
    if weights is not None:
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        factors = p.reshape(p.broadcast_to(weights, examples), kept)
        labels, predictions = (mask_unused(labels, factors), mask_unused(predictions, factors))
    losses = p.reshape(p.reduce("sum", formula(labels, predictions), axes), examples)
    return reduce_losses(losses, weights, reduction, dtype)


@op("absolute_difference_loss", "absolute_difference")
def absolute_difference(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """|predictions - labels| for each element."""
    return _loss(lambda y, x: p.absolute(x - y), labels, predictions, weights, reduction)


def _square(x: Value) -> Value:
    return x * x


@op("mean_sqerr_loss", "mean_squared_error")
def mean_squared_error(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """(predictions - labels)**2 for each element.

    Examples:
        >>> float(samediff.loss.mean_squared_error(np.array([1.0, 2.0]), np.array([1.0, 4.0])))
        2.0
    """
    return _loss(lambda y, x: _square(x - y), labels, predictions, weights, reduction)


@op("mean_pairwssqerr_loss", "mean_pairwise_squared_error")
def mean_pairwise_squared_error(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """For each example along the first axis, how much its n errors d differ from one another.

    It is the sum of (d[i] - d[j])**2 over all i and j, divided by n * (n - 1) / 2. That is ND4J's
    scale, and twice TensorFlow's.
    """
    within = range(1, predictions.ndim)

    def formula(y: Value, x: Value) -> Value:
        # The sum over pairs is 2 n times that of the squared distances from the mean.
        count = p.cast(p.from_sizes(sizes.product(x.shape[1:])), x.dtype)
        errors = x - y
        return _square(errors - average(errors, within)) * (4 / p.maximum(count - 1, 1))

    return _loss(formula, labels, predictions, weights, reduction, within)


@op("huber_loss")
def huber_loss(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    delta: float = 1.0,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """For each element's error d: d**2 / 2 if |d| <= delta, or else delta * (|d| - delta / 2).

    Args:
        delta: The size of error at which the loss turns from quadratic to linear.
    """
    if not delta > 0:
        raise ArgumentError(f"delta must be positive, got {delta!r}")

    def formula(y: Value, x: Value) -> Value:
        error = x - y
        slope = clip_by_value(error, -delta, delta)
        return slope * (error - slope * 0.5)

    return _loss(formula, labels, predictions, weights, reduction)


@op("hinge_loss")
def hinge_loss(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """max(0, 1 - (2 * labels - 1) * predictions) for each element. Labels are 0 or 1."""
    return _loss(lambda y, x: relu(1 - (y * 2 - 1) * x), labels, predictions, weights, reduction)


@op("cosine_distance_loss", "loss.cosine_distance")
def cosine_distance(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    axis: Sizes = -1,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """1 - sum(labels * predictions, axis), for vectors that already have a length of 1.

    Args:
        axis: The axis along which the vectors run.
    """
    along = [read_axis(axis, predictions.ndim)]

    def formula(y: Value, x: Value) -> Value:
        return 1 - p.reduce("sum", y * x, along)

    return _loss(formula, labels, predictions, weights, reduction, along)


@op("l2_loss", tensorflow="L2Loss")
def l2_loss(x: Value, weights: Value | None = None, *, reduction: LossReduction = "sum") -> Value:
    """x**2 / 2 for each element, by default summed."""
    return _loss(lambda _, x: x * 0.5 * x, p.number(0), x, weights, reduction)


@op("log_loss")
def log_loss(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    epsilon: float = 1e-7,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """-y log(q + epsilon) - (1 - y) log(1 - q + epsilon) for each label y and probability q.

    A term whose factor is 0 is 0. Given logits, `sigmoid_cross_entropy` is more accurate.

    Args:
        predictions: Probabilities.
        epsilon: What is added inside each logarithm.
    """

    def formula(y: Value, q: Value) -> Value:
        hit, miss = q + epsilon, 1 - q + epsilon
        log_hit = p.log(p.select(p.equal(y, 0) & (hit <= 0), 1, hit))
        # 1 - q is exact for a large q, and log1p keeps a small one.
        small = q < 0.5
        log_miss = p.select(
            small,
            p.log1p(p.select(small, epsilon - q, 0)),
            p.log(p.select(small | (p.equal(y, 1) & (miss <= 0)), 1, miss)),
        )
        return (y - 1) * log_miss - y * log_hit

    return _loss(formula, labels, predictions, weights, reduction)


@op("log_poisson_loss", "log_poisson")
def log_poisson(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    full: bool = False,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """The Poisson loss: exp(x) - y * x, for each count y and predicted logarithm x of the rate.

    Args:
        full: Whether to add Stirling's approximation to log(y!) where y > 1.
    """

    def formula(y: Value, x: Value) -> Value:
        loss = p.exp(x) - mul_no_nan(y, p.select(p.equal(x, math.inf), 0, x))
        if not full:
            return loss
        n = p.select(y > 1, y, 1)
        stirling = (n + 0.5) * p.log(n) - n + math.log(2 * math.pi) / 2
        return loss + p.select(y > 1, stirling, 0)

    return _loss(formula, labels, predictions, weights, reduction)


def _smoothed(labels: Value, smoothing: float, classes: Value) -> Value:
    if not 0 <= smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, got {smoothing!r}")
    if smoothing == 0:
        return labels
    return labels * (1 - smoothing) + p.cast(smoothing / p.cast(classes, FLOAT64), labels.dtype)


def _binary_cross_entropy(positive: Value, negative: Value, logits: Value) -> Value:
    # The terms have one sign, so neither the loss nor its gradient cancels at a confident logit.
    return mul_no_nan(positive, softplus(-logits)) + mul_no_nan(negative, softplus(logits))


@op("sigm_cross_entropy_loss", "sigmoid_cross_entropy")
def sigmoid_cross_entropy(
    labels: Value,
    logits: Value,
    weights: Value | None = None,
    *,
    label_smoothing: float = 0.0,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """-y log(sigmoid(x)) - (1 - y) log(sigmoid(-x)) for each label y and logit x.

    Args:
        label_smoothing: The fraction by which the labels move towards 1/2.
    """

    def formula(y: Value, x: Value) -> Value:
        y = _smoothed(y, label_smoothing, p.number(2))
        return _binary_cross_entropy(y, 1 - y, x)

    return _loss(formula, labels, logits, weights, reduction)


@op("weighted_cross_entropy_with_logits")
def weighted_cross_entropy_with_logits(
    labels: Value,
    logits: Value,
    positive_weights: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "none",
) -> Value:
    """`sigmoid_cross_entropy` with its first term scaled by `positive_weights`.

    Args:
        positive_weights: Factors that broadcast to the logits, and trade precision for recall.
    """
    dtype = float_type(labels, logits, positive_weights, weights)

    def formula(y: Value, x: Value) -> Value:
        scale = p.broadcast_to(widen_as(positive_weights, dtype), x.shape)
        return _binary_cross_entropy(y * scale, 1 - y, x)

    return _loss(formula, labels, p.cast(logits, dtype), weights, reduction)


@op("softmax_cross_entropy_loss", "softmax_cross_entropy", tensorflow="SoftmaxCrossEntropy")
def softmax_cross_entropy(
    labels: Value,
    logits: Value,
    weights: Value | None = None,
    *,
    axis: Sizes = -1,
    label_smoothing: float = 0.0,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """-sum(labels * log_softmax(logits), axis) for each example. Labels are probabilities.

    A class whose label is 0 may have a logit of minus infinity.

    Args:
        axis: The axis of the classes.
        label_smoothing: The fraction by which the labels move towards the uniform distribution.
    """
    along = read_axis(axis, logits.ndim)

    def formula(y: Value, x: Value) -> Value:
        y = _smoothed(y, label_smoothing, p.from_sizes(x.shape[along]))
        return mul_no_nan(y, 0 - log_softmax(x, along))

    return _loss(formula, labels, logits, weights, reduction, [along])


@op(
    "sparse_softmax_cross_entropy_loss_with_logits",
    "sparse_softmax_cross_entropy",
    tensorflow="SparseSoftmaxCrossEntropyWithLogits",
)
def sparse_softmax_cross_entropy(
    logits: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: LossReduction = "none",
    ignore_index: int | None = None,
) -> Value:
    """-log_softmax(logits)[label] for each example. By default nothing is reduced.

    Args:
        logits: Scores, with the classes along the last axis.
        labels: Integer classes, in the shape of the logits without their last axis. One that is not
            a class raises, unless its weight is 0.
        ignore_index: A label that gives its example a weight of 0, such as -100 for padding. With
            `reduction="mean"` those examples do not count, as in PyTorch.

    Examples:
        >>> samediff.loss.sparse_softmax_cross_entropy(np.zeros((1, 2)), np.array([1])).round(4)
        array([0.6931])
    """
    require_integers(labels.dtype, "labels")
    if logits.ndim == 0 or not guards.same_shape(labels.shape, logits.shape[:-1]):
        raise ShapeError("labels must have the shape of the logits without their last axis")
    *examples, classes = logits.shape
    dtype = float_type(logits, weights)
    logits, wanted = (widen_as(logits, dtype), p.reshape(p.cast(labels, INT64), (*examples, 1)))
    valid = (wanted >= 0) & (wanted < p.from_sizes(classes))
    if ignore_index is not None:
        if isinstance(ignore_index, bool) or not isinstance(ignore_index, Integral):
            raise ArgumentError(f"ignore_index must be an integer, got {ignore_index!r}")
        is_ignored = p.reshape(p.equal(wanted, int(ignore_index)), examples)
        weights = p.select(is_ignored, 0, p.constant(1, dtype) if weights is None else weights)
    if weights is not None:
        factors = p.reshape(p.broadcast_to(weights, examples), wanted.shape)
        logits, valid = (mask_unused(logits, factors), valid | p.equal(factors, 0))
    chosen = p.equal(p.iota(classes), p.checked(wanted, valid, _BAD_LABEL))
    picked = p.reduce("sum", p.select(chosen, log_softmax(logits), 0), [logits.ndim - 1])
    return reduce_losses(p.reshape(0 - picked, examples), weights, reduction, dtype)
