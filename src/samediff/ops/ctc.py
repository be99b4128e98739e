"""Connectionist temporal classification, by the forward recursion of Graves et al. (2006)."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import INT64, require_integers
from samediff.core.errors import Failure, OutOfRangeError, ShapeError
from samediff.graph_api.registry import op
from samediff.ops.activations import log_softmax
from samediff.ops.layers import float_type, widen_as
from samediff.ops.loss_reduction import LossReduction, mask_unused, reduce_losses
from samediff.ops.recurrent.operands import step_mask, swap_layout, valid_lengths
from samediff.ops.recurrent.sequences import Values, masked_scan, without_padding
from samediff.ops.reductions import detached_max
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.sizes import Size

_BAD_LABEL = Failure(OutOfRangeError, "the label {} is the blank, or is not one of the classes")


@op("ctc_loss")
def ctc_loss(
    labels: Value,
    logits: Value,
    label_lengths: Value | None = None,
    logit_lengths: Value | None = None,
    weights: Value | None = None,
    *,
    blank: int = 0,
    batch_first: bool = False,
    zero_infinity: bool = False,
    reduction: LossReduction = "mean_by_nonzero_weight_count",
) -> Value:
    """The CTC loss: for each sequence, -log of the probability of all alignments of its labels.

    What lies beyond the given lengths is ignored. No mean divides by the lengths.

    Args:
        labels: Integers of shape (batch, length).
        logits: Scores of shape (time, batch, classes).
        label_lengths: The number of labels of each sequence; by default all.
        logit_lengths: The number of time steps of each sequence; by default all.
        weights: Factors for the losses, which broadcast to (batch,).
        blank: The blank class, counted from the end if negative.
        batch_first: Whether the logits are (batch, time, classes).
        zero_infinity: Whether labels that have no alignment give a loss of 0, rather than infinity.
            Their gradient is 0 either way.
        reduction: How the weighted losses are combined; see `samediff.loss`.

    Returns:
        A scalar or, with `reduction="none"`, a loss for each sequence.
    """
    require_integers(labels.dtype, "labels")
    if labels.ndim != 2 or logits.ndim != 3:
        raise ShapeError("labels must have the shape (batch, length), and logits three axes")
    dtype = float_type(logits, weights)
    logits = swap_layout(widen_as(logits, dtype), batch_first)
    time, batch, classes = logits.shape
    if not guards.equal(labels.shape[0], batch, assume=True):
        found = f"{guards.show(labels.shape[0])} and {guards.show(batch)}"
        raise ShapeError(f"labels and logits must have one batch size, got {found}")
    if not guards.at_most(blank + 1 if blank >= 0 else -blank, classes, assume=True):
        raise OutOfRangeError(f"the blank {blank} is not one of {guards.show(classes)} classes")

    longest = labels.shape[1]
    counts = p.from_sizes(longest) if label_lengths is None else label_lengths
    counts = valid_lengths(counts, (batch, 1), longest)
    path = _with_blanks(labels, counts, blank if blank >= 0 else classes + blank, classes)
    live = step_mask(logit_lengths, time, batch)
    if weights is not None:
        logits = mask_unused(logits, p.reshape(p.broadcast_to(weights, (batch,)), (batch, 1)))
    table = p.reshape(log_softmax(without_padding(logits, live)), (time, batch * classes))
    rows = p.reshape(p.iota(batch), (batch, 1)) * p.from_sizes(classes)
    reached = _forward_recursion(p.gather(table, rows + path, 1), path, live)

    # An alignment ends on the last label or on the blank after it.
    beyond = p.iota(path.shape[1]) - counts * 2
    ends = p.select((beyond >= -1) & (beyond <= 0), reached, -math.inf)
    losses = 0 - p.reshape(_log_sum_along_rows(ends), (batch,))
    if zero_infinity:
        losses = p.select(p.equal(losses, math.inf), 0, losses)
    return reduce_losses(losses, weights, reduction, dtype)


def _with_blanks(labels: Value, counts: Value, blank: Size, classes: Size) -> Value:
    """The checked labels, with a blank before, between and after them. Padding becomes blanks."""
    batch, longest = counts.shape[0], labels.shape[1]
    labels, filler = p.reshape(p.cast(labels, INT64), (batch, longest)), p.from_sizes(blank)
    used = p.iota(longest) < counts
    valid = (labels >= 0) & (labels < p.from_sizes(classes)) & ~p.equal(labels, filler)
    labels = p.select(used, p.checked(labels, valid | ~used, _BAD_LABEL), filler)
    return p.pad(labels - filler, (0, 1), (1, 2), (batch, 2 * longest + 1)) + filler


def _forward_recursion(emissions: Value, path: Value, live: Value | None) -> Value:
    """The forward recursion: for each position of the path, the log probability of ending there."""
    width = path.shape[1]
    # A blank may be skipped only between labels that differ.
    may_skip = ~p.equal(path, p.narrow(_pad_two_columns(path, -1), 1, 0, width))

    def step(states: Values, slices: Values) -> tuple[Values, Values]:
        padded = _pad_two_columns(states[0], -math.inf)
        skip, advance = (p.narrow(padded, 1, start, width) for start in (0, 1))
        stay, skip = states[0], p.select(may_skip, skip, -math.inf)
        shift = _finite(p.stop_gradient(p.maximum(p.maximum(stay, advance), skip)))
        total = p.exp(stay - shift) + p.exp(advance - shift) + p.exp(skip - shift)
        return [_log(total) + shift + slices[0]], []

    start = p.select(p.equal(p.iota(width), 0), p.constant(0, emissions.dtype), -math.inf)
    (reached,), _ = masked_scan(step, [p.broadcast_to(start, path.shape)], [emissions], live)
    return reached


def _pad_two_columns(x: Value, filler: float) -> Value:
    return p.concat([p.full((x.shape[0], 2), filler, x.dtype), x], 1)


def _log_sum_along_rows(x: Value) -> Value:
    shift = _finite(detached_max(x, [1]))
    return _log(p.reduce("sum", p.exp(x - shift), [1])) + shift


def _finite(shift: Value) -> Value:
    return p.select(p.equal(shift, -math.inf), 0, shift)


def _log(probability: Value) -> Value:
    """The logarithm, with a gradient of 0 where the probability is 0."""
    impossible = p.equal(probability, 0)
    return p.select(impossible, -math.inf, p.log(p.select(impossible, 1, probability)))
