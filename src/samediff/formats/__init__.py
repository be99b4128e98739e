"""Model files, to and from graphs."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from io import BufferedReader
from os import PathLike
from pathlib import Path

from samediff.core import limits
from samediff.core.errors import ArgumentError, FormatError, ModelNotFoundError, UnsupportedError
from samediff.core.graph import Graph
from samediff.formats import impostors, native
from samediff.formats.atomic import write_atomically
from samediff.formats.dataflow import refuse_stand_ins
from samediff.formats.reading import reading
from samediff.formats.tensorflow import is_saved_model

__all__ = ["read_bytes_into", "read_into", "to_bytes", "write"]


def read_into(
    graph: Graph, path: str | PathLike[str], *, verify: bool = True, signature: str | None = None
) -> None:
    """Add the model in a file or a folder to an empty graph."""
    file = _as_path(path)
    with reading(file):
        if os.path.isdir(file):
            _read_saved_model(graph, file, verify, signature)
        else:
            _read_file(graph, file, verify, signature)


def _read_file(graph: Graph, file: Path, verify: bool, signature: str | None) -> None:
    content = _content(file)
    is_native = native.recognises(content[: impostors.START])
    if not is_native and is_saved_model(file, content[:32]):
        _read_saved_model(graph, file.parent, verify, signature)
        return
    if signature is not None:
        raise ArgumentError(f"{file} is not a SavedModel, so it has no signatures")
    if not is_native:
        if parsed := _parsed(bytes(content), file):
            del content
            parsed(graph)
            return
        # The start of a .samediff file may be damaged or cut off, which its reader can tell.
        if file.suffix.lower() != native.EXTENSION or len(content) > 8:
            raise FormatError(f"{file} is {impostors.unrecognised(file, bytes(content))}")
    native.read_into(graph, content, str(file), verify=verify)


def _content(file: Path) -> mmap.mmap | bytes:
    content: mmap.mmap | bytes
    try:
        with file.open("rb") as stream:
            if native.recognises(start := stream.peek()):
                content = _mapped(stream)
            elif found := impostors.failed_download(start):
                raise FormatError(f"{file} is {found}")
            elif found := impostors.other_format(file, start):
                raise UnsupportedError(f"{file} is {found}")
            else:
                # Joining what was peeked at to the rest would hold the file twice.
                content = file.read_bytes() if stream.seekable() else stream.read()
    except FileNotFoundError:
        link = f": it links to {os.readlink(file)}, which is missing" if file.is_symlink() else ""
        raise ModelNotFoundError(f"there is no file {file}{link}") from None
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if not content:
        raise FormatError(f"{file} is empty")
    limits.tally().file_sizes[file.resolve()] = len(content)
    return content


def _parsed(content: bytes, file: Path) -> Callable[[Graph], None] | None:
    """What imports the model. Each reader is imported when it is tried, since they load slowly."""
    from samediff.formats.flatgraph.codec import decode

    if (flat := decode(content)) is not None:
        from samediff.formats.flatgraph.reader import import_graph

        return lambda graph: import_graph(flat, graph, file)
    from samediff.formats.onnx import reader as onnx

    if (model := onnx.parse(content, file)) is not None:
        return lambda graph: onnx.import_model(model, graph, file)
    from samediff.formats.tensorflow import reader as tensorflow

    if (definition := tensorflow.parse(content, file)) is not None:
        return lambda graph: tensorflow.import_graph(definition, graph, file)
    return None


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
    content = bytes(data)
    if found := impostors.failed_download(content) if content else "empty":
        raise FormatError(f"the data is {found}")
    with reading("the data"):
        limits.tally().file_sizes[None] = len(content)
        native.read_into(graph, content, "the data", verify=verify)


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
    if "\0" in str(file := Path(os.fsdecode(path))):
        raise ArgumentError(f"a path cannot hold a NUL, got {path!r}")
    return file


def _mapped(stream: BufferedReader) -> mmap.mmap | bytes:
    # Windows cannot replace a file that is mapped, so a model could not be saved over its source.
    if os.name == "nt":
        return stream.read()
    try:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        # A pipe, or a file system that maps nothing.
        return stream.read()
