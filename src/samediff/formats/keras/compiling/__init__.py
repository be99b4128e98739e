"""Turns what a model was compiled with into the graph's losses and training configuration.

A model runs whatever it was compiled with. What cannot be read makes training refuse instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from samediff.core.errors import AllocationError, LimitError, SameDiffError
from samediff.core.origin import ImportedNode
from samediff.formats.dataflow import mark_non_parameters
from samediff.formats.keras.compiling.layers import add_regularization, constraint_groups
from samediff.formats.keras.compiling.optimizers import Optimizer, read_config
from samediff.formats.keras.compiling.outputs import add_output_losses
from samediff.formats.keras.compiling.state import read_state
from samediff.formats.keras.importer import Importer
from samediff.formats.keras.specs import LayerSpec
from samediff.formats.layers.objective import refuse_training, store_training
from samediff.formats.node import UserConverters
from samediff.formats.reading import converting


def add_training(importer: Importer, model: LayerSpec, converters: UserConverters) -> None:
    graph, compiled = importer.graph, importer.file.compiled or {}
    refusals: dict[str, str] = {}
    losses, penalties, groups = list(importer.losses), [], []
    with _attempt(importer, refusals, "loss"):
        losses[:0] = add_output_losses(importer, model, converters)
    with _attempt(importer, refusals, "loss"):
        penalties = add_regularization(importer)
    # Penalties alone are nothing to train by.
    graph.losses = [x.tensor for x in (*losses, *penalties)] if losses else []
    if importer.untrainable:
        refusals["loss"] = f"training would differ from Keras's, since {importer.untrainable[0]}"
    mark_non_parameters(graph)

    if entry := compiled.get("optimizer_config") or compiled.get("optimizer"):
        with _attempt(importer, refusals, "updater"):
            optimizer = Optimizer(graph, entry, importer.file)
            store_training(graph, config := read_config(optimizer))
            states, steps = read_state(importer, model, optimizer, config, converters)
            store_training(graph, config, states, updates=steps)
            if config.accumulate > 1:
                updates, pending = divmod(steps, config.accumulate)
                graph.training_progress |= {"deferred": steps - updates, "accumulated": pending}
    with _attempt(importer, refusals, "groups"):
        if groups := [group.to_json() for group in constraint_groups(importer)]:
            graph.training_config = {**(graph.training_config or {}), "groups": groups}
    for setting, cause in refusals.items():
        refuse_training(graph, cause, setting)


@contextmanager
def _attempt(importer: Importer, refusals: dict[str, str], setting: str) -> Iterator[None]:
    """If the block fails, the values that it added are dropped, and its error is kept."""
    graph, before = importer.graph, dict(importer.graph.tensors)
    try:
        with converting(ImportedNode(importer.file.path.name, "compile", setting), "compile"):
            yield
    except (LimitError, AllocationError):
        raise
    except SameDiffError as error:
        graph.tensors = before
        refusals.setdefault(setting, error.cause)
