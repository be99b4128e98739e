"""Training configurations and updater state, to and from ND4J's JSON and arrays."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, FormatError, UnsupportedError
from samediff.formats.flatgraph.arrays import read_array, write_array
from samediff.formats.flatgraph.schema import FlatGraph, UpdaterState
from samediff.formats.layouts import check_layout
from samediff.graph.graph import Graph
from samediff.training.config import TrainingConfig, stored_config
from samediff.training.records import TYPES, Record
from samediff.training.schedules import FixedSchedule, MapSchedule, RampSchedule, Schedule
from samediff.training.state import MASTER_WEIGHT, SINCE, state_for, updates_made
from samediff.training.updaters import AdaBelief, Updater

_UPDATERS = "Sgd NoOp Nesterovs Adam AMSGrad AdaMax Nadam AdaBelief AdaGrad RmsProp AdaDelta"
_SCHEDULES = "Fixed Exponential Inverse Poly Sigmoid Step Map Ramp Cycle"
# Java's class for each of ours.
_CLASSES = {
    **{name: f"learning.config.{name}" for name in _UPDATERS.split()},
    **{f"{name}Schedule": f"schedule.{name}Schedule" for name in _SCHEDULES.split()},
    "L1": "learning.regularization.L1Regularization",
    "L2": "learning.regularization.L2Regularization",
    "WeightDecay": "learning.regularization.WeightDecay",
}
_PACKAGE = "org.nd4j.linalg."
_OUR_NAMES = {_PACKAGE + theirs: ours for ours, theirs in _CLASSES.items()}
_COEFFICIENTS = {"L1": "l1", "L2": "l2", "WeightDecay": "coeff"}
_IRREGULAR = {"apply_learning_rate": "applyLR", "per": "scheduleType"}
# An updater has a number under one key, or a schedule under the other.
_SCHEDULE_KEYS = {"learningRate": "learningRateSchedule", "momentum": "momentumISchedule"}
# Lists of placeholders, by which Java's `fit` finds their arrays in a DataSet.
_MAPPINGS = [f"dataSet{x}Mapping" for x in ("Feature", "Label", "FeatureMask", "LabelMask")]
_KEPT_AS = "data_set_mappings"
_CONFIGURATION = {
    "updater?": {"@class": str},
    "regularization?": [{"@class": str}],
    "lossVariables?": [str],
    "iterationCount?": int,
    "epochCount?": int,
}


def _java_key(kind: str, field: str) -> str:
    first, *rest = field.split("_")
    regular = first + "".join(map(str.title, rest))
    return _COEFFICIENTS[kind] if field == "coefficient" else _IRREGULAR.get(field, regular)


class UnknownClassError(Exception):
    """A Java class that ND4J does not have. The argument is its name."""


def _read_config(data: Mapping[str, Any]) -> dict[str, Any]:
    try:
        updater: Updater = read_record(data["updater"])
        regularizers = [read_record(each) for each in data.get("regularization") or ()]
    except UnknownClassError as error:
        # The model still runs. Training raises an error that names the class until it is given a
        # whole new configuration: a new updater alone would lose the rest of this one.
        return {"updater": {"type": str(error)}}
    maximize = not data.get("minimize", True)
    return TrainingConfig(updater, regularization=regularizers, maximize=maximize).to_json()


def read_record(data: Mapping[str, Any]) -> Any:
    """An updater, a schedule or a regulariser, from ND4J's JSON for it."""
    name = _OUR_NAMES.get(str(data["@class"]))
    if name is None:
        raise UnknownClassError(data["@class"])
    found = {}
    for field in dataclasses.fields(TYPES[name]):
        key = _java_key(name, field.name)
        value = data.get(_SCHEDULE_KEYS.get(key, key)) or data.get(key)
        if isinstance(value, Mapping) and "@class" in value:
            value = read_record(value)
            value = value.value if isinstance(value, FixedSchedule) else value
        if value is not None:
            found[field.name] = str(value).lower() if field.name == "per" else value
    return TYPES[name](**found)


def _write_record(record: Record) -> dict[str, Any]:
    if isinstance(record, RampSchedule):
        record = _as_map(record)
    name = type(record).__name__
    if name not in _CLASSES:
        raise UnsupportedError(f"upstream has no {name}")
    data: dict[str, Any] = {"@class": _PACKAGE + _CLASSES[name]}
    for field in dataclasses.fields(record):
        key, value = _java_key(name, field.name), getattr(record, field.name)
        if field.name == "coefficient" and not isinstance(value, Schedule):
            value = FixedSchedule(value)
        if isinstance(value, Schedule):
            key, value = _SCHEDULE_KEYS.get(key, key), _write_record(value)
        if field.name != "per":
            data[key] = dict(value) if isinstance(value, Mapping) else value
        elif name != "FixedSchedule":
            data[key] = value.upper()
    return data


def _as_map(ramp: RampSchedule) -> MapSchedule:
    """ND4J saves a RampSchedule, but then cannot load the file."""
    base = ramp.base_schedule
    is_map = isinstance(base, MapSchedule) and base.per == ramp.per
    if isinstance(base, Schedule) and not (is_map or isinstance(base, FixedSchedule)):
        raise UnsupportedError(f"upstream cannot load a RampSchedule of a {type(base).__name__}")
    changes = {*range(ramp.num_iter), *getattr(base, "values", ())}
    return MapSchedule({i: ramp.at(i) for i in sorted(changes)}, per=ramp.per)


def _with_other_sign(state: Mapping[str, Array], data: Mapping[str, Any]) -> dict[str, Array]:
    """To maximise, ND4J negates the update, and we the gradient. So the momentum's sign differs."""
    if data.get("minimize", True):
        return dict(state)
    is_nesterov = (data.get("updater") or {}).get("@class") == _PACKAGE + _CLASSES["Nesterovs"]
    momentum = "V" if is_nesterov else "M"
    return {key: np.asarray(0 - x) if key == momentum else x for key, x in state.items()}


def read_training(flat: FlatGraph, graph: Graph) -> list[str]:
    """Store the file's configuration and state. Gives the losses that the configuration names."""
    if not flat.training_config:
        return []
    try:
        data = json.loads(flat.training_config)
    except ValueError as error:
        raise FormatError(f"its training configuration is not JSON: {error}") from None
    check_layout(data, _CONFIGURATION, "its training configuration")
    states = flat.updater_state
    if data.get("updater") is not None:
        graph.training_config = _read_config(data)
        if name := _OUR_NAMES.get(data["updater"]["@class"]):
            graph.training_progress["updater"] = name
        else:
            # The state of an unknown updater cannot be interpreted.
            states = []
    graph.training_progress |= {
        "iteration": data.get("iterationCount") or 0,
        "epoch": data.get("epochCount") or 0,
        _KEPT_AS: {key: data[key] for key in _MAPPINGS if data.get(key)},
    }
    for state in states:
        weight = graph.tensors.get(state.name)
        if weight is None or weight.array is None:
            raise FormatError(f"it has updater state for {state.name!r}, which is not a weight")
        read = list(map(read_array, state.values))
        if [x.size for x in read] != [weight.array.size] * len(state.keys):
            raise FormatError(f"the updater state of {state.name!r} does not fit it")
        arrays = (each.reshape(weight.array.shape) for each in read)
        stored = dict(zip(state.keys, arrays, strict=True))
        graph.updater_state[weight] = _with_other_sign(stored, data)
    return list(data.get("lossVariables") or ())


def write_training(graph: Graph, flat: FlatGraph) -> None:
    """Add the graph's configuration and state, or raise if the file cannot keep them."""
    try:
        config, progress = stored_config(graph), graph.training_progress
    except ArgumentError as error:
        raise UnsupportedError(error.cause.partition(";")[0]) from None
    if config is None:
        return
    plain = TrainingConfig(
        config.updater, regularization=config.regularization, maximize=config.maximize
    )
    if extra := [key for key, x in config.to_json().items() if x != plain.to_json()[key]]:
        raise UnsupportedError(f"upstream has no {' or '.join(extra)}")
    mappings = progress.get(_KEPT_AS, {})
    data: dict[str, Any] = {
        "updater": _write_record(config.updater),
        "regularization": list(map(_write_record, config.regularizers)),
        "minimize": not config.maximize,
        **{key: _if_present(graph, mappings.get(key)) for key in _MAPPINGS},
        "lossVariables": None,
        "iterationCount": updates_made(progress),
        "epochCount": progress.get("epoch", 0),
        **{f"{x}Evaluation{y}": {} for x in ("train", "validation") for y in ("s", "Labels")},
    }
    flat.training_config = json.dumps(data, indent=2)
    # ND4J fails to make AdaBelief's first state, but goes on from a given one.
    if not graph.updater_state and not isinstance(config.updater, AdaBelief):
        return
    # Java expects state for every weight, if for any.
    weights = [x for x in graph.tensors.values() if x.kind == "variable"]
    states, keys = (
        {x: state_for(x, config, config.updater) for x in weights},
        list(config.updater.state_keys),
    )
    for x in filter(graph.updater_state.__contains__, weights):
        if SINCE in states[x]:
            raise UnsupportedError(f"the updater's state for {x.name!r} began after the first step")
        if MASTER_WEIGHT in states[x]:
            raise UnsupportedError(f"{x.name!r} is {x.type.dtype}, but is trained in float32")
    for x, state in states.items():
        theirs = _with_other_sign(state, data)
        arrays = [write_array(theirs[key].astype(x.type.dtype)) for key in keys]
        flat.updater_state.append(UpdaterState(x.name, keys, arrays))


def _if_present(graph: Graph, names: list[str] | None) -> list[str] | None:
    return names if names and all(name in graph.tensors for name in names) else None
