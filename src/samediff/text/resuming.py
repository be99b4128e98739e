"""Takes up a run of `finetune` from its checkpoint, in a model that was loaded anew."""

from __future__ import annotations

from os import PathLike

import numpy as np

from samediff import formats
from samediff.core.errors import ArgumentError, ModelNotFoundError
from samediff.editing.lora.modules import factors_by_module, set_factors
from samediff.editing.lora.structure import find_adapters
from samediff.editing.quantisation.stored import value_of
from samediff.formats.reading import as_path
from samediff.graph.graph import Graph, Tensor
from samediff.text.loss import TARGETS
from samediff.training import Checkpoints


def restore_run(graph: Graph, path: str | PathLike[str]) -> None:
    """Copy the adapters and the training state of a checkpoint, or of a folder's latest one."""
    given, saved = as_path(path), Graph()
    if (file := Checkpoints.latest(given) if given.is_dir() else given) is None:
        raise ModelNotFoundError(f"there is no checkpoint in {given}")
    formats.read_into(saved, file)
    if TARGETS not in saved.tensors or not find_adapters(saved):
        raise ArgumentError(f"{file} is not a checkpoint of finetune")
    if not _has_same_weights(saved, graph):
        raise ArgumentError(f"{file} is a checkpoint of another model")
    factors = factors_by_module(saved)
    if find_adapters(graph) and factors_by_module(graph).keys() - factors.keys():
        raise ArgumentError(f"the model has adapters that {file} lacks; load the model again")
    set_factors(graph, factors)
    own = _factors(graph)
    copies = {x: own[key] for key, x in _factors(saved).items()}
    with graph.lock:
        graph.updater_state = {copies[x]: y for x, y in saved.updater_state.items() if x in copies}
        graph.kept_weights = {
            label: {copies[x]: y for x, y in kept.items() if x in copies}
            for label, kept in saved.kept_weights.items()
        }
        graph.training_config = saved.training_config
        graph.training_progress = saved.training_progress


def _factors(graph: Graph) -> dict[tuple[str, int], Tensor]:
    """By the weight's name, since a factor's own name may have gained a number."""
    return {
        (adapter.base.weight.name, side): factor.weight
        for adapter in find_adapters(graph)
        for side, factor in enumerate((adapter.down, adapter.up))
    }


def _has_same_weights(saved: Graph, graph: Graph) -> bool:
    for name, x in saved.tensors.items():
        if x.is_parameter and x.kind == "constant":
            own = graph.tensors.get(name)
            if own is None or not np.array_equal(value_of(own), value_of(x)):
                return False
    return True
