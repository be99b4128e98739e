"""Model files, to and from graphs."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from samediff.core.errors import FormatError, ModelNotFoundError
from samediff.core.graph import Graph

__all__ = ["read_into"]


def read_into(graph: Graph, path: str | PathLike[str]) -> None:
    """Add a file's model to an empty graph."""
    file = Path(path)
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        raise ModelNotFoundError(f"there is no file {file}") from None
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if not content:
        raise FormatError(f"{file} is empty")
    # Imported here, since protobuf and onnx take a while to load.
    from samediff.formats.onnx import reader

    model = reader.parse(content)
    del content
    if model is None:
        raise FormatError(f"{file} is not an ONNX model, or it is damaged or cut short")
    reader.import_model(model, graph, file)
