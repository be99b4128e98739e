"""Values that change as training goes on: a learning rate, a momentum or a coefficient."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from samediff.core.errors import ArgumentError
from samediff.training.records import Record, is_number


@dataclass(frozen=True)
class Schedule(Record):
    """The base class of schedules: functions of a counter i, which starts at 0.

    A schedule can be given in place of a learning rate, a momentum or a regulariser's coefficient.

    Args:
        per: What i counts: "iteration" (updates) or "epoch".
    """

    per: Literal["iteration", "epoch"] = field(default="iteration", kw_only=True)

    def __post_init__(self) -> None:
        if self.per not in ("iteration", "epoch"):
            raise self._refusal("per", "'iteration' or 'epoch'")
        self._check()

    def __call__(self, iteration: int, epoch: int = 0) -> float:
        """Evaluate the schedule at a point in training.

        Args:
            iteration: The number of updates made so far.
            epoch: The number of epochs finished so far.

        Returns:
            The value at whichever of the two `per` selects.
        """
        return self.at(self._count(iteration, epoch))

    def at(self, i: int) -> float:
        """Evaluate the schedule's formula.

        Args:
            i: The counter, from 0.

        Returns:
            The value.
        """
        raise ArgumentError(f"{type(self).__name__} gives no values; use one of its subclasses")

    def _count(self, iteration: int, epoch: int) -> int:
        return epoch if self.per == "epoch" else iteration

    def _check(self) -> None:
        """Validate the fields, and fill in their defaults."""


Scheduled: TypeAlias = float | Schedule


@dataclass(frozen=True)
class HasSchedules(Record):
    def _require_scheduled(self, name: str, below: float = math.inf) -> None:
        if callable(getattr(self, name)) and not isinstance(getattr(self, name), Schedule):
            raise self._refusal(name, "a number or a Schedule, which can be saved")
        if not isinstance(getattr(self, name), Schedule):
            self._require_numbers(name, below=below)


def value_of(scheduled: Scheduled, iteration: int, epoch: int) -> float:
    if not isinstance(scheduled, Schedule):
        return scheduled
    try:
        value = scheduled(iteration, epoch)
    except OverflowError:
        value = math.inf
    if not (is_number(value) and value >= 0):
        raise ArgumentError(f"{scheduled} gives {value} at iteration {iteration} of epoch {epoch}")
    return float(value)


@dataclass(frozen=True)
class FixedSchedule(Schedule):
    """A constant.

    Args:
        value: The value at every i.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    value: float

    def _check(self) -> None:
        self._require_numbers("value")

    def at(self, i: int) -> float:
        return self.value


@dataclass(frozen=True)
class ExponentialSchedule(Schedule):
    """Exponential decay: `initial_value * gamma ** i`.

    Args:
        initial_value: The value at i = 0.
        gamma: The factor for each increment of i.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    initial_value: float
    gamma: float

    def _check(self) -> None:
        self._require_numbers("initial_value", "gamma")

    def at(self, i: int) -> float:
        return self.initial_value * self.gamma**i


@dataclass(frozen=True)
class InverseSchedule(Schedule):
    """Inverse decay: `initial_value / (1 + gamma * i) ** power`.

    Args:
        initial_value: The value at i = 0.
        gamma: The rate at which the denominator grows.
        power: The denominator's exponent.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    initial_value: float
    gamma: float
    power: float

    def _check(self) -> None:
        self._require_numbers("initial_value", "gamma", "power")

    def at(self, i: int) -> float:
        return self.initial_value * math.pow(1 + self.gamma * i, -self.power)


@dataclass(frozen=True)
class PolySchedule(Schedule):
    """Polynomial: `initial_value * (1 + i / max_iter) ** power`, and 0 from `max_iter` on.

    Args:
        initial_value: The value at i = 0.
        power: The exponent. The plus sign in the formula is ND4J's, so only a negative power
            decays.
        max_iter: The i from which the value is 0.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    initial_value: float
    power: float
    max_iter: int

    def _check(self) -> None:
        self._require_numbers("initial_value")
        self._require_numbers("power", least=-math.inf)
        self._require_counts("max_iter")

    def at(self, i: int) -> float:
        if i >= self.max_iter:
            return 0.0
        return self.initial_value * math.pow(1 + i / self.max_iter, self.power)


@dataclass(frozen=True)
class SigmoidSchedule(Schedule):
    """A sigmoid curve: `initial_value / (1 + exp(-gamma * (i - step_size)))`.

    Args:
        initial_value: The curve's upper limit.
        gamma: The steepness. A negative gamma decays.
        step_size: The i at which the value is half the upper limit.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    initial_value: float
    gamma: float
    step_size: int

    def _check(self) -> None:
        self._require_numbers("initial_value")
        self._require_numbers("gamma", least=-math.inf)
        self._require_counts("step_size", least=0)

    def at(self, i: int) -> float:
        z = self.gamma * (i - self.step_size)
        return self.initial_value * math.exp(min(z, 0)) / (1 + math.exp(-abs(z)))


@dataclass(frozen=True)
class StepSchedule(Schedule):
    """Stepwise decay: `initial_value * decay_rate ** floor(i / step)`.

    Args:
        initial_value: The value at i = 0.
        decay_rate: The factor at each drop.
        step: The interval between drops.
        per: What i counts: "iteration" (updates) or "epoch".

    Examples:
        >>> schedule = samediff.training.StepSchedule(1.0, 0.5, step=2)
        >>> [schedule(i) for i in range(5)]
        [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    initial_value: float
    decay_rate: float
    step: float

    def _check(self) -> None:
        self._require_numbers("initial_value", "decay_rate", "step")
        if not self.step:
            raise self._refusal("step", "positive")

    def at(self, i: int) -> float:
        return self.initial_value * self.decay_rate ** math.floor(i / self.step)


@dataclass(frozen=True)
class MapSchedule(Schedule):
    """A piecewise constant schedule.

    Args:
        values: Maps each i at which the value changes to the new value. It must have the key 0.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    values: Mapping[int, float]

    def _check(self) -> None:
        # JSON's keys are strings.
        entries = self.values.items() if isinstance(self.values, Mapping) else ()
        valid = {int(str(k)): float(v) for k, v in entries if str(k).isdecimal() and is_number(v)}
        if 0 not in valid or len(valid) < len(entries) or min(valid.values()) < 0:
            raise self._refusal("values", "a mapping of counts, 0 among them, to numbers from 0 up")
        self._set("values", valid)

    def at(self, i: int) -> float:
        return self.values[max(key for key in self.values if key <= i)]


@dataclass(frozen=True)
class RampSchedule(Schedule, HasSchedules):
    """A linear warm-up: the base value times `min(1, (i + 1) / num_iter)`.

    Args:
        base_schedule: The base value: a number or another schedule.
        num_iter: The length of the warm-up.
        per: What i counts: "iteration" (updates) or "epoch".

    Examples:
        >>> schedule = samediff.training.RampSchedule(1.0, num_iter=4)
        >>> [schedule(i) for i in range(5)]
        [0.25, 0.5, 0.75, 1.0, 1.0]
    """

    base_schedule: Scheduled
    num_iter: int

    def _check(self) -> None:
        self._require_scheduled("base_schedule")
        self._require_counts("num_iter")

    def __call__(self, iteration: int, epoch: int = 0) -> float:
        fraction = min(1, (self._count(iteration, epoch) + 1) / self.num_iter)
        return fraction * value_of(self.base_schedule, iteration, epoch)

    def at(self, i: int) -> float:
        return self(i, i)


@dataclass(frozen=True)
class CycleSchedule(Schedule):
    """A cyclical schedule: linear up to a maximum and back, and then an exponential decay.

    Args:
        max_learning_rate: The peak of each cycle.
        cycle_length: The length of a cycle, including the decay.
        initial_learning_rate: The value at the start of a cycle. By default a tenth of the peak.
        annealing_length: The length of the decay. By default a tenth of the cycle.
        annealing_decay: The factor for each increment of i during the decay.
        per: What i counts: "iteration" (updates) or "epoch".
    """

    max_learning_rate: float
    cycle_length: int
    initial_learning_rate: float | None = field(default=None, kw_only=True)
    annealing_length: int | None = field(default=None, kw_only=True)
    annealing_decay: float = field(default=0.1, kw_only=True)

    def _check(self) -> None:
        self._require_numbers("max_learning_rate", "annealing_decay")
        self._require_counts("cycle_length")
        if self.initial_learning_rate is None:
            self._set("initial_learning_rate", self.max_learning_rate / 10)
        if self.annealing_length is None:
            self._set("annealing_length", (self.cycle_length + 5) // 10)
        self._require_numbers("initial_learning_rate")
        self._require_counts("annealing_length", least=0)
        if self.cycle_length < (self.annealing_length or 0) + 2:
            raise self._refusal("cycle_length", "at least 2 more than annealing_length")

    def at(self, i: int) -> float:
        low, ramp_length = self.initial_learning_rate or 0.0, self.cycle_length
        ramp_length -= self.annealing_length or 0
        position, half = i % self.cycle_length, ramp_length // 2
        if position >= 2 * half:
            return low * self.annealing_decay ** max(position - ramp_length, 0)
        return low + (self.max_learning_rate - low) * (1 - abs(position - half) / half)


@dataclass(frozen=True)
class CosineSchedule(Schedule):
    """Cosine decay: half a cosine wave from `initial_value` to `final_value`.

    Args:
        initial_value: The value at i = 0.
        max_iter: The i at which the wave ends.
        final_value: The value from `max_iter` on.
        per: What i counts: "iteration" (updates) or "epoch".

    Examples:
        >>> schedule = samediff.training.CosineSchedule(1.0, max_iter=100)
        >>> schedule(0), schedule(50), schedule(100)
        (1.0, 0.5, 0.0)
    """

    initial_value: float
    max_iter: int
    final_value: float = 0.0

    def _check(self) -> None:
        self._require_numbers("initial_value", "final_value")
        self._require_counts("max_iter")

    def at(self, i: int) -> float:
        fraction = (1 + math.cos(math.pi * min(i / self.max_iter, 1))) / 2
        return self.final_value + (self.initial_value - self.final_value) * fraction
