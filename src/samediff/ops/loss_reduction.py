"""Weights and reduction modes, which every loss shares."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, DType
from samediff.graph_api.settings import require_literal
from samediff.ops.reductions import grand_total
from samediff.primitives import Value

LossReduction: TypeAlias = Literal[
    "none", "sum", "mean", "mean_by_weight", "mean_by_nonzero_weight_count"
]


def mask_unused(x: Value, factor: Value) -> Value:
    """x, but 0 where it is not finite and `factor` is 0.

    Finite elements stay, since they are the derivative of factor * x with respect to the factor.
    """
    return p.select(p.equal(factor, 0) & ~(p.absolute(x) < math.inf), 0, x)


def mul_no_nan(factor: Value, x: Value) -> Value:
    """factor * x, but 0 where the factor is 0, even if x is infinite or NaN."""
    return factor * mask_unused(x, factor)


def reduce_losses(
    losses: Value, weights: Value | None, reduction: LossReduction, dtype: DType
) -> Value:
    """The losses, weighted and reduced, in the result's dtype. The weights broadcast to them."""
    require_literal(reduction, LossReduction, "reduction")
    if weights is not None:
        weights = p.broadcast_to(p.cast(weights, losses.dtype), losses.shape)
        losses = mul_no_nan(weights, losses)
    if reduction == "none":
        return p.cast(losses, dtype)
    if reduction == "sum":
        return p.cast(grand_total(losses), dtype)
    if weights is None:
        divisor = p.cast(p.from_sizes(losses.size), FLOAT64)
    else:
        divisor = grand_total(weights if reduction == "mean_by_weight" else ~p.equal(weights, 0))
    nothing = p.equal(divisor, 0)
    return p.cast(p.select(nothing, 0, grand_total(losses) / p.select(nothing, 1, divisor)), dtype)
