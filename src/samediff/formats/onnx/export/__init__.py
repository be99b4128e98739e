"""Writes a graph as an ONNX file."""

from __future__ import annotations

from pathlib import Path

from samediff.core.errors import UnsupportedError
from samediff.core.graph import Graph
from samediff.editing.trained import trained_beside_outputs
from samediff.formats.onnx.export.files import write_model
from samediff.formats.onnx.export.model import to_model

__all__ = ["write"]


def write(graph: Graph, path: Path, opset: int | None, *, for_inference: bool = False) -> None:
    """Only a file `for_inference` may leave out trained weights, or what ops do in training."""
    try:
        if not for_inference:
            _refuse_dropped_weights(graph)
        model, weights = to_model(graph, opset, for_inference)
    except UnsupportedError as error:
        error.cause = f"cannot save {path}: {error.cause}"
        raise
    write_model(model, weights, path)


def _refuse_dropped_weights(graph: Graph) -> None:
    if dropped := trained_beside_outputs(graph):
        others = f" and {len(dropped) - 1} more" if len(dropped) > 1 else ""
        raise UnsupportedError(
            f"the weight {dropped[0].name!r}{others} would be left out, since the outputs "
            f"{[x.name for x in graph.outputs()]} do not need it; pass outputs= to say what the "
            "file should compute, or save as .samediff"
        )
