"""Loss functions.

A loss is computed for each element or each example, as its own description says. `weights`
broadcast to those losses and multiply them; absent weights are 1. A weight of 0 drops its loss
even if the inputs there are infinite or NaN. `reduction` then gives:

- "none": the weighted losses.
- "sum": their sum.
- "mean_by_weight": their sum over the sum of the broadcast weights.
- "mean_by_nonzero_weight_count", or "mean": their sum over the number whose weight is not 0.

A mean whose divisor is 0 is 0. Labels must have the shape of the predictions, or be a scalar.
"""

from samediff.graph_api import hints as _hints
from samediff.ops.ctc import ctc_loss
from samediff.ops.losses import (
    absolute_difference,
    cosine_distance,
    hinge_loss,
    huber_loss,
    l2_loss,
    log_loss,
    log_poisson,
    mean_pairwise_squared_error,
    mean_squared_error,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    sparse_softmax_cross_entropy,
    weighted_cross_entropy_with_logits,
)

__all__ = [
    "absolute_difference",
    "cosine_distance",
    "ctc_loss",
    "hinge_loss",
    "huber_loss",
    "l2_loss",
    "log_loss",
    "log_poisson",
    "mean_pairwise_squared_error",
    "mean_squared_error",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
    "weighted_cross_entropy_with_logits",
]

_hints.add_to_namespace(__name__)
