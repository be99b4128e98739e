"""A decoded `.tflite` file whose references have been checked, and the arrays that it stores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import (
    BOOL,
    INT8,
    INT32,
    LOW_BIT_INTEGERS,
    STRING,
    UINT8,
    Array,
    DType,
    as_dtype,
)
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats import flat_tables
from samediff.formats.tflite import schema, sparsity
from samediff.formats.tflite.builtins import BUILTINS

_VERSION = 3


def type_name(tensor: schema.Tensor) -> str:
    is_known = 0 <= tensor.type < len(schema.TYPE_NAMES)
    return schema.TYPE_NAMES[tensor.type] if is_known else f"number {tensor.type}"


def dtype_of(tensor: schema.Tensor) -> DType:
    """The dtype in which a tensor is held. Integers of fewer bits are held as bytes."""
    name = type_name(tensor)
    if name in ("resource", "variant") or name not in schema.TYPE_NAMES:
        raise UnsupportedError(f"the type of {tensor.name!r}, {name}, is not supported")
    dtype = as_dtype(name)
    return dtype if dtype not in LOW_BIT_INTEGERS else UINT8 if name[0] == "u" else INT8


class ModelFile:
    def __init__(self, content: bytes, path: Path) -> None:
        self.path, self._content = path, np.frombuffer(content, UINT8)
        try:
            self.model = flat_tables.decode(schema.Model, content)
        except flat_tables.DAMAGE:
            problem = "a TensorFlow Lite model that is damaged or cut short"
            raise FormatError(f"{path} is {problem}") from None
        if self.model.version != _VERSION:
            raise UnsupportedError(f"{path} has version {self.model.version} of the schema, not 3")
        self.subgraphs = self.model.subgraphs
        self._check_references()

    def _check_references(self) -> None:
        model = self.model
        self.require("subgraph", [0, *(x.subgraph for x in model.signatures)], len(self.subgraphs))
        for each in model.signatures:
            tensors = [x.tensor for x in (*each.inputs, *each.outputs)]
            self.require("tensor", tensors, len(self.subgraphs[each.subgraph].tensors))
        for subgraph in self.subgraphs:
            tensors = [*subgraph.inputs, *subgraph.outputs]
            for operator in subgraph.operators:
                tensors += [x for x in (*operator.inputs, *operator.outputs) if x != -1]
            self.require("tensor", tensors, len(subgraph.tensors))
            self.require("operator code", (x.code for x in subgraph.operators), len(model.codes))
            buffers = (x.buffer for x in subgraph.tensors if x.buffer)
            self.require("buffer", buffers, len(model.buffers))

    def require(self, kind: str, numbers: Iterable[int], count: int) -> None:
        """Check references to a list of `count` items."""
        for number in numbers:
            if not 0 <= number < count:
                raise FormatError(f"{self.path} refers to {kind} {number}, but has {count}")

    def op_type(self, operator: schema.Operator) -> str:
        """A builtin operator's name, or a custom operator's own."""
        code = self.model.codes[operator.code]
        number = max(code.builtin, code.short_builtin)
        name = BUILTINS[number] if 0 <= number < len(BUILTINS) else f"BUILTIN_{number}"
        return code.custom or name if name == "CUSTOM" else name

    def custom_options(self, operator: schema.Operator) -> bytes:
        place = operator.custom_options_offset, operator.custom_options_size
        return self._bytes(operator.custom_options, *place).tobytes()

    def _bytes(self, inline: Array | None, offset: int, size: int) -> Array:
        if offset <= 1:
            return self._content[:0] if inline is None else inline
        if offset + size > len(self._content):
            length = f"{len(self._content):,} bytes of at least {offset + size:,}"
            raise FormatError(f"{self.path} is cut short or damaged: it has {length}")
        return self._content[offset : offset + size]

    def data(self, tensor: schema.Tensor) -> Array:
        """The bytes that are stored for a tensor. Most tensors have none."""
        if tensor.external_buffer:
            raise UnsupportedError(f"the data of {tensor.name!r} is in another file")
        buffer = self.model.buffers[tensor.buffer] if tensor.buffer else schema.Buffer()
        return self._bytes(buffer.data, buffer.offset, buffer.size)

    def array(self, tensor: schema.Tensor) -> Array:
        """A dense copy of a stored tensor. A variable that stores nothing is zeros."""
        dtype, data, what = dtype_of(tensor), self.data(tensor), f"the tensor {tensor.name!r}"
        if min(tensor.shape, default=0) < 0:
            raise FormatError(f"{what} has the shape {tensor.shape}")
        limits.check_tensor(tensor.shape, dtype.itemsize, what)
        count = math.prod(tensor.shape)
        limits.current_usage().add_bytes(max(count * dtype.itemsize, len(data)))
        if tensor.is_variable and not len(data):
            return np.zeros(tensor.shape, dtype)
        places = sparsity.places(tensor.sparsity, tensor.shape) if tensor.sparsity else None
        elements = _elements(data, tensor, count if places is None else len(places))
        if places is None:
            return elements.reshape(tensor.shape)
        dense = np.zeros(count, dtype)
        dense[places] = elements
        return dense.reshape(tensor.shape)


def _elements(data: Array, tensor: schema.Tensor, count: int) -> Array:
    name, dtype = type_name(tensor), dtype_of(tensor)
    if dtype == STRING:
        return _strings(data, count)
    bits = int(name[-1]) if as_dtype(name) in LOW_BIT_INTEGERS else 8 * dtype.itemsize
    needed = -(-count * bits // 8)
    if len(data) < needed:
        raise FormatError(f"{tensor.name!r} needs {needed:,} bytes, but has {len(data):,}")
    if bits >= 8:
        return data[:needed] != 0 if dtype == BOOL else data[:needed].copy().view(dtype)
    # The first element is in a byte's lowest bits. Shifting it to the top and back keeps its sign.
    tops = data[:needed, None] << np.arange(8 - bits, -1, -bits, dtype=UINT8)
    elements: Array = (tops.view(dtype) >> (8 - bits)).ravel()
    return elements[:count]


def _strings(data: Array, count: int) -> Array:
    """Their count and their offsets come first, as int32."""
    header = np.frombuffer(data.tobytes()[: min(4 * count + 8, len(data) // 4 * 4)], INT32).tolist()
    if len(header) != count + 2 or header[0] != count or sorted(header[1:]) != header[1:]:
        raise FormatError("a tensor of strings is damaged")
    texts = (data[start:end].tobytes() for start, end in itertools.pairwise(header[1:]))
    return np.array([x.decode(errors="replace") for x in texts], STRING)
