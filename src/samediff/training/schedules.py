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
    """A function of i, which counts updates or, with `per="epoch"`, epochs. Both start at 0."""

    per: Literal["iteration", "epoch"] = field(default="iteration", kw_only=True)

    def __post_init__(self) -> None:
        if self.per not in ("iteration", "epoch"):
            raise self._refusal("per", "'iteration' or 'epoch'")
        self._check()

    def __call__(self, iteration: int, epoch: int = 0) -> float:
        return self.at(self._count(iteration, epoch))

    def at(self, i: int) -> float:
        raise ArgumentError(f"{type(self).__name__} gives no values; use one of its subclasses")

    def _count(self, iteration: int, epoch: int) -> int:
        return epoch if self.per == "epoch" else iteration

    def _check(self) -> None:
        """Refuse fields that make no sense."""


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
    """Always `value`."""

    value: float

    def _check(self) -> None:
        self._require_numbers("value")

    def at(self, i: int) -> float:
        return self.value


@dataclass(frozen=True)
class ExponentialSchedule(Schedule):
    """initial_value * gamma ** i."""

    initial_value: float
    gamma: float

    def _check(self) -> None:
        self._require_numbers("initial_value", "gamma")

    def at(self, i: int) -> float:
        return self.initial_value * self.gamma**i


@dataclass(frozen=True)
class InverseSchedule(Schedule):
    """initial_value / (1 + gamma * i) ** power."""

    initial_value: float
    gamma: float
    power: float

    def _check(self) -> None:
        self._require_numbers("initial_value", "gamma", "power")

    def at(self, i: int) -> float:
        return self.initial_value * math.pow(1 + self.gamma * i, -self.power)


@dataclass(frozen=True)
class PolySchedule(Schedule):
    """initial_value * (1 + i / max_iter) ** power, and 0 from `max_iter` on.

    The plus is ND4J's, so it takes a negative power to decay.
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
    """initial_value / (1 + exp(-gamma * (i - step_size))). A negative gamma decays."""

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
    """initial_value * decay_rate ** floor(i / step)."""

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
    """The entry of `values` with the greatest key that is not above i."""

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
    """A warm-up: the base value times min(1, (i + 1) / num_iter)."""

    base_schedule: Scheduled
    num_iter: int

    def _check(self) -> None:
        self._require_scheduled("base_schedule")
        self._require_counts("num_iter")

    def __call__(self, iteration: int, epoch: int = 0) -> float:
        share = min(1, (self._count(iteration, epoch) + 1) / self.num_iter)
        return share * value_of(self.base_schedule, iteration, epoch)

    def at(self, i: int) -> float:
        return self(i, i)


@dataclass(frozen=True)
class CycleSchedule(Schedule):
    """Linear up to the maximum and back, then an exponential decay, in each cycle.

    By default it starts from a tenth of the maximum, and decays for a tenth of the cycle.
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
        low, climbing = self.initial_learning_rate or 0.0, self.cycle_length
        climbing -= self.annealing_length or 0
        position, half = i % self.cycle_length, climbing // 2
        if position >= 2 * half:
            return low * self.annealing_decay ** max(position - climbing, 0)
        return low + (self.max_learning_rate - low) * (1 - abs(position - half) / half)


@dataclass(frozen=True)
class CosineSchedule(Schedule):
    """Half a cosine wave from `initial_value` to `final_value`, which holds from `max_iter` on."""

    initial_value: float
    max_iter: int
    final_value: float = 0.0

    def _check(self) -> None:
        self._require_numbers("initial_value", "final_value")
        self._require_counts("max_iter")

    def at(self, i: int) -> float:
        share = (1 + math.cos(math.pi * min(i / self.max_iter, 1))) / 2
        return self.final_value + (self.initial_value - self.final_value) * share
