"""A model and its weights on disk: in one file or, where protobuf cannot hold them, in two."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from samediff.core.dtypes import NARROW, STRING, Array
from samediff.formats.atomic import write_atomically
from samediff.formats.onnx.tensors import code_of

# Protobuf's limit on a message, less room for the names and shapes of the initializers.
LARGEST_FILE = 2**31 - 2**24
# Shape inference reads small tensors, so they stay in the model.
_SMALLEST_EXTERNAL = 1024
# ONNX asks for offsets at page boundaries, so that a runtime can map the data.
_PAGE = 4096


def write_model(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """Add the arrays to the model as its initializers, and replace what is at `path`."""
    fits = model.ByteSize() + sum(x.nbytes for x in arrays.values()) <= LARGEST_FILE
    external = {}
    for name, array in arrays.items():
        if fits or array.nbytes < _SMALLEST_EXTERNAL or array.dtype == STRING:
            plain = array.astype(object) if array.dtype == STRING else array
            model.graph.initializer.append(numpy_helper.from_array(plain, name))
        else:
            external[name] = array
    # A new data file has a new name, so that the old model is whole until it is replaced.
    data = next(x for x in _data_files(path) if not os.path.lexists(x))
    old = _data_files_in_use(path)
    if external:
        write_atomically(data, _pieces(model, external, data.name))
    try:
        write_atomically(path, [model.SerializeToString()])
    except BaseException:
        if external:
            data.unlink()
        raise
    for file in old - {data}:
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


def _pieces(
    model: onnx.ModelProto, arrays: Mapping[str, Array], location: str
) -> Iterator[bytes | memoryview]:
    """The content of a data file. Each tensor is entered in the model as it is written."""
    offset = 0
    for name, array in arrays.items():
        # ONNX packs the types of less than a byte.
        is_narrow = array.dtype in NARROW
        content = numpy_helper.from_array(array).raw_data if is_narrow else _bytes_of(array)
        tensor = model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=code_of(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        for key, value in {"location": location, "offset": offset, "length": len(content)}.items():
            tensor.external_data.add(key=key, value=str(value))
        padding = -len(content) % _PAGE
        yield from (content, bytes(padding))
        offset += len(content) + padding


def _bytes_of(array: Array) -> memoryview:
    return np.ravel(array).view(np.uint8).data
