"""Optimisers that ND4J lacks: Lion, LAMB, Adafactor and FTRL, as Keras computes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from samediff import primitives as p
from samediff.ops import reductions
from samediff.primitives import Value
from samediff.training.updaters import Adam, State, WithRate, average


@dataclass(frozen=True)
class Lion(WithRate):
    """Steps by the sign of an average of the gradient and its momentum (Chen et al., 2023).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The momentum's share in that average, from 0 to below 1.
        beta2: The decay of the momentum, from 0 to below 1.
    """

    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.99
    state_keys = ("M",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("beta1", "beta2", below=1)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        direction = p.sign(average(state["M"], g, self.beta1))
        state["M"] = average(state["M"], g, self.beta2)
        return factors[0] * direction


@dataclass(frozen=True, kw_only=True)
class Lamb(Adam):
    """Adam's direction, scaled to the learning rate times the weight's norm (You et al., 2020).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
    """

    epsilon: float = 1e-7
    is_elementwise, decays_first = False, True

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return self.rate(iteration, epoch), 1 - self.beta1**t, 1 - self.beta2**t

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        rate, first, second = factors
        m, v = self._moments(g, state)
        direction = m / first / (p.sqrt(v / second) + self.epsilon)
        wanted, found = _root_mean_square(w), _root_mean_square(direction)
        return rate * p.select((wanted > 0) & (found > 0), wanted / found, 1) * direction


@dataclass(frozen=True)
class Adafactor(WithRate):
    """Divides by a second moment of rank 1, and steps in proportion to the weight's size.

    It is from Shazeer and Stern (2018). As in Keras, the moment is stored at the weight's size.

    Args:
        learning_rate: The relative step size, at most `1 / sqrt(t)`: a number or a `Schedule`.
        beta2_decay: The moment's decay in update t is `1 - t ** beta2_decay`.
        epsilon1: Added to the squared gradient.
        epsilon2: The least size that a weight is taken to have.
        clip_threshold: The limit on the root mean square of the scaled gradient.
    """

    _: KW_ONLY
    beta2_decay: float = -0.8
    epsilon1: float = 1e-30
    epsilon2: float = 1e-3
    clip_threshold: float = 1.0
    state_keys = ("factored",)
    is_elementwise, decays_first = False, True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("beta2_decay", least=-math.inf, below=0)
        self._require_numbers("epsilon1", "epsilon2", "clip_threshold")

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return min(self.rate(iteration, epoch), t**-0.5), math.pow(t, self.beta2_decay)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        rate, share = factors
        v = (1 - share) * state["factored"] + share * (g * g + self.epsilon1)
        if v.ndim > 1:
            # The means of the stored product are the paper's averages of rows and of columns.
            rows, columns = (reductions.average(v, [v.ndim - x]) for x in (1, 2))
            v = rows / reductions.average(rows, [v.ndim - 2]) * columns
        state["factored"], scaled = v, g / p.sqrt(v)
        scaled = scaled / p.maximum(_root_mean_square(scaled) / self.clip_threshold, 1)
        return rate * p.maximum(_root_mean_square(w), self.epsilon2) * scaled


@dataclass(frozen=True)
class Ftrl(WithRate):
    """Follow the regularised leader (McMahan et al., 2013), which makes weights sparse.

    Args:
        learning_rate: The step size, above 0: a number or a `Schedule`.
        power: The exponent by which the sum of squared gradients scales the step size.
        initial_value: Where that sum starts.
        l1: The strength of L1 regularisation.
        l2: The strength of L2 regularisation.
        l2_shrinkage: The strength of an L2 penalty that is added to the gradient.
        beta: Added to the denominator of the step size.
    """

    _: KW_ONLY
    power: float = -0.5
    initial_value: float = 0.1
    l1: float = 0.0
    l2: float = 0.0
    l2_shrinkage: float = 0.0
    beta: float = 0.0
    state_keys = ("grad", "linear")
    decays_first = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("power", least=-math.inf)
        self._require_numbers("initial_value", "l1", "l2", "l2_shrinkage", "beta")

    def initial_state(self) -> Mapping[str, float]:
        return {"grad": self.initial_value, "linear": 0.0}

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        (rate,), before = factors, state["grad"]
        state["grad"] = before + g * g
        old, new = (p.power(x, -self.power) / rate for x in (before, state["grad"]))
        linear = state["linear"] = state["linear"] + g + (2 * self.l2_shrinkage - new + old) * w
        shrunk = linear - p.minimum(p.maximum(linear, -self.l1), self.l1)
        return w + shrunk / (new + 2 * self.l2 + self.beta / rate)


def _root_mean_square(x: Value) -> Value:
    return p.sqrt(reductions.average(x * x, range(x.ndim)))
