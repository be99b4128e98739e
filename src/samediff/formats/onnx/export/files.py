"""A model and its weights on disk: in one file or, where protobuf cannot hold them, in two."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from samediff.core.dtypes import FLOATS, LOW_BIT, STRING, Array
from samediff.formats.atomic import write_atomically
from samediff.formats.onnx.annotations import NOT_A_PARAMETER, PARAMETER
from samediff.formats.onnx.export import data_files
from samediff.formats.onnx.export.builder import Ref
from samediff.formats.onnx.tensors import code_of

Chunks: TypeAlias = list[bytes | memoryview]

# Protobuf's limit on a message.
LARGEST_FILE = 2**31 - 1
# Shape inference reads small tensors, so they stay in the model.
_SMALLEST_EXTERNAL = 1024
# ONNX asks for offsets at page boundaries, so that a runtime can map the data.
_PAGE = 4096


def write_model(model: onnx.ModelProto, weights: Mapping[str, Ref], path: Path) -> None:
    """Replace what is at `path` by the model, with the weights as its initializers."""
    candidates = data_files.written_for(path)
    chunks, _ = _encoded(model, weights, None)
    try:
        if sum(map(len, chunks)) > LARGEST_FILE:
            # A new data file has a new name, so that the old model is whole until it is replaced.
            data = data_files.reserve(path)
            candidates.append(data)
            chunks, external = _encoded(model, weights, data.name)
            write_atomically(data, [*external, data_files.SIGNATURE])
        write_atomically(path, chunks)
    finally:
        # Whichever model is now at `path`, the old one or the new one, keeps its data.
        for data in candidates:
            data_files.remove_if_unused(data)


def _encoded(
    model: onnx.ModelProto, weights: Mapping[str, Ref], location: str | None
) -> tuple[Chunks, Chunks]:
    """The content of the model's file and of its data file, if that has a `location`.

    The weights are spliced in as views, since protobuf would hold three copies of them.
    """
    graph: Chunks = [model.graph.SerializeToString()]
    external: Chunks = []
    offset = 0
    for name, ref in weights.items():
        array = ref.array
        assert array is not None
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
        # A tensor without a name is a constant that the export itself added.
        is_parameter = ref.is_parameter if ref.name else False
        if is_parameter is not None and array.dtype in FLOATS:
            tensor.doc_string = PARAMETER if is_parameter else NOT_A_PARAMETER
        raw_data: Chunks = []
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


def _field(number: int, content: Chunks) -> Chunks:
    """A length-delimited field of a protobuf message: its tag and its length are varints."""
    header = bytearray()
    for rest in (number << 3 | 2, sum(map(len, content))):
        while rest >= 0x80:
            header.append(rest & 0x7F | 0x80)
            rest >>= 7
        header.append(rest)
    return [bytes(header), *content]


def _bytes_of(array: Array) -> bytes | memoryview:
    if array.dtype in LOW_BIT:
        # ONNX packs the types of less than a byte.
        return bytes(numpy_helper.from_array(array).raw_data)
    return np.ravel(array).view(np.uint8).data
