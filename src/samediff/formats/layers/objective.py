"""What a reader adds so that its model trains: labels, masks, and the training configuration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from samediff.core.dtypes import Array, as_dtype
from samediff.core.errors import FormatError
from samediff.core.origin import current_origin
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.shapes import identity
from samediff.training.config import UNSUPPORTED, TrainingConfig, resolve_config
from samediff.training.recipes import recipes_for
from samediff.training.state import kept_by


def add_labels(
    graph: Graph, name: str, dtype: Any, shape: Sequence[int | str | None] | None
) -> Variable:
    """Add a placeholder that only losses read, under exactly this name.

    `sd.labels` lists it, and `sd.inputs` does not. Its feed may lack or add a last axis of size 1.
    """
    tensor = graph.add_placeholder(name, as_dtype(dtype), shape, current_origin())
    tensor.is_label = True
    return variable_of(tensor).rename(name)


def optional_input(name: str, default: Variable) -> Variable:
    """Add a value that may be fed under exactly this name, and otherwise is `default`.

    A feed has the default's shape, or only its leading axes, and is then repeated along the rest.
    """
    result = identity(default).rename(name)
    result.tensor.is_default = True
    return result


def store_training(
    graph: Graph,
    config: TrainingConfig,
    states: Mapping[str, Mapping[str, Array]] | None = None,
    *,
    updates: int = 0,
    epochs: int = 0,
) -> None:
    """Store a configuration, and where training is to resume.

    `states` has, by a weight's name, an array of its shape for each of its updater's `state_keys`.
    """
    config, states = resolve_config(graph, config, None, {}), states or {}
    graph.training_config = config.to_json()
    if updates or epochs or states:
        updater = type(config.updater).__name__
        graph.training_progress |= {"iteration": updates, "epoch": epochs, "updater": updater}
    for (name, state), recipe in zip(states.items(), recipes_for(config, [*states]), strict=True):
        weight = graph.find(name)
        if any(x.shape != weight.type.shape for x in state.values()):
            raise FormatError(f"the updater state of {name!r} does not fit it")
        graph.updater_state[weight] = {**state, **kept_by(recipe.updater, config)}


def refuse_training(graph: Graph, cause: str, setting: str = "updater") -> None:
    """Make training raise `cause` until it is given a `setting`: "loss", or a stored one's name.

    The model still runs. Call this after `store_training`, whose other settings are kept.
    """
    if setting == "loss":
        graph.losses, graph.missing_loss = [], cause
    else:
        graph.training_config = {**(graph.training_config or {}), setting: {UNSUPPORTED: cause}}
