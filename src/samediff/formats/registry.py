"""The table of model formats: how each is recognised, read and written.

To add a format, write its functions here and add a row to `FORMATS`. The functions import their
reader or writer on first use, because onnx and protobuf are slow to import.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Literal

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import UINT8
from samediff.core.errors import ArgumentError, FormatError, UnsupportedError
from samediff.formats import dl4j, graph_cache, keras, native, sniffing
from samediff.formats.archives import ZIP_MAGIC, Archive
from samediff.formats.atomic import write_atomically
from samediff.formats.decoders import find_reader
from samediff.formats.node import UserConverters
from samediff.formats.reading import companion
from samediff.formats.tensorflow import is_saved_model
from samediff.formats.tflite import is_tflite
from samediff.graph.graph import Graph

# Adds a recognised model to an empty graph.
Loader = Callable[[Graph], None]
# An argument of `load` or `save` that only some formats accept.
Option = Literal["converters", "mapped", "signature", "opset", "follows_mode"]


@dataclass
class Source:
    """A file or folder that is being loaded, and the caller's options."""

    path: Path
    # None for a folder.
    stream: BufferedReader | None
    # From before anything was read. None for a model in memory.
    status: os.stat_result | None
    verify: bool
    signature: str | None
    mapped: bool
    follows_mode: bool
    converters: UserConverters
    # The result of `content`. It is released before the graph is built.
    cached_content: bytes | None = None

    def start(self) -> bytes:
        """The file's first bytes, or none for a folder."""
        return b"" if self.stream is None else self.stream.peek()

    def seekable(self) -> BufferedReader:
        """The file from its start, for a reader that moves about in it."""
        assert self.stream is not None
        if not self.stream.seekable():
            self.stream = BufferedReader(BytesIO(self.stream.read()))
        limits.current_usage().file_sizes[self.path.resolve()] = self.stream.seek(0, os.SEEK_END)
        self.stream.seek(0)
        return self.stream

    def archive(self) -> Archive | None:
        """The file as a zip archive, or None if it is not an intact one."""
        if self.stream is None or not self.start().startswith(ZIP_MAGIC):
            return None
        try:
            return Archive.open(self.seekable())
        finally:
            self.stream.seek(0)

    def content(self) -> bytes:
        """All the file's bytes. Raises early if its first bytes show that it is not a model."""
        if self.cached_content is None:
            file, stream = self.path, self.stream
            assert stream is not None
            if found := sniffing.failed_download(start := stream.peek()):
                raise FormatError(f"{file} is {found}")
            if start.startswith(ZIP_MAGIC):
                if (archive := self.archive()) is None:
                    raise FormatError(f"{file} is a zip archive that is damaged or cut short")
                found = sniffing.other_archive(archive.names, archive.starts(4))
            if found := found or sniffing.other_format(start):
                raise UnsupportedError(f"{file} is {found}")
            # Reading on from the peeked bytes would hold the file in memory twice.
            is_on_disk = self.status is not None and stream.seekable()
            self.cached_content = file.read_bytes() if is_on_disk else stream.read()
            if not self.cached_content:
                raise FormatError(f"{file} is empty")
            limits.current_usage().file_sizes[file.resolve()] = len(self.cached_content)
        return self.cached_content


@dataclass(frozen=True)
class Format:
    name: str
    # `save` chooses a format by these. `load` goes by the content alone.
    suffixes: tuple[str, ...]
    # Returns the reader for a source in this format, and None for any other source.
    recognise: Callable[[Source], Loader | None]
    # Called as `write(graph, file, opset, for_inference)`. None for a read-only format.
    write: Callable[[Graph, Path, int | None, bool], None] | None = None
    options: tuple[Option, ...] = ()


def _recognise_native(source: Source) -> Loader | None:
    if (stream := source.stream) is None or not native.recognises(stream.peek()):
        return None
    content: native.Content
    if source.mapped:
        content = np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), UINT8)
    elif source.status is not None and stream.seekable():
        content = native.FileContent(stream)
    else:
        content = np.frombuffer(stream.read(), UINT8)
    limits.current_usage().file_sizes[source.path.resolve()] = len(content)
    return lambda graph: native.read_into(graph, content, str(source.path), verify=source.verify)


def _write_native(graph: Graph, file: Path, opset: int | None, for_inference: bool) -> None:
    write_atomically(file, native.pieces(graph, for_inference=for_inference))


def _recognise_language_model(source: Source) -> Loader | None:
    path, stream = source.path, source.stream
    if stream is None:
        # Exporters to other formats copy config.json too.
        has_weights = any(path.glob("*.safetensors")) or os.path.isfile(path / "genai_config.json")
        if not has_weights or os.path.isfile(path / "saved_model.pb"):
            return None
    elif source.status is None or not stream.seekable():
        return None
    if (read := find_reader(path, None if stream is None else stream.peek())) is None:
        return None
    from samediff.formats.decoders.builder import build_decoder

    return lambda graph: build_decoder(graph, read())


def _recognise_keras(source: Source) -> Loader | None:
    path, stream = source.path, source.stream
    read_member: Callable[[str], bytes] | None = None
    if stream is None and os.path.isfile(path / keras.WEIGHTS):
        read_member = partial(_member_of_folder, path)
    elif (archive := source.archive()) and keras.has_keras_members(archive.names):
        read_member = archive.read
    elif not source.start().startswith(keras.HDF5_MAGIC):
        return None
    from samediff.formats.keras import files, reader

    if read_member is None:
        file = files.open_h5(source.seekable().read(), path)
    else:
        file = files.open_archive(read_member, path)
    return partial(reader.import_model, file, converters=source.converters)


def _recognise_dl4j(source: Source) -> Loader | None:
    if (archive := source.archive()) is None or dl4j.COEFFICIENTS not in archive.names:
        return None
    from samediff.formats.dl4j.reader import import_network

    return partial(import_network, archive, source.path, source.converters)


def _member_of_folder(folder: Path, name: str) -> bytes:
    return companion(folder / keras.CONFIG, name).read_bytes()


def _recognise_saved_model(source: Source) -> Loader | None:
    if source.stream is not None and not is_saved_model(source.path, source.content()):
        return None
    from samediff.formats.tensorflow.saved_model import import_folder

    folder = source.path if source.stream is None else source.path.parent
    return partial(import_folder, folder, signature=source.signature, verify=source.verify)


def _recognise_tflite(source: Source) -> Loader | None:
    if not is_tflite(content := source.content()):
        return None
    from samediff.formats.tflite.reader import import_model

    return partial(import_model, content, source.path, source.signature, source.converters)


def _recognise_flatgraph(source: Source) -> Loader | None:
    from samediff.formats.flatgraph.codec import decode

    if (flat := decode(source.content())) is None:
        return None
    from samediff.formats.flatgraph.reader import import_graph

    return partial(import_graph, flat, file=source.path)


def _write_flatgraph(graph: Graph, file: Path, opset: int | None, for_inference: bool) -> None:
    from samediff.formats.flatgraph import writer

    writer.write(graph, file, for_inference=for_inference)


def _recognise_onnx(source: Source) -> Loader | None:
    from samediff.formats.onnx import reader

    file, status = source.path, source.status
    if (model := reader.parse(source.content(), file, is_on_disk=status is not None)) is None:
        return None
    if status is None or source.follows_mode:
        return lambda graph: reader.import_model(model, graph, file, source.follows_mode)

    def load(graph: Graph) -> None:
        with graph_cache.keeping(graph, file, status):
            reader.import_model(model, graph, file)

    return load


def _write_onnx(graph: Graph, file: Path, opset: int | None, for_inference: bool) -> None:
    from samediff.formats.onnx import export

    export.write(graph, file, opset, for_inference=for_inference)


def _recognise_graph_def(source: Source) -> Loader | None:
    from samediff.formats.tensorflow import reader

    proto = reader.parse(source.content(), source.path)
    return None if proto is None else partial(reader.import_graph, proto, file=source.path)


def _check_options(source: Source, chosen: Format | None) -> None:
    given: list[tuple[Option, bool, str]] = [
        ("mapped", source.mapped, "cannot be mapped"),
        ("signature", source.signature is not None, "has no signatures"),
        ("follows_mode", source.follows_mode, "keeps the modes that it has"),
        ("converters", bool(source.converters), "takes no converters"),
    ]
    for option, is_given, consequence in given:
        if is_given and (chosen is None or option not in chosen.options):
            owners = " or ".join(each.name for each in FORMATS if option in each.options)
            raise ArgumentError(f"{source.path} is not {owners}, so it {consequence}")


def recognise(source: Source) -> Loader:
    """The reader of the first format that recognises the source."""
    file = source.path
    found = ((each, load) for each in FORMATS if (load := each.recognise(source)))
    chosen, load = next(found, (None, None))
    _check_options(source, chosen)
    if load is not None:
        return load
    if file.suffix.lower() == native.EXTENSION and len(source.content()) <= 8:
        # Too short to recognise, but the native reader can say how it is truncated.
        content = np.frombuffer(source.content(), UINT8)
        return lambda graph: native.read_into(graph, content, str(file), verify=source.verify)
    raise FormatError(f"{file} is {sniffing.unrecognised(file, source.content())}")


# `load` tries these in order. Those after the SavedModel parse the file, and take no folders.
FORMATS = (
    Format("a language model", (), _recognise_language_model),
    Format("a .samediff file", (native.EXTENSION,), _recognise_native, _write_native, ("mapped",)),
    Format("a Keras model", (), _recognise_keras, options=("converters",)),
    Format("a Deeplearning4j network", (), _recognise_dl4j, options=("converters",)),
    Format("a SavedModel", (), _recognise_saved_model, options=("signature",)),
    Format("a TensorFlow Lite model", (), _recognise_tflite, options=("signature", "converters")),
    Format("a SameDiff .fb file", (".fb",), _recognise_flatgraph, _write_flatgraph),
    Format("an ONNX model", (".onnx",), _recognise_onnx, _write_onnx, ("opset", "follows_mode")),
    Format("a TensorFlow graph", (".pb", ".pbtxt"), _recognise_graph_def),
)
