"""The safetensors envelope, with a version and checksums.

The safetensors library is not used, since it can neither stream a file out nor map one as arrays.
"""

from __future__ import annotations

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, TypeAlias

import numpy as np

from samediff.core import dtypes, memory
from samediff.core.dtypes import UINT8, Array, DType
from samediff.core.errors import FormatError

VERSION = 2
# Entries whose names start with this are the format's own.
RESERVED = "__samediff__."
METADATA = "__metadata__"

_VERSION_KEY = "samediff_version"
_CHECKSUMS = RESERVED + "checksums"
_HEADER_LIMIT = 100_000_000
_ALIGNMENT = 64
_CHUNK = 1 << 24

_CODES = {
    dtype: dtype.name.upper().replace("FLOAT", "F").replace("UINT", "U").replace("INT", "I")
    for dtype in dtypes.ALL
}
_ITEM_SIZES = {code: dtype.itemsize for dtype, code in _CODES.items()}


@dataclass(frozen=True)
class Entry:
    """A tensor to be written, whose bytes are those of its parts."""

    dtype: DType
    shape: tuple[int, ...]
    parts: Sequence[Array]

    @property
    def length(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class FileContent:
    """An open file that slices like an array of bytes. Each slice is read into new memory."""

    def __init__(self, stream: BufferedReader) -> None:
        self._stream, self._length = stream, stream.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> Array:
        start, stop, _ = span.indices(self._length)
        with memory.allocating([stop - start], 1):
            data = np.empty(stop - start, UINT8)
        self._stream.seek(start)
        if self._stream.readinto(data.data) != len(data):
            raise FormatError(f"{self._stream.name} is truncated: it shrank while it was read")
        data.flags.writeable = False
        return data


# A read-only array of bytes, or a file.
Content: TypeAlias = Array | FileContent


def recognises(start: bytes) -> bool:
    """Whether a file that starts like this is in safetensors, even if one byte is damaged."""
    return start[4:9] == b"\0\0\0\0{" or _VERSION_KEY.encode() in start[:_ALIGNMENT]


def pieces(entries: Mapping[str, Entry]) -> Iterator[bytes | memoryview]:
    """The bytes of a file, in order, without copying its arrays."""
    # Safetensors allows no gaps, so the order has to align: the most aligned lengths go first.
    names = sorted(entries, key=lambda name: -math.gcd(entries[name].length, _ALIGNMENT))
    listed = {name: entries[name] for name in names}
    header = _header({**listed, _CHECKSUMS: Entry(UINT8, (4 * (1 + len(names)),), ())})
    checksums = [zlib.crc32(header)]
    yield header
    for entry in listed.values():
        checksum = 0
        for part in entry.parts:
            data = np.ascontiguousarray(part).reshape(-1).view(UINT8).data
            for start in range(0, len(data), _CHUNK):
                checksum = zlib.crc32(data[start : start + _CHUNK], checksum)
                yield data[start : start + _CHUNK]
        checksums.append(checksum)
    yield struct.pack(f"<{len(checksums)}I", *checksums)


def _header(entries: Mapping[str, Entry]) -> bytes:
    fields: dict[str, Any] = {METADATA: {_VERSION_KEY: str(VERSION)}}
    start = 0
    for name, entry in entries.items():
        span = [start, start + entry.length]
        fields[name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": span}
        start = span[1]
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    return struct.pack("<Q", len(text)) + text


def open_entries(
    whole: Content, label: str, *, verify: bool, only: str | None = None
) -> dict[str, Array]:
    """The read-only bytes of each entry, or of `only` one. `label` names the file in errors."""
    fields, data_start = _read_header(whole, label)
    _check_version(fields, label)
    try:
        spans = _spans(fields)
    except (KeyError, TypeError, ValueError):
        raise _corrupted(label, "its header does not describe its tensors") from None
    length = data_start + max(end for _, end in spans.values())
    if len(whole) < length:
        raise FormatError(f"{label} is truncated: it has {len(whole):,} of its {length:,} bytes")
    if len(whole) > length:
        raise _corrupted(label, f"it has {len(whole):,} bytes, where its header says {length:,}")
    entries = {
        name: whole[data_start + start : data_start + end]
        for name, (start, end) in spans.items()
        if only is None or name in (only, _CHECKSUMS)
    }
    checksums = entries.pop(_CHECKSUMS).tobytes()
    if verify:
        covered = [("its header", whole[:data_start]), *((repr(k), v) for k, v in entries.items())]
        for position, (what, data) in enumerate(covered):
            if struct.pack("<I", zlib.crc32(data.data)) != checksums[4 * position :][:4]:
                raise _corrupted(label, f"{what} does not match its checksum")
    return entries


def _corrupted(label: str, cause: str) -> FormatError:
    return FormatError(f"{label} is corrupted: {cause}")


def _read_header(content: Content, label: str) -> tuple[dict[str, Any], int]:
    """The parsed header, and the offset at which the data starts."""
    if len(content) <= 8:
        raise FormatError(f"{label} is truncated: it has only {len(content)} bytes")
    if not recognises(content[:_ALIGNMENT].tobytes()):
        raise FormatError(f"{label} is not a .samediff file, or its start is corrupted")
    end = 8 + int.from_bytes(content[:8].tobytes(), "little")
    # A header that is cut short is all text, where one with a damaged length runs into the data.
    if end > _HEADER_LIMIT or (end > len(content) and not content[8:].all()):
        raise _corrupted(label, "the length of its header is wrong")
    if end > len(content):
        raise FormatError(f"{label} is truncated: it ends within its header")
    try:
        fields = json.loads(content[8:end].tobytes().decode())
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise _corrupted(label, "its header is not a JSON object")
    return fields, end


def version_of(whole: Content, label: str) -> int:
    return _check_version(_read_header(whole, label)[0], label)


def _check_version(fields: Mapping[str, Any], label: str) -> int:
    metadata = fields.get(METADATA)
    version = metadata.get(_VERSION_KEY) if isinstance(metadata, dict) else None
    if version is None and _CHECKSUMS not in fields:
        raise FormatError(f"{label} is a safetensors file that holds no graph")
    is_number = isinstance(version, str) and version.isdecimal() and len(version) < 10
    number = int(str(version)) if is_number else 0
    if number < 1:
        raise _corrupted(label, "its header has no valid version")
    if number > VERSION:
        raise FormatError(
            f"{label} is from a newer release: it has version {number} of the format, and this "
            f"release reads up to version {VERSION}; upgrade samediff"
        )
    return number


def _spans(fields: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """Where each entry lies, in the header's order. They must fill the data without gaps."""
    spans = {}
    for name, field in fields.items():
        if name != METADATA:
            start, end = field["data_offsets"]
            if not all(type(n) is int and n >= 0 for n in (start, end, *field["shape"])):
                raise ValueError(name)
            if end - start != math.prod(field["shape"]) * _ITEM_SIZES[field["dtype"]]:
                raise ValueError(name)
            spans[name] = start, end
    starts, ends = zip(*sorted(spans.values()), strict=True)
    if starts != (0, *ends[:-1]) or _CHECKSUMS not in spans:
        raise ValueError(starts)
    return spans
