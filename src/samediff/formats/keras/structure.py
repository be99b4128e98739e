"""Turns a model's configuration into a tree of `LayerSpec`s."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from samediff.core import limits
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.keras import older
from samediff.formats.keras.converters import CONVERTERS
from samediff.formats.keras.converters.activations import ACTIVATIONS
from samediff.formats.keras.files import KerasFile
from samediff.formats.keras.specs import INPUT, MODEL, NODE_LAYER, Call, LayerSpec, Ref, Wiring
from samediff.formats.keras.wiring import chain, functional_wiring
from samediff.formats.layouts import check_layout

_OWN_MODULE = re.compile(r"(tf_)?keras(\..*)?")
# An archive may have the name under which Keras exports a class.
_CLASS_OF_ALIAS = {"GroupQueryAttention": "GroupedQueryAttention"}
_TF_OPS = "TFOpLambda", "SlicingOpLambda"
_WRAPPERS = "SpectralNormalization", "TimeDistributed"
_RECURRENT = "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", "GRU", "LSTM", "SimpleRNN"
# The settings of a recurrent layer itself. The others are its cell's.
_LOOP_KEYS = {
    *("return_sequences", "return_state", "go_backwards", "stateful", "unroll", "time_major"),
    *("zero_output_for_mask", "num_constants", "batch_input_shape", "activity_regularizer"),
}
_INHERITED_KEYS = "dtype", "trainable"


def snake_case(class_name: str) -> str:
    """Keras's default name for a layer of this class."""
    words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", class_name))
    return words.lower()


def read_structure(file: KerasFile, custom: Collection[str]) -> LayerSpec:
    """The model. The classes and names in `custom` are those for which the user has converters."""
    model = _Reader(file, custom).layer(file.model, "model", 0)
    if model.wiring is None:
        raise UnsupportedError(
            f"{file.path} holds a model of the class {model.kind}, which is defined by code that "
            "the file does not have; write a SavedModel with model.export(folder)"
        )
    return model


class _Reader:
    def __init__(self, file: KerasFile, custom: Collection[str]) -> None:
        self._file, self._major, self._custom = file, file.version.major, custom
        self._shared: dict[int, LayerSpec] = {}

    def layer(self, entry: Any, default_name: str, depth: int) -> LayerSpec:
        limits.check_depth(depth)
        layout = {"class_name": str, "config": dict | list, "shared_object_id?": int}
        check_layout(entry, {**layout, "module?": str, "name?": str}, "a layer")
        if (identity := entry.get("shared_object_id")) in self._shared:
            return self._shared[identity]
        kind, config = (
            _CLASS_OF_ALIAS.get(entry["class_name"], entry["class_name"]),
            entry["config"],
        )
        # Before Keras 2.2.3, a sequential model's configuration is the list of its layers.
        config = {"layers": config} if isinstance(config, list) else dict(config)
        name = str(config.get("name") or entry.get("name") or default_name)
        spec = LayerSpec(
            self._kind(kind, entry, config), entry.get("name") or name, config, class_name=kind
        )
        spec.is_custom = bool(depth) and any(
            x in self._custom for x in (kind, spec.kind, spec.name)
        )
        if not spec.is_custom:
            older.upgrade_config(spec, self._file)
            self._add_children(spec, entry, depth + 1)
        if identity is not None:
            self._shared[identity] = spec
        return spec

    def _kind(self, kind: str, entry: Mapping[str, Any], config: Mapping[str, Any]) -> str:
        module = entry.get("module", "keras")
        if module is None or not _OWN_MODULE.fullmatch(module):
            # Qualified, so that a user's class is never taken for Keras's of the same name.
            return f"{module or '__main__'}.{kind}"
        if kind in _TF_OPS:
            return f"tf.{config.get('function')}"
        if kind == NODE_LAYER:
            check_layout(config, {"node_def": {"op": str}}, f"a {kind}")
            return f"{kind} {config['node_def']['op']}"
        # Some of Keras 3's ops are named like layers, which say whether they are trainable.
        is_op = self._major >= 3 and "trainable" not in config and "inbound_nodes" in entry
        is_layer = kind == INPUT or "layers" in config or kind in CONVERTERS
        return f"ops.{kind}" if is_op and (f"ops.{kind}" in CONVERTERS or not is_layer) else kind

    def _add_children(self, spec: LayerSpec, entry: Mapping[str, Any], depth: int) -> None:
        config = spec.config
        if spec.kind in ("Sequential", "Pipeline"):
            self._add_sequence(spec, entry, depth)
        elif spec.kind in ("Functional", "Model"):
            spec.kind, spec.wiring = MODEL, functional_wiring(config, self._major)
            for each in config["layers"]:
                spec.children[each["name"]] = self.layer(each, "", depth)
        elif spec.kind in _RECURRENT:
            inner = {key: config.pop(key) for key in list(config) if key not in _LOOP_KEYS}
            config |= {key: inner[key] for key in _INHERITED_KEYS if key in inner}
            cell = re.sub(r"\dD$", "", spec.kind) + "Cell"
            spec.children["cell"] = LayerSpec(cell, snake_case(cell), inner)
            self._add_activations(spec.children["cell"], depth)
        elif spec.kind == "RNN":
            spec.children["cell"] = self.layer(config.pop("cell", None), "cell", depth)
        elif spec.kind == "StackedRNNCells":
            for number, each in enumerate(config.pop("cells")):
                spec.children[f"cells/{number}"] = self.layer(each, f"cell_{number}", depth)
        elif spec.kind == "Bidirectional":
            self._add_directions(spec, depth)
        elif spec.kind in _WRAPPERS:
            spec.children["layer"] = self.layer(config.pop("layer", None), "layer", depth)
        else:
            self._add_activations(spec, depth)

    def _add_activations(self, spec: LayerSpec, depth: int) -> None:
        """An activation that is a layer, or a user's function, becomes a sublayer."""
        for key in "activation", "recurrent_activation":
            found = spec.config.get(key)
            if isinstance(found, dict) and found.get("class_name") == "function":
                module, name = str(found.get("module")), str(found.get("config"))
                is_own = _OWN_MODULE.fullmatch(module) or module.startswith("tensorflow.")
                found = spec.config[key] = name.removesuffix("_v2") if is_own else name
            if isinstance(found, dict):
                spec.children[key] = self.layer(spec.config.pop(key), key, depth)
            elif isinstance(found, str) and (found in self._custom or found not in ACTIVATIONS):
                del spec.config[key]
                spec.children[key] = LayerSpec(found, spec.name, {}, found in self._custom)

    def _add_directions(self, spec: LayerSpec, depth: int) -> None:
        forward, backward = spec.config.pop("layer", None), spec.config.pop("backward_layer", None)
        check_layout(forward, {"config": dict}, "a Bidirectional layer")
        if backward is None:
            reverse = {"go_backwards": not forward["config"].get("go_backwards")}
            backward = {**forward, "config": forward["config"] | reverse}
        for direction, entry in ("forward", forward), ("backward", backward):
            child = self.layer({**entry, "shared_object_id": None}, "layer", depth)
            if not child.name.startswith(f"{direction}_"):
                child.name = f"{direction}_{child.name}"
            child.config["zero_output_for_mask"] = child.config.get("return_sequences", False)
            spec.children[f"{direction}_layer"] = child

    def _add_sequence(self, spec: LayerSpec, entry: Mapping[str, Any], depth: int) -> None:
        shape = spec.config.get("build_input_shape") or (entry.get("build_config") or {}).get(
            "input_shape"
        )
        inputs, calls, output = self._sequence(spec, spec.config.get("layers"), shape, depth)
        spec.kind, spec.wiring = MODEL, Wiring(inputs, output, calls)

    def _sequence(
        self, model: LayerSpec, entries: Any, shape: Any, depth: int
    ) -> tuple[list[Ref], list[Call], Ref]:
        """Add a sequence of layers to the model, and return its inputs, calls and output."""
        check_layout(entries, [dict], "a sequential model's layers")
        if not entries:
            raise FormatError("a sequential model has no layers")
        layers = [self.layer(x, f"layer_{number}", depth) for number, x in enumerate(entries)]
        first, calls = layers[0], list[Call]()
        if branches := first.config.pop("layers", None) if first.kind != MODEL else None:
            # Keras 1 lets a sequence start by merging other sequences.
            parts = [self._sequence(model, x["config"], None, depth + 1) for x in branches]
            inputs = [ref for part in parts for ref in part[0]]
            calls = [call for part in parts for call in part[1]]
            source: Any = [part[2] for part in parts]
        else:
            start = layers.pop(0) if first.kind == INPUT else _input_for(first, shape)
            model.children[start.name] = start
            source = Ref(start.name, 0, 0)
            inputs = [source]
        for each in layers:
            # A layer that is listed twice is called twice.
            model.children.setdefault(each.name, each)
        more, output = chain(source, [each.name for each in layers])
        return inputs, calls + more, output


def _input_for(first: LayerSpec, shape: Any) -> LayerSpec:
    """The InputLayer that a sequential model leaves out."""
    inner = first
    while inner.wiring is not None:
        inner = next(iter(inner.children.values()))
    config = inner.config
    shape = config.get("batch_input_shape") or config.get("batch_shape") or shape
    dtype = config.get("input_dtype") or config.get("dtype")
    return LayerSpec(INPUT, f"{first.name}_input", {"batch_shape": shape, "dtype": dtype})
