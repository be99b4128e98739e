"""Losses, whose inputs ND4J orders as predictions, weights and labels."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, writes
from samediff.formats.operands import rank_of

_MODES = ("none", "sum", "mean_by_weight", "mean_by_nonzero_weight_count")

# For each loss: our name for its predictions, then our name and Java's for its float argument.
_LOSSES: dict[str, tuple[str, ...]] = {
    "absolute_difference_loss": ("predictions",),
    "mean_sqerr_loss": ("predictions",),
    "hinge_loss": ("predictions",),
    "log_loss": ("predictions", "epsilon", "epsilon"),
    "huber_loss": ("predictions", "delta", "delta"),
    "sigm_cross_entropy_loss": ("logits", "label_smoothing", "labelSmoothing"),
    "softmax_cross_entropy_loss": ("logits", "label_smoothing", "labelSmoothing"),
}

map_op("l2_loss")
map_op("weighted_cross_entropy_with_logits", inputs="labels logits positive_weights", written=False)
map_op("sparse_softmax_cross_entropy_loss_with_logits", inputs="#labels logits")


def _loss(call: Call, mode: int, weights: Any, **settings: Any) -> Any:
    predictions, _, labels = call.operands(3)
    reduction = chosen(_MODES, mode, "reduction")
    return call.add(call.op_type, labels, predictions, weights, reduction=reduction, **settings)


@reads(*_LOSSES)
def _read(call: Call) -> Any:
    setting = _LOSSES[call.op_type][1:2]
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


@writes(*_LOSSES)
def _write(node: BoundNode) -> Ref:
    name, out = node.name, node.out
    first, *setting = _LOSSES[name]
    predictions, labels = node.operands(first, "labels")
    weights = out.cast(1 if node["weights"] is None else node["weights"], node.dtype)
    # ND4J broadcasts only the weights, and only between equal ranks.
    shapes = [x.shape for x in (predictions, labels) if x.shape is not None]
    require(len(set(map(len, shapes))) < 2)
    require(not any(sizes.count(1) == 1 for sizes in zip(*shapes, strict=True)) or len(shapes) < 2)
    is_softmax = name == "softmax_cross_entropy_loss"
    require(not shapes or len(weights.shape or ()) in (0, len(shapes[0]) - is_softmax))
    if is_softmax:
        # See `_softmax_loss` for where ND4J's differs.
        rank = len(shapes[0]) if shapes else 0
        require(rank == 2 or not node.fixed("label_smoothing"))
        require(rank > 2 or node["reduction"] != "none")
    mode = _MODES[3] if node["reduction"] == "mean" else node["reduction"]
    fields: dict[str, Any] = {"lossReduce": mode.upper()}
    floats = [float(node.fixed(each)) for each in setting[:1]]
    fields |= dict(zip(setting[1:], floats, strict=True))
    inputs, ints = [predictions, weights, labels], [_MODES.index(mode)]
    return out.op(name, inputs, node.dtype, ints=ints, floats=floats, properties=fields)


@reads("log_poisson_loss")
def _poisson(call: Call) -> Any:
    (mode, full), (_, weights, _) = call.ints(1, 0), call.operands(3)
    if full:
        raise UnsupportedError("with Stirling's term")
    return _loss(call, mode, weights)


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
    """Losses that are not reduced are a column."""
    (mode,), (predictions, weights, _) = call.ints(1), call.operands(3)
    if rank_of(predictions) != 2:
        # ND4J sums over all of an example, but counts only along axis 1.
        raise UnsupportedError(f"on an input of rank {predictions.ndim}")
    result = _loss(call, mode, weights if weights.ndim == 0 else as_vector(weights))
    return result if mode else result.reshape((-1, 1))


@reads("softmax_cross_entropy_loss_with_logits")
def _with_logits(call: Call) -> Any:
    (logits, labels), (axis,) = call.operands(2), call.ints(0, -1)
    return call.add("softmax_cross_entropy_loss", labels, logits, axis=axis, reduction="none")
