"""`WeightGroup`: weights that are trained with settings of their own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from samediff.core.dtypes import FLOATS
from samediff.editing.conversion import select
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable
from samediff.training.constraints import Constraint
from samediff.training.records import Record
from samediff.training.regularizers import Regularizer
from samediff.training.updaters import Updater

# The fields of a group that take the place of the configuration's, unless they are None.
OVERRIDES = "updater", "regularization", "clip_value", "clip_norm"


@dataclass(frozen=True)
class WeightGroup(Record):
    """Settings for some of the weights. Pass groups to training as `groups=`.

    A setting that is None is the configuration's. A weight may be in several groups: it gets the
    constraints of all, and each other setting from the last group that has it.

    Args:
        weights: Variables, names or glob patterns. The graph stores the names that they select.
        updater: The optimiser of these weights.
        regularization: One or more of `L1`, `L2` and `WeightDecay`, or `()` for none.
        constraints: One or more of `NormConstraint` and `NonNegative`, applied after each update.
        clip_value: The limit on the magnitude of each gradient element, or `math.inf` for none.
        normalize: "weight" scales each weight's gradient to a Euclidean norm of 1, and "group"
            all of them together.
        clip_norm: The limit on the norm of each weight's gradient, or `math.inf` for none.
        clip_group_norm: The limit on the norm of the group's gradients together.

    Examples:
        >>> from samediff.training import Sgd, WeightGroup
        >>> sd = samediff.SameDiff()
        >>> body, head = sd.var("body/w", 0.0), sd.var("head/w", 0.0)
        >>> faster = WeightGroup("head/*", updater=Sgd(1.0))
        >>> loss = sd.train_step(loss=body + head, updater=Sgd(0.25), groups=[faster])()
        >>> float(body.value), float(head.value)
        (-0.25, -1.0)
    """

    weights: Variable | str | Sequence[Variable | str]
    _: KW_ONLY
    updater: Updater | None = None
    regularization: Regularizer | Sequence[Regularizer] | None = None
    constraints: Constraint | Sequence[Constraint] = ()
    clip_value: float | None = None
    normalize: Literal["weight", "group"] | None = None
    clip_norm: float | None = None
    clip_group_norm: float | None = None

    def __post_init__(self) -> None:
        self._require_tuple("weights", Variable | str, "Variables, names or patterns")
        self._set("weights", tuple(getattr(x, "name", x) for x in self.names))
        if not isinstance(self.updater, Updater | None):
            raise self._refusal("updater", "an updater, such as samediff.training.Adam(1e-3)")
        if self.regularization is not None:
            self._require_tuple("regularization", Regularizer, "L1, L2 or WeightDecay objects")
        self._require_tuple("constraints", Constraint, "NormConstraint or NonNegative objects")
        if self.normalize not in ("weight", "group", None):
            raise self._refusal("normalize", "'weight', 'group' or None")
        limits = "clip_value", "clip_norm", "clip_group_norm"
        self._require_limits(*(x for x in limits if getattr(self, x) != math.inf))

    @property
    def names(self) -> tuple[str, ...]:
        """`weights`, as a tuple of names or patterns."""
        names: Any = self.weights
        return tuple(names)

    def with_weights(self, tensors: Iterable[Tensor]) -> WeightGroup:
        return dataclasses.replace(self, weights=[x.name for x in tensors])

    def members(self, graph: Graph) -> list[Tensor]:
        """Frozen weights count too, so they have their settings once they are unfrozen."""
        return select(graph, self.names, can_be_trained, "a floating variable or constant")


def can_be_trained(tensor: Tensor) -> bool:
    return tensor.version is not None and tensor.type.dtype in FLOATS
