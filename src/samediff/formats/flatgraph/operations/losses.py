"""Losses, whose inputs ND4J orders as predictions, weights and labels.

All are written as their primitives, since Java's gradient of a loss op ignores whatever is done
with the loss afterwards.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.operations.table import READERS, map_op, reads, refuses
from samediff.formats.operands import in_dtype, rank_of

_MODES = ("none", "sum", "mean_by_weight", "mean_by_nonzero_weight_count")

# Our names for the float arguments of each elementwise loss.
_ELEMENTWISE: dict[str, tuple[str, ...]] = {
    "absolute_difference_loss": (),
    "mean_sqerr_loss": (),
    "hinge_loss": (),
    "log_loss": ("epsilon",),
    "huber_loss": ("delta",),
    "sigm_cross_entropy_loss": ("label_smoothing",),
}
_OTHERS = (
    *("softmax_cross_entropy_loss", "softmax_cross_entropy_loss_with_logits"),
    *("log_poisson_loss", "cosine_distance_loss", "mean_pairwssqerr_loss"),
)
_SPARSE = "sparse_softmax_cross_entropy_loss_with_logits"

map_op("l2_loss", written=False)
map_op(_SPARSE, inputs="#labels logits", written=False)
for _name in ("ctc_loss", "ctc_loss_grad"):
    refuses(_name, "which Java cannot put in a graph")


def _loss(call: Call, mode: int, weights: Any, **settings: Any) -> Any:
    predictions, _, labels = call.operands(3)
    reduction = chosen(_MODES, mode, "reduction")
    return call.add(call.op_type, labels, predictions, weights, reduction=reduction, **settings)


@reads(*_ELEMENTWISE)
def _read(call: Call) -> Any:
    setting = _ELEMENTWISE[call.op_type]
    settings = dict(zip(setting, call.floats(len(setting)), strict=True))
    return _loss(call, call.ints(1)[0], call.operands(3)[1], **settings)


@reads("softmax_cross_entropy_loss")
def _softmax_loss(call: Call) -> Any:
    logits, weights, labels = call.operands(3)
    (mode,), (smoothing,) = call.ints(1), call.floats(1)
    if logits.ndim == weights.ndim == 2:
        weights = as_vector(weights)
    if smoothing and logits.ndim != 2:
        # ND4J counts the classes along axis 1, though it sums over the last.
        classes = call.add("size_at", labels, 1).astype(logits.dtype)
        labels, smoothing = labels.astype(logits.dtype) * (1 - smoothing) + smoothing / classes, 0
    settings = {"label_smoothing": smoothing, "reduction": chosen(_MODES, mode, "reduction")}
    result = call.add(call.op_type, labels, logits, weights, **settings)
    # Losses that are not reduced have at least two axes.
    return result if mode or rank_of(logits) > 2 else result.reshape((-1, 1))


@reads("log_poisson_loss")
def _poisson(call: Call) -> Any:
    (mode, full), (predictions, weights, labels) = call.ints(1, 0), call.operands(3)
    if not full:
        return _loss(call, mode, weights)
    # ND4J adds Stirling's term for every label, where ours does only for those above 1.
    labels = in_dtype(labels, predictions.dtype)
    counts = call.add("select", labels > 0, labels, 1)
    stirling = (counts + 0.5) * call.add("log", counts) - counts + math.log(2 * math.pi) / 2
    losses = call.add(call.op_type, labels, predictions, reduction="none")
    losses = losses + call.add("select", labels > 0, stirling, 0)
    # The cosine distance of the vectors (1) and (1 - loss) weighs and reduces any loss.
    vectors, reduction = call.add("expand_dims", 1 - losses, -1), chosen(_MODES, mode, "reduction")
    return call.add("cosine_distance_loss", 1, vectors, weights, reduction=reduction)


@reads("cosine_distance_loss")
def _cosine(call: Call) -> Any:
    """ND4J keeps the axis that it sums over, in the weights and in the losses."""
    (mode, axis), (predictions, weights, _) = call.ints(2), call.operands(3)
    if weights.ndim != 0 and weights.ndim == predictions.ndim:
        weights = call.add("squeeze", weights, axis)
    result = _loss(call, mode, weights, axis=axis)
    return result if mode else call.add("expand_dims", result, axis)


@reads("mean_pairwssqerr_loss")
def _pairwise(call: Call) -> Any:
    """Losses that are not reduced have the rank of the predictions."""
    (mode,), (predictions, weights, _) = call.ints(1), call.operands(3)
    result = _loss(call, mode, weights if weights.ndim == 0 else as_vector(weights))
    return result if mode else result.reshape((-1, *[1] * (rank_of(predictions) - 1)))


@reads("weighted_cross_entropy_with_logits")
def _weighted(call: Call) -> Any:
    """Java's class adds a reduction, which does nothing, and orders the inputs as for a loss."""
    (first, second, third), (mode,) = call.operands(3), call.ints(0, None)
    inputs = (first, second, third) if mode is None else (third, first, second)
    return call.add(call.op_type, *inputs)


@reads("softmax_cross_entropy_loss_with_logits")
def _with_logits(call: Call) -> Any:
    (logits, labels), (axis,) = call.operands(2), call.ints(0, -1)
    return call.add("softmax_cross_entropy_loss", labels, logits, axis=axis, reduction="none")


@reads(*(f"{name}_grad" for name in (*_ELEMENTWISE, *_OTHERS, _SPARSE)))
def _gradients(call: Call) -> Any:
    """Those of the sum of the losses: ND4J's ops take no incoming gradient."""
    name, inputs, wrt = call.op_type.removesuffix("_grad"), call.inputs, None
    if name == _SPARSE:
        dtype, wrt = call.operands(2)[1].dtype, [1]
    else:
        dtype = call.operands(2, 1)[0].dtype
        inputs = [in_dtype(x, dtype) for x in inputs]
    one = call.add("identity", np.ones((), dtype))
    return call.backward(lambda forward: READERS[name](forward).sum(), name, inputs, one, wrt)
