"""Batch normalisation with running statistics, and scaling to unit length."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.formats.layers.axes import aligned
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, creation, layers


def batch_norm(
    x: Variable,
    gamma: Variable | None,
    beta: Variable | None,
    mean: Variable,
    variance: Variable,
    *,
    axis: int | Sequence[int],
    epsilon: float,
    decay: float,
    unbiased: bool,
    training: bool | None = None,
    mask: Variable | None = None,
) -> Variable:
    """Normalise by the running statistics, or in training by the batch's.

    A training step keeps the fraction `decay` of the running statistics, which are constants.
    `training` is False for a frozen layer, and None to follow the program's mode.
    """
    if training is False:
        return layers.batch_norm(x, mean, variance, gamma, beta, axis, epsilon=epsilon)
    graph, stored = x.tensor.graph, (mean.tensor, variance.tensor)
    result, *updated = layers.fused_batch_norm(
        x,
        creation.ones_like(mean) if gamma is None else gamma,
        creation.zeros_like(mean) if beta is None else beta,
        # A layer that is called again goes on from what its last call made of the statistics.
        *(variable_of(graph.step_updates.get(each, each)) for each in stored),
        axis=axis,
        training=training,
        momentum=1 - decay,
        epsilon=epsilon,
        unbiased=unbiased,
        mask=None if mask is None else aligned(mask, rank_of(x)),
    )
    for running, new in zip(stored, updated, strict=True):
        graph.step_updates[running] = new.tensor
        graph.superseded.add(new.tensor)
    return result


def unit_length(x: Variable, axis: int | Sequence[int], least_square: float) -> Variable:
    """x / sqrt(max(sum(x ** 2), least_square))."""
    return x * arithmetic.rsqrt(arithmetic.maximum((x * x).sum(axis, keepdims=True), least_square))
