"""Runs ONNX models through the standard `onnx.backend` interface, and adds custom operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from samediff.core import limits
from samediff.core.dtypes import BOOL, INTEGERS, Array, as_dtype
from samediff.core.errors import ArgumentError, FeedError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats import graph_cache
from samediff.formats.onnx import reader
from samediff.formats.onnx.converters import CONVERTERS
from samediff.formats.onnx.functions import operator_name
from samediff.formats.onnx.node import CUSTOM_OPERATORS, OnnxNode
from samediff.formats.onnx.operators import Operators
from samediff.formats.onnx.scope import Scope
from samediff.formats.onnx.tensors import code_of, declared_type
from samediff.formats.reading import reading
from samediff.formats.sequences import PackedSequence, unpack
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.structures import leaves, unflatten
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

# The name that errors give an in-memory model. External data is looked for beside this path.
_FILE = Path("model")
_MAX_SPECIALISED_SIZE = 64
_MAX_CACHED_IMPORTS = 32
# A user's converter, which need not be annotated.
Converter = Callable[[OnnxNode], Any]


def register_converter(
    op_type: str, *, domain: str = "", replace: bool = False
) -> Callable[[Converter], Converter]:
    """Teach the ONNX importer an operator, for all models that this process loads afterwards.

    Args:
        op_type: The operator's name.
        domain: The operator's domain. The default is that of the standard operators.
        replace: Whether an existing converter may be replaced.

    Returns:
        A decorator for the converter. A converter takes an `OnnxNode` and returns the node's
        output, or a tuple of outputs. An output is a Variable, an array, a list of Variables for
        a sequence, or None for an empty optional.

    Raises:
        ArgumentError: `op_type` is not a name, or it has a converter and `replace` is false.

    Examples:
        >>> import onnx
        >>> from samediff import onnx_backend
        >>> @onnx_backend.register_converter("Times", domain="com.example", replace=True)
        ... def times(node):
        ...     return node.input(0) * node.take("factor", 1.0)
        >>> node = onnx.helper.make_node("Times", ["x"], ["y"], domain="com.example", factor=3.0)
        >>> float(onnx_backend.run_node(node, [np.float32(2)])["y"])
        6.0
    """
    if not isinstance(op_type, str) or not op_type:
        raise ArgumentError(f"register_converter takes an operator's name, got {op_type!r}")
    name = operator_name(domain, op_type)
    if name in CONVERTERS and not replace:
        raise ArgumentError(f"{name} has a converter already; pass replace=True to replace it")
    graph_cache.disable()
    CUSTOM_OPERATORS.add(name)
    return CONVERTERS.register(name)


def _without_optional(declared: onnx.TypeProto) -> onnx.TypeProto:
    return declared.optional_type.elem_type if declared.HasField("optional_type") else declared


class BackendRep(base.BackendRep):
    """A model that is ready to run, as `prepare` returns it.

    A sequence is a list of arrays, and an empty optional is None. The model is imported when it is
    first run, and again for each new layout of sequences and optionals.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        with reading(_FILE):
            Operators(model, _FILE).check_model(model)
        self._model, self._inputs = model, reader.model_inputs(model)
        self._results = base.namedtupledict("Outputs", [x.name for x in model.graph.output])
        self._imported = functools.lru_cache(_MAX_CACHED_IMPORTS)(self._import)
        self._specialises = False

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model.

        Args:
            inputs: A list with a value for each input, a mapping from the inputs' names, or the
                array for the only input.
            **kwargs: Ignored.

        Returns:
            The outputs, as a tuple that can also be indexed by output name.

        Raises:
            FeedError: The inputs are not those of the model.
        """
        feeds = self._feeds(inputs)
        try:
            return self._run(feeds, self._specialises)
        except UnsupportedError:
            if self._specialises or not any(map(_can_specialise, feeds)):
                raise
        # A trip count, position or condition may be needed at import time, so specialise on them.
        results = self._run(feeds, True)
        self._specialises = True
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
        pairs = zip(listed, self._inputs, strict=True)
        return [_feed(x, info.name, info.type) for x, info in pairs]

    def _run(self, feeds: list[Any], specialises: bool) -> tuple[Any, ...]:
        layouts = tuple(_layout(feed, specialises) for feed in feeds)
        function, structure = self._imported(layouts)
        fed = [x for x, (kind, *_) in zip(feeds, layouts, strict=True) if kind != "fixed"]
        results = unflatten(structure, function(*leaves(fed)))
        return self._results(*(unpack(*x) if isinstance(x, tuple) else x for x in results))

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
            limits.current_usage().file_sizes[None] = self._model.ByteSize()
            results = reader.read_model(
                self._model, Scope.of_model(self._model, graph, _FILE), given
            )
        results = [(x.elements, x.table) if isinstance(x, PackedSequence) else x for x in results]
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


def _can_specialise(feed: Array | list[Array] | None) -> bool:
    """Whether a feed is a small integer or bool tensor, which may be imported as a constant."""
    if not isinstance(feed, np.ndarray):
        return False
    return feed.dtype in INTEGERS | {BOOL} and feed.size <= _MAX_SPECIALISED_SIZE


def _layout(feed: Any, specialises: bool) -> tuple[Any, ...]:
    """The part of a feed that an import depends on, as a cache key."""
    if feed is None:
        return ("empty",)
    if isinstance(feed, list):
        return "sequence", *(item.ndim for item in feed)
    if specialises and _can_specialise(feed):
        return "fixed", feed.shape, feed.tobytes()
    return ("tensor",)


class Backend(base.Backend):
    """An `onnx.backend.base.Backend`. Its methods are also functions of this module."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tell whether models can run on a device.

        Args:
            device: A device in ONNX's notation, such as "CPU" or "CUDA:1".

        Returns:
            True for the CPU only.
        """
        return device.partition(":")[0] == "CPU"

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepare a model and run it once.

        Args:
            model: The ONNX model.
            inputs: Its inputs, as `BackendRep.run` takes them.
            device: The device to run on, which must be the CPU.
            **kwargs: Ignored.

        Returns:
            The outputs, as a tuple that can also be indexed by output name.
        """
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Tell whether `prepare` would accept a model.

        Args:
            model: The ONNX model.
            device: The device to run on.
            **kwargs: Ignored.

        Returns:
            Whether the device and all the model's operators are supported. An unsupported
            attribute is found only when the model is run.
        """
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Check a model, and make it ready to run many times.

        Args:
            model: The ONNX model.
            device: The device to run on, which must be the CPU.
            **kwargs: Ignored.

        Returns:
            An object whose `run` method computes the model's outputs.

        Raises:
            UnsupportedError: The device, or one of the model's operators, is not supported.

        Examples:
            >>> import onnx
            >>> from samediff import onnx_backend
            >>> model = onnx.parser.parse_model(
            ...     '<ir_version: 10, opset_import: ["": 21]>'
            ...     "g (float[n] x) => (float[n] y) { y = Relu(x) }"
            ... )
            >>> onnx_backend.prepare(model).run([np.float32([-1, 2])])["y"]
            array([0., 2.], dtype=float32)
        """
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
        """Run a single node.

        Args:
            node: The ONNX node.
            inputs: An array for each input that the node names, in order.
            device: The device to run on, which must be the CPU.
            outputs_info: Ignored.
            **kwargs: `opset_version` chooses the standard opset. The default is the newest.

        Returns:
            The outputs, as a tuple that can also be indexed by output name.

        Raises:
            FeedError: The number of inputs is wrong.
        """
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
