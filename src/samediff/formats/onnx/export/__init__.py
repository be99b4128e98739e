"""Writes a graph as an ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samediff.core.dtypes import Array
from samediff.core.errors import UnsupportedError
from samediff.core.graph import Graph
from samediff.formats.atomic import write_atomically
from samediff.formats.onnx.export.model import to_model

__all__ = ["write"]

# Protobuf's limit on a message, less room for the names and shapes of the initializers.
LARGEST_FILE = 2**31 - 2**24
# Shape inference reads small tensors, so they stay in the model.
_SMALLEST_EXTERNAL = 1024
# ONNX asks for offsets at page boundaries, so that a runtime can map the data.
_PAGE = 4096


def write(graph: Graph, path: Path, opset: int | None) -> None:
    """Weights that do not fit one file go into a second one beside it."""
    try:
        model, arrays = to_model(graph, opset)
    except UnsupportedError as error:
        error.cause = f"cannot save {path}: {error.cause}"
        raise
    fits = model.ByteSize() + sum(x.nbytes for x in arrays.values()) <= LARGEST_FILE
    external = {} if fits else {n: x for n, x in arrays.items() if x.nbytes >= _SMALLEST_EXTERNAL}
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name)
        for name, array in arrays.items()
        if name not in external
    )
    if fits:
        write_atomically(path, [model.SerializeToString()])
        return
    # The old model keeps its own data file until the new model has replaced it.
    first, second = (path.with_name(path.name + ending) for ending in (".data", ".1.data"))
    data, old = (second, first) if first.exists() else (first, second)
    write_atomically(data, _external_pieces(model, external, data.name))
    try:
        write_atomically(path, [model.SerializeToString()])
    except BaseException:
        data.unlink()
        raise
    old.unlink(missing_ok=True)


def _external_pieces(
    model: onnx.ModelProto, arrays: Mapping[str, Array], location: str
) -> Iterator[bytes | memoryview]:
    """The content of the data file. Each tensor is entered in the model as it is written."""
    offset = 0
    for name, array in arrays.items():
        tensor = model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        for key, value in {"location": location, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        padding = -array.nbytes % _PAGE
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield bytes(padding)
        offset += array.nbytes + padding
