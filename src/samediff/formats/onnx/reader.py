"""Reads an ONNX model into a graph, keeping the names of inputs, weights and results."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from samediff.core.dtypes import FLOATS
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.onnx.external import TensorReader
from samediff.formats.onnx.lazy_initializers import parse_without_weights
from samediff.formats.onnx.metadata import read_metadata
from samediff.formats.onnx.pytorch import separate_merged
from samediff.formats.onnx.scope import Scope
from samediff.formats.onnx.tensors import declared_type
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of


def parse(content: bytes, file: Path) -> onnx.ModelProto | None:
    """The model, or None if these bytes are not one."""
    try:
        # Lazy weights need a file that can be read again (not a pipe) and has a UTF-8 name.
        if file.is_file() and file.name.isprintable():
            model = parse_without_weights(content, file.name)
        else:
            model = onnx.ModelProto.FromString(content)
    except (DecodeError, FormatError, ValueError):
        return None
    if model.ir_version and model.graph.node and not model.opset_import:
        raise FormatError(f"{file} is an ONNX model without an opset: it is cut short, or too old")
    return model if model.HasField("graph") and model.opset_import else None


def import_model(model: onnx.ModelProto, graph: Graph, file: Path) -> None:
    separate_merged(model, TensorReader(file).array)
    results = read_model(model, graph, file, {})
    for info, result in zip(model.graph.output, results, strict=True):
        if not isinstance(result, Variable):
            raise UnsupportedError(
                f"the output {info.name!r} of {file} is a sequence or an empty optional, "
                "which only samediff.onnx_backend can return"
            )
    graph.declared_outputs = [result.tensor for result in results]
    graph.metadata = read_metadata(model)


def read_model(
    model: onnx.ModelProto, graph: Graph, file: Path, given: Mapping[str, Any]
) -> list[Any]:
    """The model's outputs. Each input that is not `given` becomes a placeholder."""
    scope = Scope.of_model(model, graph, file)
    scope.add_weights(model.graph)
    for info in model_inputs(model):
        if info.name in given:
            scope.values[info.name] = given[info.name]
        else:
            scope.values[info.name] = add_input(graph, file, info.name, info.type)
    scope.convert_all(model.graph.node)
    for tensor in set(graph.tensors.values()) - scope.from_file:
        if tensor.kind == "constant" and tensor.type.dtype in FLOATS:
            tensor.is_parameter = False
    return [scope.find(info.name) for info in model.graph.output]


def model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    # Old files list their weights among the inputs too.
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def add_input(graph: Graph, file: Path, name: str, declared: onnx.TypeProto) -> Variable:
    origin = ImportedNode(file.name, "input", name)
    return variable_of(graph.add_placeholder(name, *declared_type(name, declared), origin))
