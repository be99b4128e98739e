"""Model files, to and from graphs."""

from __future__ import annotations

import mmap
import os
from io import BufferedReader
from os import PathLike
from pathlib import Path

from samediff.core.errors import ArgumentError, FormatError, ModelNotFoundError
from samediff.core.graph import Graph
from samediff.formats import native
from samediff.formats.atomic import write_atomically
from samediff.formats.dataflow import refuse_stand_ins
from samediff.formats.tensorflow import is_saved_model

__all__ = ["read_bytes_into", "read_into", "to_bytes", "write"]


def read_into(
    graph: Graph, path: str | PathLike[str], *, verify: bool = True, signature: str | None = None
) -> None:
    """Add the model in a file or a folder to an empty graph."""
    file = _as_path(path)
    if os.path.isdir(file):
        _read_saved_model(graph, file, verify, signature)
        return
    try:
        with file.open("rb") as stream:
            is_native = native.recognises(stream.peek())
            if is_native:
                content = _mapped(stream)
            else:
                # Joining what was peeked at to the rest would hold the file twice.
                content = file.read_bytes() if stream.seekable() else stream.read()
    except FileNotFoundError:
        raise ModelNotFoundError(f"there is no file {file}") from None
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if not content:
        raise FormatError(f"{file} is empty")
    if not is_native and is_saved_model(file, content[:32]):
        _read_saved_model(graph, file.parent, verify, signature)
        return
    if signature is not None:
        raise ArgumentError(f"{file} is not a SavedModel, so it has no signatures")
    if not is_native and _read_flat_graph(graph, bytes(content), file):
        return
    if not is_native:
        # Imported here, since protobuf and onnx take a while to load.
        from samediff.formats.onnx import reader

        model = reader.parse(bytes(content), file)
        if model is not None:
            del content
            reader.import_model(model, graph, file)
            return
        from samediff.formats.tensorflow import reader as tensorflow

        definition = tensorflow.parse(bytes(content), file)
        if definition is not None:
            del content
            tensorflow.import_graph(definition, graph, file)
            return
        if file.suffix.lower() != native.EXTENSION:
            raise FormatError(
                f"{file} is not an ONNX model, a TensorFlow graph, a SameDiff .fb file "
                "or a .samediff file, or it is damaged or cut short"
            )
    native.read_into(graph, content, str(file), verify=verify)


def _read_flat_graph(graph: Graph, content: bytes, file: Path) -> bool:
    """False if the content is not a `.fb` file."""
    from samediff.formats.flatgraph import recognition

    flat = recognition.parse(content, file)
    if flat is not None:
        from samediff.formats.flatgraph import reader

        reader.import_graph(flat, graph, file)
    return flat is not None


def _read_saved_model(graph: Graph, folder: Path, verify: bool, signature: str | None) -> None:
    from samediff.formats.tensorflow import saved_model

    saved_model.import_folder(folder, graph, signature, verify=verify)


def read_bytes_into(
    graph: Graph, data: bytes | bytearray | memoryview, *, verify: bool = True
) -> None:
    """Add the model in the content of a `.samediff` file to an empty graph."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(f"expected the bytes of a .samediff file, got {type(data).__name__}")
    # The weights are views, so what the caller could change is copied.
    native.read_into(graph, bytes(data), "the data", verify=verify)


def write(graph: Graph, path: str | PathLike[str], *, opset: int | None = None) -> None:
    """Save a graph in the format that the extension names."""
    file = _as_path(path)
    extension = file.suffix.lower()
    refuse_stand_ins(graph)
    if extension == ".onnx":
        from samediff.formats.onnx import export

        export.write(graph, file, opset)
        return
    if opset is not None:
        raise ArgumentError(f"cannot save {file}: opset= is for .onnx files")
    if extension == ".fb":
        from samediff.formats.flatgraph import writer

        writer.write(graph, file)
        return
    if extension != native.EXTENSION:
        found = f"no format has the extension {extension}" if extension else "it has no extension"
        raise ArgumentError(f"cannot save {file}: {found}; use {native.EXTENSION}, .onnx or .fb")
    write_atomically(file, native.pieces(graph))


def to_bytes(graph: Graph) -> bytes:
    refuse_stand_ins(graph)
    return b"".join(native.pieces(graph))


def _as_path(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise ArgumentError(f"expected the path of a file, got {type(path).__name__}")
    return Path(path)


def _mapped(stream: BufferedReader) -> mmap.mmap | bytes:
    # Windows cannot replace a file that is mapped, so a model could not be saved over its source.
    if os.name == "nt":
        return stream.read()
    try:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        # A pipe, or a file system that maps nothing.
        return stream.read()
