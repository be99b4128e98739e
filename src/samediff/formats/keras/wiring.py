"""Reads how a model's layers are connected, and puts their calls in order."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.keras.specs import INPUT, Call, Ref, Wiring, leaves, map_leaves
from samediff.formats.layouts import check_layout

_CONSTANT = "_CONSTANT_VALUE"
_MODEL_CLASSES = "Functional", "Model", "Sequential"
# Their first argument keeps its structure. Any other layer gets a list of one as that one tensor.
_OP_CLASSES = "TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty", "ClassMethod"


def functional_wiring(config: Mapping[str, Any], major_version: int) -> Wiring:
    entry = {"name": str, "class_name": str, "inbound_nodes": list}
    ends = {"input_layers": list | dict | tuple, "output_layers": list | dict | tuple}
    check_layout(config, {"layers": [entry], **ends}, "the model")
    entries = config["layers"]
    calls = [
        Call(each["name"], number, *_arguments(node, each["class_name"]))
        for each in entries
        for number, node in enumerate(each["inbound_nodes"])
    ]
    inputs, outputs = (_with_refs(config[key]) for key in ends)

    # A nested model's own graph may count as its first call, though the file does not list that.
    if major_version >= 3:
        outputs = _shifted(outputs, {x["name"] for x in entries if x["class_name"] == "Functional"})
    else:
        firsts = {x.layer for x in _refs([outputs, [x[2:] for x in calls]]) if x.call == 0}
        models = {x["name"] for x in entries if x["class_name"] in _MODEL_CLASSES} - firsts
        outputs = _shifted(outputs, models)
        calls = [Call(*x[:2], *_shifted(x[2:], models)) for x in calls]

    if not all(isinstance(x, Ref) for x in leaves([inputs, outputs])):
        raise FormatError("an input or output of the model is not a layer's result")
    losses = [Ref(x["name"], 0, 0) for x in entries if x["class_name"] == "AddLoss"]
    sources = {x["name"] for x in entries if x["class_name"] == INPUT}
    if not all(x.layer in sources for x in leaves(inputs)):
        raise FormatError("an input of the model is not an InputLayer")
    return Wiring(inputs, outputs, _in_order(calls, leaves(inputs), _refs([outputs, losses])))


def chain(source: Any, layers: Sequence[str]) -> tuple[list[Call], Any]:
    """The calls of a sequential model's layers on `source`, and their result."""
    calls: list[Call] = []
    counts: dict[str, int] = {}
    for name in layers:
        counts[name] = counts.get(name, -1) + 1
        calls.append(Call(name, counts[name], [source], {}))
        source = Ref(name, counts[name], 0)
    return calls, source


def _refs(nest: Any) -> list[Ref]:
    return [x for x in leaves(nest) if isinstance(x, Ref)]


def _shifted(nest: Any, layers: set[str]) -> Any:
    def shift(x: Any) -> Any:
        is_shifted = isinstance(x, Ref) and x.layer in layers
        return Ref(x.layer, x.call - 1, x.position) if is_shifted else x

    return map_leaves(shift, nest)


def _is_entry(item: Any, lengths: Sequence[int]) -> bool:
    """Whether this is [layer, call, position], which in Keras 2 may have keywords at its end."""
    if not isinstance(item, list | tuple) or len(item) not in lengths:
        return False
    name, call, position = item[:3]
    is_position = type(position) is int or name == _CONSTANT
    return isinstance(name, str) and type(call) is int and is_position


def _with_refs(nest: Any, keywords: dict[str, Any] | None = None) -> Any:
    """`nest` with a `Ref` for each tensor. Keras 2's keywords are gathered in `keywords`."""
    if _is_entry(nest, (3,) if keywords is None else (3, 4)):
        if keywords is not None and len(nest) == 4:
            keywords.update({key: _with_refs(each) for key, each in (nest[3] or {}).items()})
        return _with_refs(nest[2]) if nest[0] == _CONSTANT else Ref(*nest[:3])
    if isinstance(nest, dict):
        if nest.get("class_name") == "__keras_tensor__":
            return _with_refs(nest["config"]["keras_history"])
        return {key: _with_refs(each, keywords) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        return type(nest)(_with_refs(each, keywords) for each in nest)
    return nest


def _arguments(node: Any, class_name: str) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        check_layout(node, {"args": list | tuple, "kwargs": dict}, "a call of a layer")
        return [_with_refs(each) for each in node["args"]], _with_refs(node["kwargs"])
    keywords: dict[str, Any] = {}
    first = _with_refs(node, keywords)
    if isinstance(first, list) and len(first) == 1 and class_name not in _OP_CLASSES:
        (first,) = first
    return [first], keywords


def _in_order(calls: Sequence[Call], inputs: Sequence[Ref], wanted: Sequence[Ref]) -> list[Call]:
    by_key = {(x.layer, x.number): x for x in calls}
    given = {(x.layer, x.call) for x in inputs}
    reads: dict[tuple[str, int], list[tuple[str, int]]] = {}
    pending = [(x.layer, x.call) for x in wanted]
    while pending:
        if (key := pending.pop()) in reads or key in given:
            continue
        if key not in by_key:
            raise FormatError(f"the model has no call {key[1]} of a layer {key[0]!r}")
        reads[key] = [(x.layer, x.call) for x in _refs(by_key[key][2:])]
        pending += reads[key]
    sorter = graphlib.TopologicalSorter({key: reads[key] for key in by_key if key in reads})
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError as error:
        raise FormatError(f"the layer {error.args[1][0][0]!r} depends on itself") from None
    return [by_key[key] for key in order if key not in given]
