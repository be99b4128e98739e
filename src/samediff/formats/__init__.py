"""Loads and saves model files. `registry.py` lists the formats.

The readers and writers are imported on first use, since a load from the cache needs none of them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from io import BufferedReader, BytesIO, TextIOBase
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.collector import rare_collections
from samediff.core.dtypes import UINT8
from samediff.core.errors import ArgumentError, FormatError
from samediff.formats import graph_cache, sniffing
from samediff.formats.node import UserConverters, checked_converters
from samediff.formats.reading import IN_MEMORY, as_path, opened, reading, translating
from samediff.graph.graph import Graph, Tensor

__all__ = [
    "read_adapters_into",
    "read_bytes_into",
    "read_into",
    "read_progress",
    "to_bytes",
    "write",
    "write_adapters",
]


def read_into(
    graph: Graph,
    model: Any,
    *,
    verify: bool = True,
    signature: str | None = None,
    mapped: bool = False,
    follows_mode: bool = False,
    converters: UserConverters | None = None,
) -> None:
    """Add a model to an empty graph. It is a path, or anything else that `samediff.load` takes."""
    converters = checked_converters(converters)
    is_path = isinstance(model, str | PathLike)
    file = as_path(model) if is_path else IN_MEMORY
    source_file: AbstractContextManager[Any]
    if is_path:
        source_file = nullcontext() if os.path.isdir(file) else opened(file)
    elif mapped:
        raise ArgumentError("only a file that is given by its path can be mapped")
    else:
        source_file = BufferedReader(BytesIO(_content_of(model)))
    with rare_collections(), reading(file), source_file as stream:
        is_plain = is_path and signature is None and not (mapped or follows_mode or converters)
        if is_plain and graph_cache.restore(graph, file):
            return
        from samediff.formats.registry import Source, recognise

        status = os.stat(file if stream is None else stream.fileno()) if is_path else None
        source = Source(file, stream, status, verify, signature, mapped, follows_mode, converters)
        load = recognise(source)
        source.cached_content = None
        load(graph)


def _content_of(model: Any) -> bytes:
    with translating(FormatError, "cannot read the model"):
        if isinstance(model, TextIOBase):
            raise ArgumentError("a model's file must be opened in binary mode, with 'rb'")
        for method in "SerializeToString", "read":
            model = getattr(model, method)() if hasattr(model, method) else model
    if not isinstance(model, bytes | bytearray | memoryview):
        expected = "the path of a file, its bytes, a binary file object or a ModelProto"
        raise ArgumentError(f"expected {expected}, got {type(model).__name__}")
    return bytes(model)


def write_adapters(graph: Graph, folder: str | PathLike[str]) -> None:
    from samediff.editing.lora.modules import factors_by_module
    from samediff.formats import peft

    peft.write(factors_by_module(graph), as_path(folder))


def read_adapters_into(graph: Graph, folder: str | PathLike[str]) -> list[Tensor]:
    from samediff.editing.lora.modules import set_factors
    from samediff.formats import peft

    return set_factors(graph, peft.read(as_path(folder)))


def read_progress(file: Path) -> Mapping[str, Any]:
    """The training progress that a `.samediff` file holds."""
    from samediff.formats import native

    with reading(file), opened(file) as stream:
        return native.read_progress(native.FileContent(stream), str(file))


def read_bytes_into(
    graph: Graph, data: bytes | bytearray | memoryview, *, verify: bool = True
) -> None:
    """Add the model in the content of a `.samediff` file to an empty graph."""
    from samediff.formats import native

    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(f"expected the bytes of a .samediff file, got {type(data).__name__}")
    # The weights are views, so what the caller could change is copied.
    content = bytes(data)
    if found := sniffing.failed_download(content) if content else "empty":
        raise FormatError(f"the data is {found}")
    with reading("the data"):
        limits.current_usage().file_sizes[None] = len(content)
        native.read_into(graph, np.frombuffer(content, UINT8), "the data", verify=verify)


def write(
    graph: Graph,
    path: str | PathLike[str],
    *,
    opset: int | None = None,
    for_inference: bool = False,
) -> None:
    """Save a graph in the format that the extension names."""
    from samediff.editing import snapshot
    from samediff.formats.dataflow import refuse_stubs
    from samediff.formats.registry import FORMATS

    file, graph = as_path(path), snapshot(graph)
    extension = file.suffix.lower()
    refuse_stubs(graph)
    writable = {suffix: each for each in FORMATS if each.write for suffix in each.suffixes}
    chosen = writable.get(extension)
    if opset is not None and (chosen is None or "opset" not in chosen.options):
        raise ArgumentError(f"cannot save {file}: opset= is for .onnx files")
    if chosen is None or chosen.write is None:
        found = f"no format has the extension {extension}" if extension else "it has no extension"
        *others, last = sorted(writable, reverse=True)
        raise ArgumentError(f"cannot save {file}: {found}; use {', '.join(others)} or {last}")
    chosen.write(graph, file, opset, for_inference)


def to_bytes(graph: Graph, *, for_inference: bool = False) -> bytes:
    """The content of a `.samediff` file for the graph."""
    from samediff.editing import snapshot
    from samediff.formats import native
    from samediff.formats.dataflow import refuse_stubs

    refuse_stubs(graph)
    return b"".join(native.pieces(snapshot(graph), for_inference=for_inference))
