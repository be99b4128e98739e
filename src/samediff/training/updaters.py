"""Updaters (optimisers) turn a gradient into the amount that is subtracted from a weight.

The formulas, defaults and state keys are ND4J's. `factors` computes in Python the scalars that
change from step to step, which are inputs of the compiled step. `update` is traced into that step.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeAlias

from samediff import primitives as p
from samediff.primitives import Value
from samediff.training.schedules import HasSchedules, Scheduled, value_of

# A weight's state by key. `update` replaces its entries.
State: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class Updater(HasSchedules):
    """The base class of all updaters. Pass one to `SameDiff.fit` or `SameDiff.train_step`."""

    state_keys: ClassVar[tuple[str, ...]] = ()
    # Distinguishes updaters that store different quantities under the same keys.
    state_meaning: ClassVar[str] = ""
    # Whether an element's update depends on no other element.
    is_elementwise: ClassVar[bool] = True
    # Whether `update` is given the weight after `WeightDecay`, as in Keras, and not before it.
    decays_first: ClassVar[bool] = False

    def rate(self, iteration: int, epoch: int) -> float:
        """Evaluate the learning rate and its schedule.

        Args:
            iteration: The number of updates made so far.
            epoch: The number of epochs finished so far.

        Returns:
            The learning rate, or 1 for an updater without one.
        """
        return 1.0

    def initial_state(self) -> Mapping[str, float]:
        return dict.fromkeys(self.state_keys, 0.0)

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        """The scalars that `update` needs for the `t`-th update of a weight, counted from 1."""
        return (self.rate(iteration, epoch),)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        """The amount to subtract from the weight `w`, whose gradient is `g`. Updates `state`."""
        return factors[0] * g


def average(old: Value, new: Value, decay: float) -> Value:
    return decay * old + (1 - decay) * new


@dataclass(frozen=True)
class NoOp(Updater):
    """Subtracts the unscaled gradient."""


@dataclass(frozen=True)
class WithRate(Updater):
    learning_rate: Scheduled = 1e-3

    def __post_init__(self) -> None:
        self._require_scheduled("learning_rate")

    def rate(self, iteration: int, epoch: int) -> float:
        return value_of(self.learning_rate, iteration, epoch)


@dataclass(frozen=True)
class Sgd(WithRate):
    """Stochastic gradient descent: subtracts the gradient times the learning rate.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
    """


@dataclass(frozen=True)
class Nesterovs(WithRate):
    """Gradient descent with Nesterov momentum.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        momentum: The decay of the velocity, from 0 to below 1: a number or a `Schedule`.
    """

    learning_rate: Scheduled = 0.1
    momentum: Scheduled = 0.9
    state_keys = ("V",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_scheduled("momentum", below=1)

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return self.rate(iteration, epoch), value_of(self.momentum, iteration, epoch)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        rate, momentum = factors
        decayed = momentum * state["V"]
        state["V"] = decayed - rate * g
        return decayed - (1 + momentum) * state["V"]


@dataclass(frozen=True)
class Adam(WithRate):
    """Adam (Kingma and Ba, 2015). Unlike PyTorch's, it adds epsilon before the bias correction.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> w = sd.var("w", 1.0, "float32")
        >>> step = sd.train_step(loss=w * w, updater=samediff.training.Adam(0.1))
        >>> step({}), round(float(w.value), 3)
        (1.0, 0.9)
    """

    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    state_keys: ClassVar[tuple[str, ...]] = ("M", "V")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("beta1", "beta2", below=1)
        self._require_numbers("epsilon")

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return (self._corrected_rate(iteration, epoch, t) * math.sqrt(1 - self.beta2**t),)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        m, v = self._moments(g, state)
        return factors[0] * m / (p.sqrt(v) + self.epsilon)

    def _corrected_rate(self, iteration: int, epoch: int, t: int) -> float:
        return self.rate(iteration, epoch) / (1 - self.beta1**t)

    def _moments(self, g: Value, state: State) -> tuple[Value, Value]:
        state["M"] = average(state["M"], g, self.beta1)
        state["V"] = average(state["V"], g * g, self.beta2)
        return state["M"], state["V"]


@dataclass(frozen=True)
class LazyAdam(Adam):
    """Adam that updates only the rows of a table that were looked up, like PyTorch's SparseAdam.

    The other rows keep their values and their moments. A weight with a dense gradient gets plain
    Adam, and regularisers and `accumulate` make every gradient dense.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> table = sd.var("table", [[1.0], [1.0], [1.0]])
        >>> rows = table[sd.placeholder("ids", "int64", (None,))]
        >>> step = sd.train_step(loss=rows.sum(), updater=samediff.training.LazyAdam(0.1))
        >>> losses = step({"ids": [0]}), step({"ids": [1]})
        >>> table.value.round(2).tolist()
        [[0.9], [0.93], [1.0]]
    """


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), as PyTorch computes it.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
        weight_decay: Each update also subtracts the weight times this and the learning rate. A
            number or a `Schedule`.
    """

    weight_decay: Scheduled = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_scheduled("weight_decay")

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        decay = self.rate(iteration, epoch) * value_of(self.weight_decay, iteration, epoch)
        epsilon = self.epsilon * math.sqrt(1 - self.beta2**t)
        return (*super().factors(iteration, epoch, t), epsilon, decay)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        rate, epsilon, decay = factors
        m, v = self._moments(g, state)
        return rate * m / (p.sqrt(v) + epsilon) + decay * w


@dataclass(frozen=True)
class AMSGrad(Adam):
    """Adam that divides by the greatest second moment so far (Reddi et al., 2018).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
    """

    state_keys = ("M", "V", "V_HAT")

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        m, v = self._moments(g, state)
        state["V_HAT"] = p.maximum(state["V_HAT"], v)
        return factors[0] * m / (p.sqrt(state["V_HAT"]) + self.epsilon)


@dataclass(frozen=True)
class AdaMax(Adam):
    """Adam with a decaying maximum of the gradient's magnitude in place of the second moment.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the maximum, from 0 to below 1.
        epsilon: Not used.
    """

    state_meaning = "maximum"

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return (self._corrected_rate(iteration, epoch, t),)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["M"] = average(state["M"], g, self.beta1)
        state["V"] = p.maximum(self.beta2 * state["V"], p.absolute(g)) + 1e-32
        return factors[0] * state["M"] / state["V"]


@dataclass(frozen=True)
class Nadam(Adam):
    """Adam with Nesterov momentum. As in ND4J, the second moment's bias is not corrected.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared gradients, from 0 to below 1.
        epsilon: Added to the denominator, to avoid dividing by zero.
    """

    def factors(self, iteration: int, epoch: int, t: int) -> tuple[float, ...]:
        return (self._corrected_rate(iteration, epoch, t),)

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        m, v = self._moments(g, state)
        return factors[0] * average(m, g, self.beta1) / (p.sqrt(v) + self.epsilon)


@dataclass(frozen=True, kw_only=True)
class AdaBelief(Adam):
    """Adam that divides by the gradient's deviation from its mean (Zhuang et al., 2020).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        beta1: The decay of the moving average of gradients, from 0 to below 1.
        beta2: The decay of the moving average of squared deviations, from 0 to below 1.
        epsilon: Added to that average at each update, and to the denominator.
    """

    epsilon: float = 1e-14
    state_keys = ("M", "S")

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["M"] = average(state["M"], g, self.beta1)
        deviation = g - state["M"]
        state["S"] = average(state["S"], deviation * deviation, self.beta2) + self.epsilon
        return factors[0] * state["M"] / (p.sqrt(state["S"]) + self.epsilon)


@dataclass(frozen=True)
class AdaGrad(WithRate):
    """Divides by the square root of the sum of all squared gradients (Duchi et al., 2011).

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        epsilon: Added to the denominator, to avoid dividing by zero.
    """

    learning_rate: Scheduled = 0.1
    _: KW_ONLY
    epsilon: float = 1e-6
    state_keys = ("grad",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("epsilon")

    def initial_state(self) -> Mapping[str, float]:
        return {"grad": 1e-6}

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["grad"] = state["grad"] + g * g
        return factors[0] * g / (p.sqrt(state["grad"]) + self.epsilon)


@dataclass(frozen=True)
class RmsProp(WithRate):
    """Divides by the square root of a moving average of squared gradients.

    Args:
        learning_rate: The step size: a number or a `Schedule`.
        rms_decay: The decay of the moving average, from 0 to below 1.
        epsilon: Added to the denominator. It is also the average's initial value.
    """

    learning_rate: Scheduled = 0.1
    _: KW_ONLY
    rms_decay: float = 0.95
    epsilon: float = 1e-8
    state_keys = ("G",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_numbers("rms_decay", below=1)
        self._require_numbers("epsilon")

    def initial_state(self) -> Mapping[str, float]:
        return {"G": self.epsilon}

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["G"] = average(state["G"], g * g, self.rms_decay)
        return factors[0] * g / (p.sqrt(state["G"]) + self.epsilon)


@dataclass(frozen=True, kw_only=True)
class AdaDelta(Updater):
    """Scales by the size of earlier updates, so it needs no learning rate (Zeiler, 2012).

    Args:
        rho: The decay of the moving averages of squared gradients and updates, from 0 to below 1.
        epsilon: Added to both averages under their square roots.
    """

    rho: float = 0.95
    epsilon: float = 1e-6
    state_keys = ("msg", "msdx")

    def __post_init__(self) -> None:
        self._require_numbers("rho", below=1)
        self._require_numbers("epsilon")

    def update(self, g: Value, w: Value, state: State, factors: Sequence[Value]) -> Value:
        state["msg"] = average(state["msg"], g * g, self.rho)
        change = g * p.sqrt(state["msdx"] + self.epsilon) / p.sqrt(state["msg"] + self.epsilon)
        state["msdx"] = average(state["msdx"], change * change, self.rho)
        return change
