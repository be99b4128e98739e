"""Writes a graph as an ONNX file."""

from __future__ import annotations

from pathlib import Path

import onnx

from samediff.core.errors import UnsupportedError
from samediff.formats.export.weights import refuse_dropped_weights
from samediff.formats.onnx.export.calls import MICROSOFT, writing_portably
from samediff.formats.onnx.export.files import write_model
from samediff.formats.onnx.export.model import check_opset, to_model
from samediff.formats.onnx.export.round_trip import write_back
from samediff.formats.onnx.functions import nested_nodes, opsets_of
from samediff.graph.graph import Graph

__all__ = ["write"]


def write(graph: Graph, path: Path, opset: int | None, *, for_inference: bool = False) -> None:
    """Writes the graph to `path`. An `opset` of None takes its file's, or else the default.

    Unless `for_inference`, a graph is refused if the file would lose trained weights or training
    behaviour.
    """
    check_opset(opset)
    try:
        if not for_inference:
            refuse_dropped_weights(graph)
        with writing_portably(opset is not None):
            kept = write_back(graph, opset, for_inference)
            model, weights = kept or to_model(graph, opset, for_inference)
        _import_microsoft_domain(model)
    except UnsupportedError as error:
        error.cause = f"cannot save {path}: {error.cause}"
        raise
    write_model(model, weights, path)


def _import_microsoft_domain(model: onnx.ModelProto) -> None:
    is_used = any(node.domain == MICROSOFT for node in nested_nodes(model.graph.node))
    if is_used and MICROSOFT not in opsets_of(model):
        model.opset_import.add(domain=MICROSOFT, version=1)
