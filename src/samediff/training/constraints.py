"""Constraints project a weight back into an allowed set after each update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

from samediff import primitives as p
from samediff.core.errors import ArgumentError
from samediff.graph_api.settings import read_axes
from samediff.primitives import Value
from samediff.training.records import Record


@dataclass(frozen=True)
class Constraint(Record):
    """The base class of all constraints. Pass them to a `WeightGroup` as `constraints=`."""

    def project(self, w: Value) -> Value:
        raise ArgumentError(f"{type(self).__name__} constrains nothing; use one of its subclasses")


@dataclass(frozen=True)
class NonNegative(Constraint):
    """Sets negative elements to 0."""

    def project(self, w: Value) -> Value:
        return p.maximum(w, 0)


@dataclass(frozen=True)
class NormConstraint(Constraint):
    """Scales each slice of a weight so that its Euclidean norm lies between two bounds.

    `NormConstraint(0, 3)` is Keras's `MaxNorm(3)`, and `NormConstraint(1, 1)` its `UnitNorm()`.

    Args:
        min_norm: The least norm.
        max_norm: The greatest norm.
        axis: The axis or axes that a norm is taken over, or None for all. For the kernel of a dense
            layer, 0 gives the norm of each unit's incoming weights.
        rate: The fraction of the way to the bounds that the norm moves after each update.
        epsilon: Added to the norm before dividing by it.

    Examples:
        >>> from samediff.training import NormConstraint, Sgd, WeightGroup
        >>> sd = samediff.SameDiff()
        >>> w = sd.var("w", [2.0, 3.0])
        >>> unit = WeightGroup(w, constraints=NormConstraint(1, 1))
        >>> loss = sd.train_step(loss=-w.sum(), updater=Sgd(1.0), groups=[unit])()
        >>> w.value.round(3).tolist()
        [0.6, 0.8]
    """

    min_norm: float
    max_norm: float
    _: KW_ONLY
    axis: int | Sequence[int] | None = 0
    rate: float = 1.0
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        self._require_numbers("min_norm", "rate", "epsilon")
        self._require_numbers("max_norm", least=self.min_norm)
        if self.axis is not None:
            axes = self.axis if isinstance(self.axis, Sequence) else [self.axis]
            if not all(isinstance(each, Integral) for each in axes):
                raise self._refusal("axis", "an integer, several, or None")
            self._set("axis", tuple(map(int, axes)))

    def project(self, w: Value) -> Value:
        norm = p.sqrt(p.reduce("sum", w * w, read_axes(self.axis, w.ndim)))
        bounded = p.minimum(p.maximum(norm, self.min_norm), self.max_norm)
        return w * ((self.rate * bounded + (1 - self.rate) * norm) / (norm + self.epsilon))
