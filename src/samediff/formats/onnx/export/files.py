"""A model and its weights on disk: in one file or, where protobuf cannot hold them, in two."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from samediff.core.dtypes import NARROW, STRING, Array
from samediff.formats.atomic import write_atomically
from samediff.formats.onnx.tensors import code_of

Pieces: TypeAlias = list[bytes | memoryview]

# Protobuf's limit on a message.
LARGEST_FILE = 2**31 - 1
# Shape inference reads small tensors, so they stay in the model.
_SMALLEST_EXTERNAL = 1024
# ONNX asks for offsets at page boundaries, so that a runtime can map the data.
_PAGE = 4096


def write_model(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """Replace what is at `path` by the model, with the arrays as its initializers."""
    # A new data file has a new name, so that the old model is whole until it is replaced.
    data = next(x for x in _data_files(path) if not os.path.lexists(x))
    old = _data_files_in_use(path)
    pieces, external = _encoded(model, arrays, None)
    if sum(map(len, pieces)) > LARGEST_FILE:
        pieces, external = _encoded(model, arrays, data.name)
        write_atomically(data, external)
    try:
        write_atomically(path, pieces)
    except BaseException:
        if external:
            data.unlink()
        raise
    for file in old:
        with contextlib.suppress(OSError):
            file.unlink()


def _data_files(path: Path) -> Iterator[Path]:
    for number in itertools.count():
        yield path.with_name(f"{path.name}.{number}.data" if number else f"{path.name}.data")


def _data_files_in_use(path: Path) -> set[Path]:
    """The files that are named as `_data_files` does, and that the model at `path` refers to."""
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    with contextlib.suppress(OSError, DecodeError):
        if beside := {x for x in path.parent.iterdir() if pattern.fullmatch(x.name)}:
            tensors = onnx.ModelProto.FromString(path.read_bytes()).graph.initializer
            locations = {entry.value for x in tensors for entry in x.external_data}
            return {x for x in beside if x.name in locations}
    return set()


def _encoded(
    model: onnx.ModelProto, arrays: Mapping[str, Array], location: str | None
) -> tuple[Pieces, Pieces]:
    """The content of the model's file and of its data file, if that has a `location`.

    The weights are spliced in as views, since protobuf would hold three copies of them.
    """
    graph: Pieces = [model.graph.SerializeToString()]
    external: Pieces = []
    offset = 0
    for name, array in arrays.items():
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
        raw_data: Pieces = []
        if array.dtype == STRING:
            tensor.string_data.extend(text.encode() for text in array.ravel().tolist())
        elif location is None or array.nbytes < _SMALLEST_EXTERNAL:
            raw_data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [_bytes_of(array)])
        else:
            content = _bytes_of(array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": location, "offset": offset, "length": len(content)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            padding = -len(content) % _PAGE
            external += [content, bytes(padding)]
            offset += len(content) + padding
        initializer = [tensor.SerializeToString(), *raw_data]
        graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, initializer)
    rest = copy.copy(model)
    rest.ClearField("graph")
    return [rest.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)], external


def _field(number: int, content: Pieces) -> Pieces:
    """A length-delimited field of a protobuf message: its tag and its length are varints."""
    header = bytearray()
    for rest in (number << 3 | 2, sum(map(len, content))):
        while rest >= 0x80:
            header.append(rest & 0x7F | 0x80)
            rest >>= 7
        header.append(rest)
    return [bytes(header), *content]


def _bytes_of(array: Array) -> bytes | memoryview:
    if array.dtype in NARROW:
        # ONNX packs the types of less than a byte.
        return bytes(numpy_helper.from_array(array).raw_data)
    return np.ravel(array).view(np.uint8).data
