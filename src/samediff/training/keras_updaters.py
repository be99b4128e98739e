"""Keras's optimisers, where they differ from ND4J's of the same name, with Keras 3's defaults."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from samediff import primitives as p
from samediff.primitives import Value
from samediff.training.schedules import Scheduled
from samediff.training.updaters import AdaDelta, Adam, AdaMax, Nesterovs, State, WithRate, average


@dataclass(frozen=True)
class Momentum(Nesterovs):
    """Gradient descent with plain momentum. As in Keras, the velocity includes the learning rate.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        momentum: The decay of the velocity, from 0 to below 1: a number or a `Schedule`.
    """

    learning_rate: Scheduled = 0.01

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        rate, momentum = factors
        state["V"] = momentum * state["V"] - rate * g
        return -state["V"]


def _root(x: Value, epsilon: float, is_inside: bool) -> Value:
    return p.sqrt(x + epsilon) if is_inside else p.sqrt(x) + epsilon


@dataclass(frozen=True)
class KerasRmsProp(WithRate):
    """RMSprop as Keras computes it: the average starts at 0, and there may be momentum.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        rho: The decay of the moving averages, from 0 to below 1.
        momentum: The decay of the velocity, from 0 to below 1.
        epsilon: Keeps the denominator from zero.
        centered: Whether to divide by the gradient's deviation from its moving average.
        epsilon_inside: Whether epsilon is under the square root, or after it as in older Keras.
    """

    _: KW_ONLY
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False
    epsilon_inside: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("rho", "momentum", below=1)
        self._require_numbers("epsilon")

    @property
    def state_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("G", *["velocity"] * bool(self.momentum), *["M"] * bool(self.centered))

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        spread = state["G"] = average(state["G"], g * g, self.rho)
        if self.centered:
            state["M"] = average(state["M"], g, self.rho)
            spread = spread - state["M"] * state["M"]
        change = factors[0] * g / _root(spread, self.epsilon, self.epsilon_inside)
        if self.momentum:
            change = state["velocity"] = self.momentum * state["velocity"] + change
        return change


@dataclass(frozen=True)
class KerasAdaGrad(WithRate):
    """AdaGrad as Keras computes it.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        initial_value: Where the sum of squared gradients starts.
        epsilon: Keeps the denominator from zero.
        epsilon_inside: Whether epsilon is under the square root, or after it as in older Keras.
    """

    _: KW_ONLY
    initial_value: float = 0.1
    epsilon: float = 1e-7
    epsilon_inside: bool = True
    state_keys = ("grad",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("initial_value", "epsilon")

    def initial_state(self) -> Mapping[str, float]:
        return {"grad": self.initial_value}

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["grad"] = state["grad"] + g * g
        return factors[0] * g / _root(state["grad"], self.epsilon, self.epsilon_inside)


@dataclass(frozen=True)
class KerasAdaDelta(WithRate):
    """AdaDelta's update times a learning rate.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        rho: The decay of the moving averages of squared gradients and updates, from 0 to below 1.
        epsilon: Added to both averages under their square roots.
    """

    _: KW_ONLY
    rho: float = 0.95
    epsilon: float = 1e-7
    state_keys = AdaDelta.state_keys

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("rho", below=1)
        self._require_numbers("epsilon")

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        return factors[0] * AdaDelta(rho=self.rho, epsilon=self.epsilon).update(g, w, state, ())


@dataclass(frozen=True, kw_only=True)
class KerasAdaMax(AdaMax):
    """AdaMax with an epsilon.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the maximum, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
    """

    epsilon: float = 1e-7

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["M"] = average(state["M"], g, self.beta1)
        state["V"] = p.maximum(self.beta2 * state["V"], p.absolute(g))
        return factors[0] * state["M"] / (state["V"] + self.epsilon)


@dataclass(frozen=True, kw_only=True)
class KerasNadam(Adam):
    """Nadam with a momentum that rises from half of `beta1` to all of it (Dozat, 2016).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
        momentum_decay: How fast the momentum rises. Older Keras and PyTorch have 0.004.
    """

    epsilon: float = 1e-7
    momentum_decay: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("momentum_decay")

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        rate, settings = self.rate(iteration, epoch), (self.beta1, self.momentum_decay)
        products = _momentum_products(*settings)
        now, later = (products[x] if x < len(products) else 0.0 for x in (t, t + 1))
        of_mean = rate * _momentum(*settings, t + 1) / (1 - later)
        of_gradient = rate * (1 - _momentum(*settings, t)) / (1 - now)
        return of_mean, of_gradient, 1 / (1 - self.beta2**t)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        of_mean, of_gradient, correction = factors
        m, v = self._moments(g, state)
        return (of_mean * m + of_gradient * g) / (p.sqrt(v * correction) + self.epsilon)


def _momentum(beta1: float, decay: float, t: int) -> float:
    return beta1 * (1 - 0.5 * math.pow(0.96, decay * t))


@functools.lru_cache(16)
def _momentum_products(beta1: float, decay: float) -> list[float]:
    """The product of the first t momenta, for as long as it is not negligible beside 1."""
    products = [1.0]
    while products[-1] > 1e-17 and len(products) < 100_000:
        products.append(products[-1] * _momentum(beta1, decay, len(products)))
    return products
