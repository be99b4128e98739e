"""What a configuration and its groups come to for each trained weight, which has a number."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from samediff.training.config import TrainingConfig
from samediff.training.constraints import Constraint
from samediff.training.groups import OVERRIDES, WeightGroup
from samediff.training.regularizers import Regularizer
from samediff.training.updaters import Updater


class Recipe(NamedTuple):
    """All that decides one weight's update, but for the norms of gradients."""

    updater: Updater
    regularizers: tuple[Regularizer, ...]
    constraints: tuple[Constraint, ...]
    clip_value: float | None

    @property
    def is_elementwise(self) -> bool:
        """Whether each element's update is its own, so that it can be made in place or by rows."""
        return self.updater.is_elementwise and not self.constraints


class NormLimit(NamedTuple):
    """The gradients of these weights are scaled to a norm of at most `limit`, or exactly that."""

    numbers: tuple[int, ...]
    limit: float
    is_exact: bool = False


def recipes_for(config: TrainingConfig, names: Sequence[str]) -> list[Recipe]:
    recipes = []
    for groups in _groups_of(config, names):
        own = {field: _setting(config, groups, field) for field in OVERRIDES}
        listed: list[Any] = [x.constraints for x in groups]
        constraints = sum(listed, ())
        recipes.append(
            Recipe(own["updater"], own["regularization"], constraints, own["clip_value"])
        )
    return recipes


def norm_limits(config: TrainingConfig, names: Sequence[str]) -> list[list[NormLimit]]:
    """The stages in which gradients are scaled. A weight is in at most one limit of each."""
    normalized, clipped_together = defaultdict(list), defaultdict(list)
    clipped = []
    for number, groups in enumerate(_groups_of(config, names)):
        if group := _last_with(groups, "normalize"):
            normalized[id(group), number if group.normalize == "weight" else None].append(number)
        if limit := _setting(config, groups, "clip_norm"):
            clipped.append(NormLimit((number,), limit))
        group = _last_with(groups, "clip_group_norm")
        if group and group.clip_group_norm and group.clip_group_norm < math.inf:
            clipped_together[id(group), group.clip_group_norm].append(number)
    everything, limit = tuple(range(len(names))), config.clip_global_norm
    stages = (
        [NormLimit(tuple(numbers), 1.0, is_exact=True) for numbers in normalized.values()],
        clipped,
        [NormLimit(tuple(numbers), limit) for (_, limit), numbers in clipped_together.items()],
        [NormLimit(everything, limit)] if limit else [],
    )
    return [stage for stage in stages if stage]


def _groups_of(config: TrainingConfig, names: Sequence[str]) -> list[list[WeightGroup]]:
    found = defaultdict(list)
    for group in config.groups or ():
        for name in group.names:
            found[name].append(group)
    return [found[name] for name in names]


def _last_with(groups: Sequence[WeightGroup], field: str) -> WeightGroup | None:
    return next((x for x in reversed(groups) if getattr(x, field) is not None), None)


def _setting(config: TrainingConfig, groups: Sequence[WeightGroup], field: str) -> Any:
    value = getattr(_last_with(groups, field) or config, field)
    return None if value == math.inf else value
