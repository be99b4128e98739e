"""Reads what Java's `DataOutputStream` and `Nd4j.write` wrote. Everything is big-endian."""

from __future__ import annotations

import math
import struct
from typing import Any

import ml_dtypes
import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError

_ELEMENTS: dict[str, Any] = {
    "BFLOAT16": ml_dtypes.bfloat16,
    "DOUBLE": np.float64,
    "FLOAT": np.float32,
    "HALF": np.float16,
    "INT": np.int32,
    "LONG": np.int64,
}
# A buffer starts with its mode of allocation, which tells the `struct` code of its length.
_LENGTHS = {"DIRECT": "i", "HEAP": "i", "JAVACPP": "i", "LONG_SHAPE": "q", "MIXED_DATA_TYPES": "q"}


class JavaStream:
    def __init__(self, content: bytes, label: str) -> None:
        self._content, self._label, self._position = memoryview(content), label, 0

    def number(self, code: str) -> Any:
        """The next value of one of `struct`'s types."""
        return struct.unpack(f">{code}", self._next(struct.calcsize(f">{code}")))[0]

    def text(self) -> str:
        return bytes(self._next(self.number("H"))).decode(errors="replace")

    def array(self) -> Array:
        """An array is two buffers: its rank, sizes, strides and order, and then its elements."""
        header, elements = self._buffer(), self._buffer()
        rank = int(header[0]) if header.size and header.dtype.kind == "i" else -1
        if not 0 <= rank <= 32 or header.size != 2 * rank + 4:
            raise FormatError(f"{self._label} has an array without a valid shape")
        shape = header[1 : rank + 1].tolist()
        if min(shape, default=0) < 0 or math.prod(shape) != elements.size:
            raise FormatError(f"{self._label} has {elements.size} numbers for the shape {shape}")
        return elements.reshape(shape, order="F" if header[-1] == ord("f") else "C")

    def _buffer(self) -> Array:
        if (mode := self.text()) not in _LENGTHS:
            raise FormatError(f"{self._label} does not hold an ND4J array")
        count, kind = self.number(_LENGTHS[mode]), self.text()
        if kind not in _ELEMENTS:
            raise UnsupportedError(f"{self._label} has an array of the type {kind[:40]!r}")
        dtype = np.dtype(_ELEMENTS[kind])
        words = np.frombuffer(self._next(count * dtype.itemsize), f">u{dtype.itemsize}")
        return words.astype(f"u{dtype.itemsize}").view(dtype)

    def _next(self, count: int) -> memoryview:
        start, self._position = self._position, self._position + count
        if count < 0 or self._position > len(self._content):
            raise FormatError(f"{self._label} is cut short")
        return self._content[start : self._position]
