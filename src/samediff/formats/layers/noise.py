"""Dropout and noise, which act only in training.

`training` is None to follow the program's mode, as most layers do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from samediff.formats.layers.axes import Extent, extents
from samediff.graph_api.variable import Variable
from samediff.ops import creation, logic, shapes
from samediff.ops.dropout import dropout as drop, in_train_phase
from samediff.ops.sampling import continuous

# The limit of SELU towards minus infinity (Klambauer et al., 2017).
_SELU_FLOOR = -1.6732632423543772 * 1.0507009873554805


def dropout_factors(
    like: Variable, shape: Sequence[Extent], rate: float, training: bool | None = None
) -> Variable:
    """0 with the probability `rate` and else 1 / (1 - rate); all 1 outside training."""
    ones = creation.fill.add_to(like.tensor.graph, shape, 1, like.dtype)
    return drop(ones, rate, training=training)


def dropout(
    x: Variable, rate: float, shared_axes: Sequence[int] = (), training: bool | None = None
) -> Variable:
    """Along `shared_axes`, elements are dropped together."""
    if rate == 0:
        return x
    if not shared_axes:
        return drop(x, rate, training=training)
    shape = [1 if axis in shared_axes else size for axis, size in enumerate(extents(x))]
    return x * dropout_factors(x, shape, rate, training)


def gaussian_noise(x: Variable, stddev: float, training: bool | None = None) -> Variable:
    return in_training(x + _normal(x, 0, stddev), x, training)


def gaussian_dropout(x: Variable, rate: float, training: bool | None = None) -> Variable:
    """Multiply by noise with the mean and variance of dropout's factors."""
    return in_training(x * _normal(x, 1, math.sqrt(rate / (1 - rate))), x, training)


def alpha_dropout(x: Variable, rate: float, training: bool | None = None) -> Variable:
    """Dropout that keeps the mean and variance of SELU's outputs."""
    is_kept = continuous.uniform(shape=shapes.shape_of(x)) >= rate
    scale = ((1 - rate) * (1 + rate * _SELU_FLOOR**2)) ** -0.5
    dropped = scale * (logic.where(is_kept, x, _SELU_FLOOR) - _SELU_FLOOR * rate)
    return in_training(dropped, x, training)


def _normal(x: Variable, mean: float, stddev: float) -> Variable:
    return continuous.normal(mean, stddev, shape=shapes.shape_of(x), dtype=x.dtype)


def in_training(noisy: Variable, x: Variable, training: bool | None) -> Variable:
    return in_train_phase(noisy, x) if training is None else noisy if training else x
