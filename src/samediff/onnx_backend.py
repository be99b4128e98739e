"""This package as a back end of ONNX, following `onnx.backend.base`, and its converters."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from samediff.core import limits
from samediff.core.dtypes import BOOL, INTEGERS, Array, as_dtype
from samediff.core.errors import FeedError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.onnx import reader
from samediff.formats.onnx.converters.table import register_converter
from samediff.formats.onnx.node import OnnxNode
from samediff.formats.onnx.operators import Operators
from samediff.formats.onnx.tensors import code_of, declared_type
from samediff.formats.reading import reading
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.structures import leaves, rebuilt
from samediff.graph_api.variable import variable_of
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.function import Function

__all__ = [
    "Backend",
    "BackendRep",
    "OnnxNode",
    "is_compatible",
    "prepare",
    "register_converter",
    "run_model",
    "run_node",
    "supports_device",
]

# What errors call a model that has no file. External data is looked for beside it.
_FILE = Path("model")
_MOST_FIXED_ELEMENTS = 64
_MOST_IMPORTS = 32


def _without_optional(declared: onnx.TypeProto) -> onnx.TypeProto:
    return declared.optional_type.elem_type if declared.HasField("optional_type") else declared


class BackendRep(base.BackendRep):
    """A model that is ready to run. A sequence is a list of arrays, and an empty optional None.

    It is imported when it is first run, and again for each new layout of sequences and optionals.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        with reading(_FILE):
            Operators(model, _FILE).check_model(model)
        self._model, self._inputs = model, reader.model_inputs(model)
        self._results = base.namedtupledict("Outputs", [x.name for x in model.graph.output])
        self._imported = functools.lru_cache(_MOST_IMPORTS)(self._import)
        self._fixes_settings = False

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a list of inputs or a mapping from their names."""
        feeds = self._feeds(inputs)
        try:
            return self._run(feeds, self._fixes_settings)
        except UnsupportedError:
            if self._fixes_settings or not any(map(_is_setting, feeds)):
                raise
        # A trip count, a position or a condition may have to be known while importing.
        results = self._run(feeds, True)
        self._fixes_settings = True
        return results

    def _feeds(self, inputs: Any) -> list[Any]:
        names = [info.name for info in self._inputs]
        if isinstance(inputs, Mapping):
            if set(inputs) != set(names):
                raise FeedError(f"the model's inputs are {names}, but got {list(inputs)}")
            inputs = [inputs[name] for name in names]
        listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) != len(names):
            raise FeedError(f"the model's inputs are {names}, but got {len(listed)} values")
        return [
            _feed(x, info.name, info.type) for x, info in zip(listed, self._inputs, strict=True)
        ]

    def _run(self, feeds: list[Any], fixes_settings: bool) -> tuple[Any, ...]:
        layouts = tuple(_layout(feed, fixes_settings) for feed in feeds)
        function, structure = self._imported(layouts)
        fed = [x for x, (kind, *_) in zip(feeds, layouts, strict=True) if kind != "fixed"]
        return self._results(*rebuilt(structure, function(*leaves(fed))))

    def _import(self, layouts: tuple[tuple[Any, ...], ...]) -> tuple[Function, list[Any]]:
        graph = Graph()
        given: dict[str, Any] = {}
        for info, (kind, *details) in zip(self._inputs, layouts, strict=True):
            declared, name = _without_optional(info.type), info.name
            origin = ImportedNode(_FILE.name, "input", name)
            if kind == "empty":
                given[name] = None
            elif kind == "tensor":
                given[name] = reader.add_input(graph, _FILE, name, declared)
            elif kind == "fixed":
                array = frozen(np.frombuffer(details[1], declared_type(name, declared)[0]))
                stored = graph.add_stored(name, "constant", array.reshape(details[0]), origin)
                given[name] = variable_of(stored)
            else:
                # Elements may differ in a size that the file gives one name.
                dtype, _ = declared_type(name, declared.sequence_type.elem_type)
                given[name] = [
                    variable_of(graph.add_placeholder(f"{name}[{i}]", dtype, [None] * rank, origin))
                    for i, rank in enumerate(details)
                ]
        inputs: list[Tensor] = [x for x in graph.tensors.values() if x.kind == "placeholder"]
        with reading(_FILE):
            limits.tally().file_sizes[None] = self._model.ByteSize()
            results = reader.read_model(self._model, graph, _FILE, given)
        return Function(graph, inputs, [x.tensor for x in leaves(results)], None), results


def _feed(value: Any, name: str, declared: onnx.TypeProto) -> Any:
    if value is None and declared.HasField("optional_type"):
        return None
    declared = _without_optional(declared)
    if not declared.HasField("sequence_type"):
        return convert(value, declared_type(name, declared)[0], f"input {name!r}")
    dtype, _ = declared_type(name, declared.sequence_type.elem_type)
    if not isinstance(value, list | tuple):
        raise FeedError(f"input {name!r} is a sequence, and needs a list of arrays")
    return [convert(item, dtype, f"input {name!r}") for item in value]


def _is_setting(feed: Array | list[Array] | None) -> bool:
    return (
        isinstance(feed, np.ndarray)
        and feed.dtype in INTEGERS | {BOOL}
        and feed.size <= _MOST_FIXED_ELEMENTS
    )


def _layout(feed: Any, fixes_settings: bool) -> tuple[Any, ...]:
    """All that an import knows of a feed."""
    if feed is None:
        return ("empty",)
    if isinstance(feed, list):
        return "sequence", *(item.ndim for item in feed)
    if fixes_settings and _is_setting(feed):
        return "fixed", feed.shape, feed.tobytes()
    return ("tensor",)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device and all the model's operators are supported."""
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not supported")
        return BackendRep(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on an array for each input that it names, in `opset_version=`."""
        names = [name for name in node.input if name]
        if len(names) != len(inputs):
            raise FeedError(f"the node's inputs are {names}, but got {len(inputs)} values")
        feeds = {k: as_array(x, f"input {k!r}") for k, x in zip(names, inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, code_of(as_dtype(x.dtype)), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        versions = {
            "": kwargs.get("opset_version", onnx.defs.onnx_opset_version()),
            onnx.defs.ONNX_ML_DOMAIN: onnx.defs.onnx_ml_opset_version(),
        }
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(*each) for each in versions.items()],
        )
        return cls.prepare(model, device).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
