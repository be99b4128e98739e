"""Where each array lies in the file: in an entry of its own, or packed with others."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import BOOL, COMPLEX, INT64, LOW_BIT, STRING, UINT8, Array, real_type
from samediff.core.errors import FormatError
from samediff.formats.native.container import METADATA, RESERVED, Entry
from samediff.formats.native.literals import read_count, read_dtype
from samediff.runtime.arrays import frozen

GRAPH = RESERVED + "graph"
_PACKED = RESERVED + "packed"

# These limits keep the header to a few megabytes, whatever the graph.
_MAX_ENTRIES = 10_000
_MAX_NAME_LENGTH = 200
_MAX_ITEM_SIZE = 8
_COPY_THRESHOLD = 1 << 12


class ArrayWriter:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._packed: list[Array] = []
        self._packed_length = 0

    def add(self, array: Array, name: str | None) -> dict[str, Any]:
        """Stores an array, in an entry called `name` if possible, and gives its location."""
        if array.dtype == BOOL and array.view(UINT8).max(initial=0) > 1:
            array = np.asarray(array.view(UINT8) != 0)
        if array.dtype == STRING:
            array, name = _string_bytes(array), None
        elif array.dtype in LOW_BIT:
            array = array.view(UINT8)  # safetensors has names for few of them
        elif array.dtype in COMPLEX:
            array = array[..., None].view(real_type(array.dtype))  # nor has it one for complex128
        if name is not None and self._can_name(name):
            self._entries[name] = Entry(array.dtype, array.shape, [array])
            return {"entry": name, "offset": 0}
        offset, padding = self._packed_length, -array.nbytes % _MAX_ITEM_SIZE
        self._packed += [array, np.zeros(padding, UINT8)] if padding else [array]
        self._packed_length += array.nbytes + padding
        return {"entry": _PACKED, "offset": offset}

    def entries(self, document: bytes) -> dict[str, Entry]:
        packed = Entry(UINT8, (self._packed_length,), self._packed)
        graph = Entry(UINT8, (len(document),), [np.frombuffer(document, UINT8)])
        return self._entries | {_PACKED: packed, GRAPH: graph}

    def _can_name(self, name: str) -> bool:
        return (
            len(self._entries) < _MAX_ENTRIES
            and len(name) <= _MAX_NAME_LENGTH
            and name.isprintable()
            and name != METADATA
            and not name.startswith(RESERVED)
            and name not in self._entries
        )


def _string_bytes(strings: Array) -> Array:
    """The length in bytes of each string as an int64, and then all of them in UTF-8."""
    encoded = [text.encode() for text in strings.flat]
    lengths = np.array(list(map(len, encoded)), INT64)
    return np.frombuffer(b"".join([lengths.tobytes(), *encoded]), UINT8)


def _read_strings(entries: Mapping[str, Array], record: Mapping[str, Any]) -> Array:
    lengths = read_array(entries, {**record, "dtype": "int64"})
    counts = list(map(read_count, lengths.ravel().tolist()))
    place = {"offset": record["offset"] + lengths.nbytes, "shape": [sum(counts)]}
    data = io.BytesIO(read_array(entries, {**record, **place, "dtype": "uint8"}).tobytes())
    try:
        texts = [data.read(n).decode() for n in counts]
    except UnicodeError:
        raise FormatError("a string is not UTF-8") from None
    return frozen(np.array(texts, STRING).reshape(lengths.shape))


def read_array(entries: Mapping[str, Array], record: Mapping[str, Any]) -> Array:
    """The dense, read-only array that this record describes."""
    dtype, shape = read_dtype(record["dtype"]), tuple(map(read_count, record["shape"]))
    limits.check_tensor(shape, dtype.itemsize, "an array")
    if dtype == STRING:
        return _read_strings(entries, record)
    length = math.prod(shape) * dtype.itemsize
    if not isinstance(entry := record.get("entry"), str) or entry not in entries:
        raise FormatError(f"an array lies in {entry!r}, which the file lacks")
    data = entries[entry][read_count(record.get("offset")) :][:length]
    if len(data) != length:
        raise FormatError(f"an array runs past the end of {entry!r}")
    if dtype == BOOL and data.max(initial=0) > 1:
        raise FormatError(f"a bool in {entry!r} is neither 0 nor 1")
    # Any number of records may name the same bytes.
    limits.current_usage().add_bytes(length)
    array = data.view(dtype).reshape(shape)
    # A small constant must not keep all the updater state that is packed with it alive.
    is_minor_part = length < min(_COPY_THRESHOLD, len(entries[entry]))
    return array if array.flags.aligned and not is_minor_part else frozen(array)
