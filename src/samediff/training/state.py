"""The updater state that a graph keeps for each weight, and the counters that go with it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import Array, working_type
from samediff.graph.graph import Tensor
from samediff.runtime.arrays import dense
from samediff.training.config import TrainingConfig
from samediff.training.records import TYPES
from samediff.training.updaters import Updater

# Keys of a weight's state, besides the updater's own.
# The sum of the gradients since the last update.
ACCUMULATED = "accumulated"
# The float32 master copy of a half-float weight, without which small updates would be lost.
MASTER_WEIGHT = "precise"
# The number of updates made before this state began, if any. Bias corrections count from there.
SINCE = "since"
# The name of a group's updater, in bytes, if its state means something other than the main one's.
KEPT_BY = "kept_by"

# For each weight: the keys of its state, and the update at which that state began.
StateLayout: TypeAlias = list[tuple[tuple[str, ...], int]]


def layout_of(states: Iterable[Mapping[str, Array]]) -> StateLayout:
    return [
        (tuple(key for key in x if key not in (SINCE, KEPT_BY)), int(x.get(SINCE, 0)))
        for x in states
    ]


def updates_made(progress: Mapping[str, Any]) -> int:
    """The iterations, less those that only accumulated gradients."""
    return max(int(progress.get("iteration", 0) - progress.get("deferred", 0)), 0)


def state_for(weight: Tensor, config: TrainingConfig, updater: Updater) -> dict[str, Array]:
    """A new dict of a weight's state: the graph's if it suits its updater, or else a fresh one."""
    graph = weight.graph
    assert weight.array is not None
    shape, dtype = weight.array.shape, working_type(weight.array.dtype)
    stored = graph.updater_state.get(weight, {})
    usable = {
        key: dense(x, dtype)
        for key, x in stored.items()
        if key not in (SINCE, KEPT_BY) and x.shape == shape
    }
    fits = set(usable) - {ACCUMULATED, MASTER_WEIGHT} == set(updater.state_keys)
    previous = graph.training_progress.get("updater")
    if KEPT_BY in stored:
        previous = np.asarray(stored[KEPT_BY]).tobytes().decode(errors="replace")
    if fits and not _has_other_meaning(updater, previous):
        state = {key: usable[key] for key in updater.state_keys}
        since = int(stored.get(SINCE, 0))
    else:
        state = {key: np.full(shape, x, dtype) for key, x in updater.initial_state().items()}
        since = updates_made(graph.training_progress)
    if config.accumulate > 1:
        state[ACCUMULATED] = (
            usable[ACCUMULATED] if ACCUMULATED in usable else np.zeros(shape, dtype)
        )
    if dtype != weight.array.dtype:
        state[MASTER_WEIGHT] = (
            usable[MASTER_WEIGHT] if MASTER_WEIGHT in usable else dense(weight.array, dtype)
        )
    if since and updater.state_keys:
        state[SINCE] = np.array(since, np.int64)
    return state | kept_by(updater, config)


def kept_by(updater: Updater, config: TrainingConfig) -> dict[str, Array]:
    if updater.state_meaning == config.updater.state_meaning:
        return {}
    return {KEPT_BY: np.array(bytearray(type(updater).__name__.encode()), np.uint8)}


def _has_other_meaning(updater: Updater, previous: str | None) -> bool:
    """Whether the `previous` updater stored different quantities under the same keys."""
    other = TYPES.get(previous or "")
    return (
        other is not None
        and issubclass(other, Updater)
        and other.state_meaning != updater.state_meaning
    )
