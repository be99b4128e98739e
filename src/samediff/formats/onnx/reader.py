"""Reads an ONNX model into a graph, keeping the names of inputs, weights and results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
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
from samediff.formats.onnx.pytorch import name_by_module, separate_merged
from samediff.formats.onnx.recording import record_sources
from samediff.formats.onnx.refusals import convert_or_refuse
from samediff.formats.onnx.scope import Scope
from samediff.formats.onnx.tensors import declared_type
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of

_IR_WITH_DEFAULTS = 4


def parse(content: bytes, file: Path, *, is_on_disk: bool) -> onnx.ModelProto | None:
    """The model, or None if these bytes are not one."""
    try:
        # Lazy weights need a file that can be read again (not a pipe) and has a UTF-8 name.
        if is_on_disk and file.is_file() and file.name.isprintable():
            model = parse_without_weights(content, file.name)
        else:
            model = onnx.ModelProto.FromString(content)
    except (DecodeError, FormatError, ValueError):
        return None
    if model.ir_version and model.graph.node and not model.opset_import:
        raise FormatError(f"{file} is an ONNX model without an opset: it is cut short, or too old")
    return model if model.HasField("graph") and model.opset_import else None


def import_model(
    model: onnx.ModelProto, graph: Graph, file: Path, follows_mode: bool = False
) -> None:
    separate_merged(model, TensorReader(file).array)
    scope = replace(Scope.of_model(model, graph, file), follows_mode=follows_mode)
    results = read_model(model, scope, {})
    for info, result in zip(model.graph.output, results, strict=True):
        if not isinstance(result, Variable):
            raise UnsupportedError(
                f"the output {info.name!r} of {file} is a sequence or an empty optional, "
                "which only samediff.onnx_backend can return"
            )
    graph.declared_outputs = [result.tensor for result in results]
    graph.metadata = read_metadata(model)
    record_sources(model, scope)
    name_by_module(model, graph)


def read_model(model: onnx.ModelProto, scope: Scope, given: Mapping[str, Any]) -> list[Any]:
    """The model's outputs. Each input that is not `given` becomes a placeholder."""
    graph = scope.graph
    graph.checks_size_names = False
    scope.add_weights(model.graph)
    for info in model.graph.input:
        if info.name in given:
            scope.values[info.name] = given[info.name]
        elif (stored := graph.tensors.get(info.name)) and stored.kind == "constant":
            # Older files list all their weights among the inputs.
            stored.is_default = model.ir_version >= _IR_WITH_DEFAULTS
        else:
            scope.values[info.name] = add_input(graph, scope.file, info.name, info.type)
    convert_or_refuse(model, scope)
    for tensor in set(graph.tensors.values()) - scope.from_file:
        if tensor.kind == "constant" and tensor.type.dtype in FLOATS:
            tensor.is_parameter = False
    return [scope.find(info.name) for info in model.graph.output]


def model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Those that have no initializer."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def add_input(graph: Graph, file: Path, name: str, declared: onnx.TypeProto) -> Variable:
    origin = ImportedNode(file.name, "input", name)
    return variable_of(graph.add_placeholder(name, *declared_type(name, declared), origin))
