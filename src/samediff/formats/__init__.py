"""Model files, to and from graphs."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import UINT8
from samediff.core.errors import (
    ArgumentError,
    FormatError,
    ModelNotFoundError,
    SameDiffError,
    UnsupportedError,
)
from samediff.editing import snapshot
from samediff.formats import native, sniffing
from samediff.formats.atomic import write_atomically
from samediff.formats.dataflow import refuse_stand_ins
from samediff.formats.reading import reading
from samediff.formats.tensorflow import is_saved_model
from samediff.graph.graph import Graph

__all__ = ["read_bytes_into", "read_into", "read_progress", "to_bytes", "write"]


def read_into(
    graph: Graph,
    path: str | PathLike[str],
    *,
    verify: bool = True,
    signature: str | None = None,
    mapped: bool = False,
) -> None:
    """Add the model in a file or a folder to an empty graph."""
    file = _as_path(path)
    with reading(file):
        if os.path.isdir(file):
            _refuse_mapping(file, mapped)
            _read_saved_model(graph, file, verify, signature)
            return
        with _opened(file) as stream:
            if native.recognises(stream.peek()):
                _refuse_signature(file, signature)
                content = _native_content(stream, mapped)
                limits.tally().file_sizes[file.resolve()] = len(content)
                native.read_into(graph, content, str(file), verify=verify)
            else:
                _refuse_mapping(file, mapped)
                _read_foreign(graph, file, _whole_content(stream, file), verify, signature)


def read_progress(file: Path) -> Mapping[str, Any]:
    """The training progress that a `.samediff` file holds."""
    with reading(file), _opened(file) as stream:
        return native.read_progress(native.FileContent(stream), str(file))


@contextmanager
def _opened(file: Path) -> Iterator[BufferedReader]:
    try:
        with file.open("rb") as stream:
            yield stream
    except SameDiffError:
        raise
    except FileNotFoundError:
        link = f": it links to {os.readlink(file)}, which is missing" if file.is_symlink() else ""
        raise ModelNotFoundError(f"there is no file {file}{link}") from None
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None


def _native_content(stream: BufferedReader, mapped: bool) -> native.Content:
    if mapped:
        return np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), UINT8)
    return native.FileContent(stream) if stream.seekable() else np.frombuffer(stream.read(), UINT8)


def _whole_content(stream: BufferedReader, file: Path) -> bytes:
    if found := sniffing.failed_download(start := stream.peek()):
        raise FormatError(f"{file} is {found}")
    if found := sniffing.other_format(file, start):
        raise UnsupportedError(f"{file} is {found}")
    # Joining what was peeked at to the rest would hold the file twice.
    content = file.read_bytes() if stream.seekable() else stream.read()
    if not content:
        raise FormatError(f"{file} is empty")
    limits.tally().file_sizes[file.resolve()] = len(content)
    return content


def _refuse_mapping(file: Path, mapped: bool) -> None:
    if mapped:
        raise ArgumentError(f"{file} is not a .samediff file, so it cannot be mapped")


def _refuse_signature(file: Path, signature: str | None) -> None:
    if signature is not None:
        raise ArgumentError(f"{file} is not a SavedModel, so it has no signatures")


def _read_foreign(
    graph: Graph, file: Path, content: bytes, verify: bool, signature: str | None
) -> None:
    if is_saved_model(file, content[:32]):
        _read_saved_model(graph, file.parent, verify, signature)
        return
    _refuse_signature(file, signature)
    if parsed := _parsed(content, file):
        del content
        parsed(graph)
    elif file.suffix.lower() == native.EXTENSION and len(content) <= 8:
        # A .samediff file that is cut off, which its reader can tell.
        native.read_into(graph, np.frombuffer(content, UINT8), str(file), verify=verify)
    else:
        raise FormatError(f"{file} is {sniffing.unrecognised(file, content)}")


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
    if found := sniffing.failed_download(content) if content else "empty":
        raise FormatError(f"the data is {found}")
    with reading("the data"):
        limits.tally().file_sizes[None] = len(content)
        native.read_into(graph, np.frombuffer(content, UINT8), "the data", verify=verify)


def write(
    graph: Graph,
    path: str | PathLike[str],
    *,
    opset: int | None = None,
    for_inference: bool = False,
) -> None:
    """Save a graph in the format that the extension names."""
    file, graph = _as_path(path), snapshot(graph)
    extension = file.suffix.lower()
    refuse_stand_ins(graph)
    if extension == ".onnx":
        from samediff.formats.onnx import export

        export.write(graph, file, opset, for_inference=for_inference)
        return
    if opset is not None:
        raise ArgumentError(f"cannot save {file}: opset= is for .onnx files")
    if extension == ".fb":
        from samediff.formats.flatgraph import writer

        writer.write(graph, file, for_inference=for_inference)
        return
    if extension != native.EXTENSION:
        found = f"no format has the extension {extension}" if extension else "it has no extension"
        raise ArgumentError(f"cannot save {file}: {found}; use {native.EXTENSION}, .onnx or .fb")
    write_atomically(file, native.pieces(graph, for_inference=for_inference))


def to_bytes(graph: Graph, *, for_inference: bool = False) -> bytes:
    refuse_stand_ins(graph)
    return b"".join(native.pieces(snapshot(graph), for_inference=for_inference))


def _as_path(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise ArgumentError(f"expected the path of a file, got {type(path).__name__}")
    if "\0" in str(file := Path(os.fsdecode(path))):
        raise ArgumentError(f"a path cannot hold a NUL, got {path!r}")
    return file
