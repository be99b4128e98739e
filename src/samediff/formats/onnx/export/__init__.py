"""Writes a graph as an ONNX file."""

from __future__ import annotations

from pathlib import Path

from samediff.core.errors import UnsupportedError
from samediff.core.graph import Graph
from samediff.formats.onnx.export.files import write_model
from samediff.formats.onnx.export.model import to_model

__all__ = ["write"]


def write(graph: Graph, path: Path, opset: int | None) -> None:
    try:
        model, arrays = to_model(graph, opset)
    except UnsupportedError as error:
        error.cause = f"cannot save {path}: {error.cause}"
        raise
    write_model(model, arrays, path)
