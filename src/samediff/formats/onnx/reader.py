"""Reads an ONNX model into a graph, keeping the names of inputs, weights and results."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.core.graph import Graph
from samediff.core.origin import ImportedNode, importing
from samediff.formats.onnx.converters import CONVERTERS
from samediff.formats.onnx.node import OnnxNode
from samediff.formats.onnx.tensors import array_of, declared_type
from samediff.ops import shapes
from samediff.ops.variable import Variable, variable_of
from samediff.runtime.arrays import frozen

_DEFAULT_DOMAINS = ("", "ai.onnx")
# Operators that were replaced before this opset had other rules, as for broadcasting.
_OLDEST_OPSET = 7


def parse(content: bytes) -> onnx.ModelProto | None:
    """The model, or None if these bytes are not one."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return None
    return model if model.HasField("graph") and model.opset_import else None


def import_model(model: onnx.ModelProto, graph: Graph, file: Path) -> None:
    _check_operators(model.graph, file)
    if model.graph.sparse_initializer:
        raise UnsupportedError(f"{file} has sparse weights, which are not supported")
    reader = _Reader(graph, file, _opset(model, file), model.graph)
    for tensor in model.graph.initializer:
        origin = ImportedNode(file.name, "initializer", tensor.name)
        graph.add_stored(tensor.name, "constant", array_of(tensor, file.parent), origin)
    # Old files list their weights among the inputs too.
    for info in model.graph.input:
        if info.name not in graph.tensors:
            origin = ImportedNode(file.name, "input", info.name)
            graph.add_placeholder(info.name, *declared_type(info), origin)
    for node in model.graph.node:
        reader.convert(node)
    graph.declared_outputs = [reader.find(info.name).tensor for info in model.graph.output]


def _opset(model: onnx.ModelProto, file: Path) -> int:
    version = max(
        (x.version for x in model.opset_import if x.domain in _DEFAULT_DOMAINS), default=0
    )
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= version <= newest:
        raise UnsupportedError(f"{file} has opset {version}; the newest that is known is {newest}")
    return version


def _check_version(op_type: str, opset: int) -> None:
    if not onnx.defs.has(op_type, opset):
        raise FormatError(f"opset {opset} has no such operator")
    if opset < _OLDEST_OPSET and onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(f"its version in opset {opset} is not supported")


def _check_operators(proto: onnx.GraphProto, file: Path) -> None:
    missing: defaultdict[str, list[str]] = defaultdict(list)
    for node in proto.node:
        op_type = (
            node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        )
        if op_type not in CONVERTERS:
            missing[op_type].append(_node_name(node))
    if missing:
        listed = (
            f"{op} ({len(names)}, such as {names[0]!r})" for op, names in sorted(missing.items())
        )
        raise UnsupportedError(
            f"{file} has ONNX operators that are not supported: {', '.join(listed)}"
        )


def _node_name(node: onnx.NodeProto) -> str:
    return node.name or (node.output[0] if node.output else "")


class _Reader:
    def __init__(self, graph: Graph, file: Path, opset: int, proto: onnx.GraphProto) -> None:
        self._graph, self._file, self._opset = graph, file, opset
        # What a converter makes on the way is named in a scope that no name of the file is in.
        self._scope = "onnx"
        names = [name for node in proto.node for name in node.output]
        while any(name.startswith(self._scope + "/") for name in names):
            self._scope += "_"

    def find(self, name: str) -> Variable:
        if name not in self._graph.tensors:
            raise FormatError(f"{name!r} is used in {self._file.name} before anything defines it")
        return variable_of(self._graph.tensors[name])

    def convert(self, proto: onnx.NodeProto) -> None:
        origin = ImportedNode(self._file.name, proto.op_type, _node_name(proto))
        try:
            _check_version(proto.op_type, self._opset)
            with importing(origin):
                inputs = [self.find(name) if name else None for name in proto.input]
                node = OnnxNode(proto, inputs, self._opset, self._file.parent)
                with self._graph.scope(self._scope):
                    made = CONVERTERS[proto.op_type](node)
                node.check_all_read()
                results = made if isinstance(made, tuple) else (made,)
                if any(proto.output[len(results) :]):
                    raise FormatError(f"{len(proto.output)} outputs are too many")
                for name, result in zip(proto.output, results, strict=False):
                    if name:
                        self._name(result, name, origin)
        except SameDiffError as error:
            error.blame(error.op or proto.op_type, origin)
            raise

    def _name(self, result: Any, name: str, origin: ImportedNode) -> None:
        if isinstance(result, np.ndarray):
            array = frozen(result) if result.flags.writeable else result
            self._graph.add_stored(name, "constant", array, origin)
        elif result.tensor.origin is origin:
            result.rename(name)
        else:
            shapes.identity(result, name=name)
