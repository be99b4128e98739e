"""Penalties on all trained weights. Their scores are reported beside the loss, not added to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from samediff import primitives as p
from samediff.primitives import Value
from samediff.training.schedules import HasSchedules, Scheduled


@dataclass(frozen=True)
class Regularizer(HasSchedules):
    """The base of all regularisers. The coefficient c may be a schedule."""

    coefficient: Scheduled
    # Whether its term bypasses the updater.
    is_decoupled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._require_scheduled("coefficient")

    def factor(self, coefficient: float, learning_rate: float) -> float:
        return coefficient

    def penalty(self, w: Value) -> Value:
        """Each element's share of the score, for a coefficient of 1."""
        return 0.5 * w * w

    def slope(self, w: Value) -> Value:
        return w


@dataclass(frozen=True)
class L1(Regularizer):
    """Adds c * sign(w) to the gradient. Its score is c * sum(abs(w))."""

    def penalty(self, w: Value) -> Value:
        return p.absolute(w)

    def slope(self, w: Value) -> Value:
        return p.sign(w)


@dataclass(frozen=True)
class L2(Regularizer):
    """Adds c * w to the gradient. Its score is c / 2 * sum(w ** 2)."""


@dataclass(frozen=True)
class WeightDecay(Regularizer):
    """Adds c * w, by default times the learning rate, to the update. Its score is that of L2."""

    apply_learning_rate: bool = field(default=True, kw_only=True)
    is_decoupled = True

    def factor(self, coefficient: float, learning_rate: float) -> float:
        return coefficient * learning_rate if self.apply_learning_rate else coefficient
