"""Penalties on all trained weights. They are reported as scores, and not added to the loss."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from samediff import primitives as p
from samediff.primitives import Value
from samediff.training.schedules import HasSchedules, Scheduled


@dataclass(frozen=True)
class Regularizer(HasSchedules):
    """The base class of all regularisers. Pass them to training as `regularization=`.

    Args:
        coefficient: The strength c: a number or a `Schedule`.
    """

    coefficient: Scheduled
    # Whether the term is added to the update rather than to the gradient.
    is_decoupled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._require_scheduled("coefficient")

    def factor(self, coefficient: float, learning_rate: float) -> float:
        return coefficient

    def penalty(self, w: Value) -> Value:
        """Each element's contribution to the score, for a coefficient of 1."""
        return 0.5 * w * w

    def slope(self, w: Value) -> Value:
        """The derivative of `penalty`."""
        return w


@dataclass(frozen=True)
class L1(Regularizer):
    """Adds `c * sign(w)` to each weight's gradient, and reports the score `c * sum(abs(w))`.

    Args:
        coefficient: The strength c: a number or a `Schedule`.
    """

    def penalty(self, w: Value) -> Value:
        return p.absolute(w)

    def slope(self, w: Value) -> Value:
        return p.sign(w)


@dataclass(frozen=True)
class L2(Regularizer):
    """Adds `c * w` to each weight's gradient, and reports the score `c / 2 * sum(w ** 2)`.

    Args:
        coefficient: The strength c: a number or a `Schedule`.
    """


@dataclass(frozen=True)
class WeightDecay(Regularizer):
    """Subtracts `c * w` from each weight, bypassing the updater. It reports the score of `L2`.

    Args:
        coefficient: The strength c: a number or a `Schedule`.
        apply_learning_rate: Whether to multiply the decay by the learning rate.
    """

    apply_learning_rate: bool = field(default=True, kw_only=True)
    is_decoupled = True

    def factor(self, coefficient: float, learning_rate: float) -> float:
        return coefficient * learning_rate if self.apply_learning_rate else coefficient
