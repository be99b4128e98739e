"""The activations of layers that are not single catalogue ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from samediff.graph_api.variable import Variable
from samediff.ops import activations, logic, special

Activation: TypeAlias = Callable[[Variable], Variable]


def linear(x: Variable) -> Variable:
    return x


def mish(x: Variable) -> Variable:
    return x * special.tanh(activations.softplus(x))


def hard_swish(x: Variable) -> Variable:
    return x * activations.hard_sigmoid(x, 1 / 6, 0.5)


def thresholded_relu(x: Variable, threshold: float) -> Variable:
    return logic.where(x <= threshold, 0, x)


def general_relu(
    x: Variable, slope: float = 0.0, ceiling: float | None = None, threshold: float = 0.0
) -> Variable:
    """min(x, ceiling) above the threshold, and slope * (x - threshold) up to it."""
    if threshold == 0 and ceiling is None:
        return activations.leaky_relu(x, slope) if slope else activations.relu(x)
    if threshold == slope == 0 and ceiling == 6:
        return activations.relu6(x)
    above = x if ceiling is None else x.clip(0, ceiling)
    return logic.where(x <= threshold, slope * (x - threshold) if slope else 0, above)
