"""Loss functions."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core import guards
from samediff.core.dtypes import INT64, INTEGERS
from samediff.core.errors import DTypeError, Failure, OutOfRangeError, ShapeError
from samediff.ops.activations import log_softmax
from samediff.ops.registry import op
from samediff.primitives import Value

_BAD_LABEL = Failure(OutOfRangeError, "the label {} is not one of the classes")


@op(
    "sparse_softmax_cross_entropy_loss_with_logits",
    "sparse_softmax_cross_entropy",
    tensorflow="SparseSoftmaxCrossEntropyWithLogits",
)
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> Value:
    """-log_softmax(logits)[label] for each example. The classes are the last axis of the logits."""
    if labels.dtype not in INTEGERS:
        raise DTypeError(f"labels must be integers, got {labels.dtype}")
    if logits.ndim == 0 or not guards.same_shape(labels.shape, logits.shape[:-1]):
        raise ShapeError("labels must have the shape of the logits without their last axis")
    *examples, classes = logits.shape
    wanted = p.reshape(p.cast(labels, INT64), (*examples, 1))
    wanted = p.checked(wanted, (wanted >= 0) & (wanted < p.from_sizes(classes)), _BAD_LABEL)
    picked = p.select(p.equal(p.iota(classes), wanted), log_softmax(logits), 0)
    return p.reshape(0 - p.reduce("sum", picked, [logits.ndim - 1]), examples)
