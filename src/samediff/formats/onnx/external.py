"""Tensors whose bytes lie in files beside the model, as they must in a model of over 2 GB."""

from __future__ import annotations

import math
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from samediff.core.dtypes import NUMBERS, Array
from samediff.core.errors import FormatError
from samediff.formats.onnx.tensors import array_of, code_of, dtype_of
from samediff.runtime.arrays import dense

# A smaller file is read, so that it can be written over while the graph is in use.
SMALLEST_MAPPED = 256 * 2**20
# The element types whose bytes are an array as they stand.
_PLAIN = {code_of(dtype) for dtype in NUMBERS}


class TensorReader:
    """Reads the tensors of one model. Those in a large data file are views of one mapping of it."""

    def __init__(self, model_file: Path) -> None:
        self._model_file = model_file
        self._mappings: dict[Path, mmap.mmap] = {}

    def array(self, tensor: onnx.TensorProto) -> Array:
        """A dense, read-only array."""
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return array_of(tensor, self._model_file.parent)
        try:
            content = self._content({entry.key: entry.value for entry in tensor.external_data})
            if tensor.data_type in _PLAIN:
                return _viewed(content, tensor)
        except (OSError, ValueError, RuntimeError) as error:
            raise FormatError(f"cannot read the tensor {tensor.name!r}: {error}") from None
        inline = onnx.TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(content)
        )
        return array_of(inline, self._model_file.parent)

    def _content(self, entries: dict[str, str]) -> bytes | memoryview:
        file = self._located(entries.get("location", ""))
        size, start = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - start))
        if not 0 <= start <= start + length <= size:
            raise ValueError(f"{file} has {size} bytes, so not {length} from byte {start} on")
        with file.open("rb") as stream:
            # Windows cannot replace a file that is mapped.
            is_large = size >= SMALLEST_MAPPED and file != self._model_file.resolve()
            if file not in self._mappings and is_large and os.name != "nt":
                with suppress(OSError):  # a file system that maps nothing
                    self._mappings[file] = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if file in self._mappings:
                return memoryview(self._mappings[file])[start : start + length]
            stream.seek(start)
            return stream.read(length)

    def _located(self, location: str) -> Path:
        folder, relative = self._model_file.parent, Path(location)
        file = (folder / relative).resolve()
        # In a download cache, the model and its data are both links into one other folder.
        homes = folder.resolve(), self._model_file.resolve().parent
        climbs = relative.is_absolute() or ".." in relative.parts
        if climbs or not any(file.is_relative_to(home) for home in homes):
            raise ValueError(f"its data, {location!r}, is outside the model's folder")
        if not file.is_file():
            raise ValueError(f"there is no file {folder / relative}")
        return file


def _viewed(content: bytes | memoryview, tensor: onnx.TensorProto) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(content):
        raise ValueError(f"{len(content)} bytes are not {dtype} of shape {shape}")
    # This copies only a tensor that is not aligned in its file.
    array = dense(np.frombuffer(content, dtype).reshape(shape), dtype)
    array.flags.writeable = False
    return array
