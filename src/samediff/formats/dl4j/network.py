"""Reads configuration.json into one form, for a `MultiLayerNetwork` and a `ComputationGraph`."""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from samediff.core import limits
from samediff.core.errors import FormatError
from samediff.formats.dl4j import CONFIGURATION
from samediff.formats.dl4j.objects import JavaObject, java_object, set_fields
from samediff.formats.layouts import check_layout

_COUNTS = {"iterationCount?": int, "epochCount?": int, "tbpttFwdLength?": int}
_SEQUENCE = {"confs": [{"layer": dict}], "inputPreProcessors?": {str: dict}, **_COUNTS}
_GRAPH = {
    "networkInputs": [str],
    "networkOutputs": [str],
    "vertices": {str: dict},
    "vertexInputs": {str: [str]},
    "topologicalOrderStr?": [str],
    "defaultConfiguration?": dict,
    **_COUNTS,
}


@dataclass
class Vertex:
    name: str
    # What the names of its weights start with: in a sequence, the layer's index.
    key: str
    operation: JavaObject
    inputs: Sequence[str]
    preprocessor: JavaObject | None = None
    # A layer's `NeuralNetConfiguration`, which has further settings of training.
    settings: Mapping[str, Any] = field(default_factory=dict)
    is_frozen: bool = False


@dataclass
class Network:
    inputs: Sequence[str]
    outputs: Sequence[str]
    # In the order of their weights.
    vertices: Sequence[Vertex]
    # The settings of training that hold for the whole network.
    settings: Mapping[str, Any]


def read_network(content: bytes) -> Network:
    try:
        # Java writes in the platform's encoding, which only names can show.
        data = json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{CONFIGURATION} is not JSON: {error}") from None
    is_graph = isinstance(data, dict) and "vertices" in data
    check_layout(data, _GRAPH if is_graph else _SEQUENCE, CONFIGURATION)
    limits.current_usage().expect_nodes(len(data["vertices" if is_graph else "confs"]))
    return _graph(data) if is_graph else _sequence(data)


def _sequence(data: Mapping[str, Any]) -> Network:
    if not data["confs"]:
        raise FormatError("the network has no layers")
    layers = [java_object(each["layer"]) for each in data["confs"]]
    given = [x.fields.get("layerName") for x in layers]
    names = [x if isinstance(x, str) and x else f"layer{i}" for i, x in enumerate(given)]
    # Java lets layers share a name.
    if max(Counter([*names, "input"]).values()) > 1:
        names = [f"layer{i}" for i in range(len(layers))]
    preprocessors = {
        key: java_object(x) for key, x in (data.get("inputPreProcessors") or {}).items()
    }
    vertices = [
        Vertex(name, str(i), layer, [source], preprocessors.get(str(i)), set_fields(settings))
        for i, (name, layer, source, settings) in enumerate(
            zip(names, layers, ["input", *names], data["confs"], strict=False)
        )
    ]
    return Network(["input"], names[-1:], vertices, {**vertices[0].settings, **set_fields(data)})


def _graph(data: Mapping[str, Any]) -> Network:
    inputs, outputs = data["networkInputs"], data["networkOutputs"]
    sources = {name: data["vertexInputs"].get(name, []) for name in data["vertices"]}
    known = {*inputs, *sources}
    if len(known) < len(inputs) + len(sources):
        raise FormatError("two of the network's inputs or vertices have the same name")
    for name, read in [*sources.items(), ("the network", outputs)]:
        if not read:
            raise FormatError(f"{name} has no {'outputs' if read is outputs else 'inputs'}")
        if missing := [x for x in read if x not in known]:
            raise FormatError(f"there is no vertex {missing[0]!r}, which {name} reads")
    order = data.get("topologicalOrderStr") or _sorted(inputs, sources)
    position = {name: i for i, name in enumerate(order)}
    is_sorted = position.keys() == known and len(order) == len(known)
    if not is_sorted or any(position[x] >= position[y] for y in sources for x in sources[y]):
        raise FormatError("the network's vertices form a cycle, or their stored order is wrong")
    vertices = [_vertex(x, data["vertices"][x], sources[x]) for x in order if x in sources]
    settings = set_fields(data.get("defaultConfiguration") or {}) | set_fields(data)
    return Network(inputs, outputs, vertices, settings)


def _vertex(name: str, data: Any, inputs: Sequence[str]) -> Vertex:
    vertex = Vertex(name, name, java_object(data), inputs)
    if vertex.operation.class_name == "FrozenVertex":
        vertex.operation = java_object(vertex.operation.fields.get("underlying"))
        vertex.is_frozen = True
    class_name, fields = vertex.operation
    if class_name == "LayerVertex":
        check_layout(fields, {"layerConf": {"layer": dict}}, name)
        vertex.settings = set_fields(fields["layerConf"])
        vertex.operation = java_object(vertex.settings["layer"])
        if "preProcessor" in fields:
            vertex.preprocessor = java_object(fields["preProcessor"])
    elif class_name == "PreprocessorVertex":
        vertex.operation = java_object(fields.get("preProcessor"))
    return vertex


def _sorted(inputs: Sequence[str], sources: Mapping[str, Sequence[str]]) -> list[str]:
    """Kahn's algorithm, with the ties broken as in Java, since the order of weights follows it."""
    names = [*inputs, *sources]
    numbers = {name: i for i, name in enumerate(names)}
    waiting = {numbers[name]: set(map(numbers.__getitem__, read)) for name, read in sources.items()}
    readers: list[list[int]] = [[] for _ in names]
    for reader, read in waiting.items():
        for source in read:
            readers[source].append(reader)
    order, ready = [], deque(range(len(inputs)))
    while ready:
        order.append(done := ready.popleft())
        for reader in _as_in_hash_set(readers[done]):
            waiting[reader].remove(done)
            if not waiting[reader]:
                ready.append(reader)
    return [names[i] for i in order]


def _as_in_hash_set(numbers: Sequence[int]) -> list[int]:
    """A `HashSet<Integer>` lists its buckets in turn, and doubles them when 3/4 full."""
    buckets = 16
    while len(numbers) > buckets * 3 // 4:
        buckets *= 2
    return sorted(numbers, key=lambda x: (x ^ x >> 16) % buckets)
