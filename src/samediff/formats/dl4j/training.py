"""Adds the loss and the training configuration, so that training goes on as it would in Java."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samediff.core.errors import ArgumentError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.archives import Archive
from samediff.formats.dl4j import UPDATER_STATE
from samediff.formats.dl4j.converters.losses import with_gradient_of
from samediff.formats.dl4j.layer import Model
from samediff.formats.dl4j.layouts import time_axis
from samediff.formats.dl4j.network import Network
from samediff.formats.dl4j.settings import clipping_of, constraints_of, regularizers_of, updater_of
from samediff.formats.dl4j.streams import JavaStream
from samediff.formats.dl4j.updater_state import split_state
from samediff.formats.layers.merging import merge
from samediff.formats.layers.objective import refuse_training, store_training
from samediff.formats.reading import converting
from samediff.graph_api.variable import Variable
from samediff.ops import derivatives, shapes
from samediff.ops.checks import checked
from samediff.ops.dropout import in_train_phase
from samediff.training.config import TrainingConfig
from samediff.training.groups import WeightGroup
from samediff.training.updaters import NoOp

# Settings of the whole network, each with the one value that we train with.
_REQUIRED = {"optimizationAlgo": "STOCHASTIC_GRADIENT_DESCENT", "learningRatePolicy": "None"}


def add_training(model: Model, network: Network, archive: Archive, file: Path) -> None:
    """What we cannot train as Java does makes training raise, and leaves inference alone."""
    graph, settings = model.graph, network.settings
    try:
        _add_loss(model, network, file)
    except UnsupportedError as error:
        refuse_training(graph, f"the network cannot be trained: {error.cause}", "loss")
    for statistic, updated in model.statistics:
        if statistic.kind == "constant":
            graph.step_updates[statistic.tensor] = updated.tensor
    parameters = [x for each in model.parameters.values() for x in each]
    state = None
    if UPDATER_STATE in archive.names and (content := archive.read(UPDATER_STATE)):
        state = JavaStream(content, UPDATER_STATE).array()
    counts = {"updates": settings.get("iterationCount", 0), "epochs": settings.get("epochCount", 0)}
    try:
        config = _config(model, network)
        store_training(
            graph, config, None if state is None else split_state(state, parameters), **counts
        )
    except (ArgumentError, UnsupportedError) as error:
        model.obstacles.append(error.cause)
    model.obstacles += [
        f"the {x} {settings[x]}" for x, y in _REQUIRED.items() if settings.get(x, y) != y
    ]
    if "negative" not in str(step := settings.get("stepFunction", "negative")).lower():
        model.obstacles.append(f"the stepFunction {step}")
    if model.obstacles:
        listed = "; ".join(dict.fromkeys(model.obstacles))
        refuse_training(
            graph, f"training as in Deeplearning4j needs what is not supported: {listed}"
        )


def _add_loss(model: Model, network: Network, file: Path) -> None:
    graph, found = model.graph, []
    for name in network.outputs:
        if name not in model.losses:
            raise UnsupportedError(f"its output {name!r} has no loss")
        labels = "labels" if len(network.outputs) == 1 else f"{name}_labels"
        with converting(ImportedNode(file.name, "loss", name), "loss"), graph.scope(name):
            found.append(model.losses[name](model.free_name(labels)))
    name = model.free_name("loss")
    with converting(ImportedNode(file.name, "loss", name), "loss"), graph.scope(name):
        total, first_labels = merge([score for _, score in found], "add"), found[0][0]
        if network.settings.get("miniBatch", True):
            total = total / shapes.size_at(first_labels, 0).astype(total.dtype)
        total = _with_statistics(model, total)
        if network.settings.get("backpropType") == "TruncatedBPTT":
            total = _within_one_segment(total, first_labels, network.settings)
        shapes.identity(total).rename(name).mark_as_loss()


def _within_one_segment(loss: Variable, labels: Variable, settings: Mapping[str, Any]) -> Variable:
    """Java cuts longer sequences into segments, and makes an update for each."""
    length = min(settings.get("tbpttFwdLength", 20), settings.get("tbpttBackLength", 20))
    if labels.ndim != 3:
        return loss
    message = f"TruncatedBPTT is not supported: cut sequences into pieces of {length} steps at most"
    is_short = shapes.size_at(labels, time_axis(labels)) <= length
    return in_train_phase(checked(loss, is_short, message), loss)


def _with_statistics(model: Model, loss: Variable) -> Variable:
    """Java treats the change of a statistic as its gradient, which it may clip with the others.

    Where it does, the statistic is a trained weight here too, and the loss has that gradient.
    """
    clipped = {
        x.variable.name
        for each in model.parameters.values()
        for x in each
        if x.fields.get("gradientNormalization", "None") != "None"
    }
    for statistic, updated in model.statistics:
        if statistic.name in clipped:
            statistic.tensor.kind, statistic.tensor.is_parameter = "variable", True
            change = derivatives.stop_gradient(statistic - updated)
            loss = loss + with_gradient_of((statistic * change).sum(), 0 * change.sum())
    return loss


def _config(model: Model, network: Network) -> TrainingConfig:
    """The first weight's updater is the main one, and groups hold all that differs."""
    shared: list[tuple[dict[str, Any], list[str]]] = []
    clippings = []
    for vertex in network.vertices:
        trained = [
            x for x in model.parameters.get(vertex.name, ()) if x.variable.kind == "variable"
        ]
        for each in trained:
            own = {
                "updater": updater_of(each),
                "regularization": regularizers_of(each, vertex.settings),
                "constraints": constraints_of(each),
            }
            if (names := next((x for other, x in shared if other == own), None)) is None:
                shared.append((own, names := []))
            names.append(each.variable.name)
        if trained and (clipping := clipping_of(trained[0].fields)):
            clippings.append(WeightGroup([x.variable.name for x in trained], **clipping))
    main = shared[0][0]["updater"] if shared else NoOp()
    groups = [
        WeightGroup(names, **{key: x for key, x in own.items() if x and x != main})
        for own, names in shared
    ]
    return TrainingConfig(main, groups=groups + clippings)
