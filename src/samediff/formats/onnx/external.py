"""Tensors whose bytes lie in files beside the model, as they must in a model of over 2 GB."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

import numpy as np
import onnx

from samediff.core import limits
from samediff.core.dtypes import NUMBERS, Array
from samediff.core.errors import FormatError
from samediff.formats import graph_cache
from samediff.formats.constants import read_only
from samediff.formats.onnx.tensors import array_of, code_of, dtype_of
from samediff.formats.reading import companion

# The element types whose raw bytes NumPy can view directly.
_PLAIN = {code_of(dtype) for dtype in NUMBERS}


class TensorReader:
    """Reads the tensors of one model, copying each so that it does not depend on the file."""

    def __init__(self, model_file: Path) -> None:
        self._located = functools.cache(functools.partial(companion, model_file))
        self._versions: dict[Path, tuple[int, int, int]] = {}

    def array(self, tensor: onnx.TensorProto) -> Array:
        """A dense, read-only array."""
        shape, what = tuple(tensor.dims), f"the tensor {tensor.name!r}"
        if min(shape, default=0) < 0:
            raise FormatError(f"{what} has a negative size: its shape is {shape}")
        limits.check_tensor(shape, dtype_of(tensor.data_type).itemsize, what)
        array = self._read(tensor)
        # Any number of tensors may name the same bytes, and a function's are read for each call.
        limits.current_usage().add_bytes(array.nbytes)
        return array

    def _read(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return array_of(tensor)
        try:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location, start = str(entries.get("location", "")), int(entries.get("offset", 0))
            content = self._content(location, start, entries.get("length"))
            if tensor.data_type in _PLAIN:
                array = _viewed(content, tensor)
                graph_cache.note_array(location, start, array)
                return array
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "cause", error)
            raise FormatError(f"cannot read the tensor {tensor.name!r}: {cause}") from None
        inline = onnx.TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content
        )
        return array_of(inline)

    def _content(self, location: str, start: int, stated_length: str | None) -> bytes:
        file = self._located(location)
        size = file.stat().st_size
        length = size - start if stated_length is None else int(stated_length)
        if not 0 <= start <= start + length <= size:
            raise ValueError(
                f"{file} is cut short: it has {size} bytes, so not {length} from byte {start} on"
            )
        with file.open("rb") as stream:
            stream.seek(start)
            content = stream.read(length)
            status = os.fstat(stream.fileno())
        # Another process may be saving over it, and tensors of two models must not be mixed.
        version = status.st_ino, status.st_size, status.st_mtime_ns
        if self._versions.setdefault(file, version) != version:
            raise ValueError(f"{file} changed while it was being read")
        graph_cache.note_file(location, file, status)
        return content


def _viewed(content: bytes, tensor: onnx.TensorProto) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if math.prod(shape) * dtype.itemsize != len(content):
        raise ValueError(f"{len(content)} bytes are not {dtype} of shape {shape}")
    return read_only(np.frombuffer(content, dtype).reshape(shape))
