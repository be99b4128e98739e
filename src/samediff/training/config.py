"""`TrainingConfig`, and how keyword arguments combine with a graph's stored configuration."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict

from samediff.core.errors import ArgumentError, UnsupportedError, suggestion
from samediff.graph.graph import Graph
from samediff.training.groups import OVERRIDES, WeightGroup, can_be_trained
from samediff.training.records import Record
from samediff.training.regularizers import Regularizer
from samediff.training.updaters import NoOp, Updater


class Settings(TypedDict, total=False):
    """The fields of `TrainingConfig` besides the updater, as keyword arguments."""

    regularization: Regularizer | Sequence[Regularizer] | None
    maximize: bool
    clip_value: float | None
    clip_norm: float | None
    clip_global_norm: float | None
    accumulate: int
    groups: Sequence[WeightGroup] | None


@dataclass(frozen=True)
class TrainingConfig(Record):
    """An updater, and how the gradients are processed around it.

    Gradients are accumulated, then clipped in the order of the arguments below, then regularised.

    Args:
        updater: The optimiser, such as `Adam(1e-3)`.
        regularization: One or more of `L1`, `L2` and `WeightDecay`.
        maximize: Whether to maximise the loss instead of minimising it.
        clip_value: The limit on the magnitude of each gradient element.
        clip_norm: The limit on the Euclidean norm of each weight's gradient.
        clip_global_norm: The limit on the Euclidean norm of all gradients together.
        accumulate: The number of steps whose gradients are averaged for one update.
        groups: Any number of `WeightGroup`s, whose weights have settings of their own.

    Examples:
        >>> from samediff.training import Adam, TrainingConfig
        >>> sd = samediff.SameDiff()
        >>> sd.training_config = TrainingConfig(Adam(3e-4), clip_global_norm=1.0)
        >>> sd.training_config.updater.learning_rate
        0.0003
    """

    updater: Updater
    _: KW_ONLY
    regularization: Regularizer | Sequence[Regularizer] | None = ()
    maximize: bool = False
    clip_value: float | None = None
    clip_norm: float | None = None
    clip_global_norm: float | None = None
    accumulate: int = 1
    groups: Sequence[WeightGroup] | None = ()

    def __post_init__(self) -> None:
        if not isinstance(self.updater, Updater):
            raise self._refusal("updater", "an updater, such as samediff.training.Adam(1e-3)")
        self._require_tuple("regularization", Regularizer, "L1, L2 or WeightDecay objects")
        self._require_tuple("groups", WeightGroup, "WeightGroup objects")
        if not isinstance(self.maximize, bool):
            raise self._refusal("maximize", "True or False")
        self._require_limits("clip_value", "clip_norm", "clip_global_norm")
        self._require_counts("accumulate")

    @property
    def regularizers(self) -> tuple[Regularizer, ...]:
        """`regularization`, as a tuple."""
        given = () if self.regularization is None else self.regularization
        return tuple(given) if isinstance(given, Sequence) else (given,)


# A stored setting that is `{UNSUPPORTED: cause}` stops training until another is given.
UNSUPPORTED = "unsupported"


def stored_config(graph: Graph, given: Mapping[str, Any] | None = None) -> TrainingConfig | None:
    """The graph's configuration, or None if neither it nor the `given` settings have an updater.

    Those settings are not applied: they only stand in for what is missing or unsupported.
    """
    data, given = dict(graph.training_config or {}), given or {}
    for name, setting in list(data.items()):
        if isinstance(setting, Mapping) and UNSUPPORTED in setting:
            if name not in given:
                raise UnsupportedError(f"{setting[UNSUPPORTED]}; pass {name}= or config=")
            del data[name]
    if "updater" not in data:
        if "updater" not in given:
            return None
        data["updater"] = NoOp()
    try:
        config = TrainingConfig.from_json(data)
    except ArgumentError as error:
        error.cause += "; pass config= in place of the graph's stored configuration"
        raise
    # A cut or an edit may have removed some of a group's weights.
    found = [(x, filter(None, map(graph.tensors.get, x.names))) for x in config.groups or ()]
    groups = [x.with_weights(filter(can_be_trained, tensors)) for x, tensors in found]
    return dataclasses.replace(config, groups=[x for x in groups if x.names])


# Keywords that other frameworks use, and what to pass here instead.
_KEYWORD_HINTS = {
    **dict.fromkeys(["optimizer", "learning_rate", "lr"], "; pass updater=, such as Adam(1e-3)"),
    "callbacks": "; fit takes listeners=",
    "validation_split": "; fit takes validation_data=",
}


def resolve_config(
    graph: Graph, config: TrainingConfig | None, updater: Updater | None, given: Mapping[str, Any]
) -> TrainingConfig:
    """`config`, or else the graph's, overridden by `updater` and the `given` settings."""
    known = list(Settings.__annotations__)
    for name in given:
        if name not in known:
            hint = _KEYWORD_HINTS.get(name) or suggestion(name, known)
            hint = hint or f"; the settings are {', '.join(known)}"
            raise ArgumentError(f"there is no training setting {name!r}{hint}")
    if not isinstance(config, TrainingConfig | None):
        raise ArgumentError(f"config must be a TrainingConfig, got {config!r}")
    given = {**given} if updater is None else {**given, "updater": updater}
    base = config or stored_config(graph, given)
    if base is None:
        raise ArgumentError(
            "the graph has no training configuration; pass updater=, such as Adam(1e-3)"
        )
    # A setting that is given holds for all weights, unless groups are given with it.
    dropped: dict[str, Any] = dict.fromkeys(given.keys() & OVERRIDES)
    kept = [dataclasses.replace(x, **dropped) for x in base.groups or ()]
    config = dataclasses.replace(base, **{"groups": kept, **given})
    groups = [x.with_weights(x.members(graph)) for x in config.groups or ()]
    return dataclasses.replace(config, groups=[x for x in groups if x != WeightGroup(x.names)])
