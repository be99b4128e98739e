"""Writes a graph as an ONNX file."""

from __future__ import annotations

from pathlib import Path

import onnx

from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.export.calls import MICROSOFT, writing_portably
from samediff.formats.onnx.export.files import write_model
from samediff.formats.onnx.export.model import check_opset, to_model
from samediff.formats.onnx.export.round_trip import write_back
from samediff.formats.onnx.export.training import tensors_read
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
            _refuse_dropped_weights(graph)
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


def _refuse_dropped_weights(graph: Graph) -> None:
    """Refuses to drop trained weights, such as a new head that no declared output reads."""
    outputs, read = graph.outputs(), tensors_read(graph)
    trained = (x for x in graph.tensors.values() if x.is_trained or x in graph.updater_state)
    if dropped := [x for x in trained if x not in read]:
        others = f" and {len(dropped) - 1} more" if len(dropped) > 1 else ""
        raise UnsupportedError(
            f"the weight {dropped[0].name!r}{others} would be left out, since the outputs "
            f"{[x.name for x in outputs]} do not need it; pass outputs= to say what the "
            "file should compute, or save as .samediff"
        )
