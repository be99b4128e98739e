"""Keras's learning-rate schedules, by their names and arguments in Keras."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.training.schedules import Schedule


@dataclass(frozen=True)
class KerasSchedule(Schedule):
    """One of the schedules of `keras.optimizers.schedules`.

    Args:
        name: The name of its class in Keras, such as "CosineDecayRestarts".
        arguments: Its arguments in Keras, by name.
        accumulate: The number of steps in each update. Keras's schedules count every one of them.
        per: What i counts: "iteration" (updates) or "epoch".

    Examples:
        >>> arguments = {"boundaries": [1], "values": [0.5, 0.1]}
        >>> schedule = samediff.training.KerasSchedule("PiecewiseConstantDecay", arguments)
        >>> [schedule(i) for i in range(3)]
        [0.5, 0.5, 0.1]
    """

    name: str
    arguments: Mapping[str, Any]
    accumulate: int = field(default=1, kw_only=True)

    def _check(self) -> None:
        if not isinstance(self.name, str) or self.name not in FORMULAS:
            raise self._refusal("name", f"one of {', '.join(FORMULAS)}")
        if not isinstance(self.arguments, Mapping):
            raise self._refusal("arguments", "a mapping")
        pairs = self.arguments.items()
        self._set("arguments", {key: list(x) if isinstance(x, tuple) else x for key, x in pairs})
        self._require_counts("accumulate")
        self.at(0)

    def at(self, i: int) -> float:
        try:
            return float(FORMULAS[self.name]((i + 1) * self.accumulate - 1, **self.arguments))
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            raise ArgumentError(f"{self} has no value at {i}: {error}") from None


def _exponential(
    step: int,
    initial_learning_rate: float,
    decay_steps: float,
    decay_rate: float,
    staircase: bool = False,
) -> float:
    periods = step // decay_steps if staircase else step / decay_steps
    return float(initial_learning_rate) * math.pow(decay_rate, periods)


def _inverse_time(
    step: int,
    initial_learning_rate: float,
    decay_steps: float,
    decay_rate: float,
    staircase: bool = False,
) -> float:
    periods = step // decay_steps if staircase else step / decay_steps
    return initial_learning_rate / (1 + float(decay_rate) * periods)


def _piecewise_constant(step: int, boundaries: Sequence[float], values: Sequence[float]) -> float:
    return values[bisect.bisect_left(boundaries, step)]


def _polynomial(
    step: int,
    initial_learning_rate: float,
    decay_steps: float,
    end_learning_rate: float = 1e-4,
    power: float = 1.0,
    cycle: bool = False,
) -> float:
    length = decay_steps * max(math.ceil(step / decay_steps), 1) if cycle else decay_steps
    remaining = math.pow(1 - min(step / length, 1), power)
    return end_learning_rate + (initial_learning_rate - end_learning_rate) * remaining


def _half_wave(fraction: float) -> float:
    return (1 + math.cos(math.pi * min(fraction, 1))) / 2


def _cosine(
    step: int,
    initial_learning_rate: float,
    decay_steps: float,
    alpha: float = 0.0,
    warmup_target: float | None = None,
    warmup_steps: int = 0,
) -> float:
    peak = initial_learning_rate
    if warmup_target is not None:
        if step < warmup_steps:
            return peak + (warmup_target - peak) * step / warmup_steps
        peak, step = warmup_target, step - warmup_steps
    return peak * (alpha + (1 - alpha) * _half_wave(step / decay_steps))


def _cosine_restarts(
    step: int,
    initial_learning_rate: float,
    first_decay_steps: float,
    t_mul: float = 2.0,
    m_mul: float = 1.0,
    alpha: float = 0.0,
) -> float:
    periods = step / first_decay_steps
    if t_mul == 1:
        restarts, fraction = divmod(periods, 1)
    else:
        # The lengths of the waves are a geometric series. Rounding must not delay a restart.
        restarts = math.floor(math.log(1 + periods * (t_mul - 1), t_mul) + 1e-12)
        length = math.pow(t_mul, restarts)
        fraction = (periods - (length - 1) / (t_mul - 1)) / length
    height = math.pow(m_mul, restarts) * _half_wave(fraction)
    return initial_learning_rate * (alpha + (1 - alpha) * height)


FORMULAS: dict[str, Callable[..., float]] = {
    "ExponentialDecay": _exponential,
    "InverseTimeDecay": _inverse_time,
    "PiecewiseConstantDecay": _piecewise_constant,
    "PolynomialDecay": _polynomial,
    "CosineDecay": _cosine,
    "CosineDecayRestarts": _cosine_restarts,
}
