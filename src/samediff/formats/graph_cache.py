"""Converted graphs on disk, so that loading a model again neither parses nor converts it.

An entry holds the graph without its large arrays, which are always read from the model's files. It
is used only if those files have the same content: checked by SHA-256, and by CRC-32C for the bytes
of the large arrays, which a conversion seldom looks at and which would take too long.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from samediff.core import disk_cache, settings
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import UINT8, Array, DType
from samediff.core.origin import SourceLine, user_line
from samediff.formats.reading import companion
from samediff.graph.graph import Graph, Tensor
from samediff.runtime import pickling
from samediff.runtime.program_cache import environment

# A smaller graph is converted in a few hundredths of a second.
_LEAST_TENSORS = 64
# The most that is stored, or hashed, beside the large arrays.
_MOST_BYTES = 1 << 24
_PLAIN = dict, list, set, int, str, type(None)


class _Span(NamedTuple):
    """An array that is a range of a file. `location` is relative to the model's folder."""

    location: str
    start: int
    dtype: DType
    shape: tuple[int, ...]


class _Reads(NamedTuple):
    # For each location: the file, and its status when it was first read.
    files: dict[str, tuple[Path, os.stat_result]]
    arrays: list[tuple[_Span, weakref.ref[Array]]]


_reads: ContextVar[_Reads | None] = ContextVar("reads", default=None)
_is_enabled = True


def disable() -> None:
    """Stop using the cache in this process, since a conversion may now run a user's code."""
    global _is_enabled
    _is_enabled = False


def note_file(location: str, file: Path, status: os.stat_result) -> None:
    """A reader must report each file that it reads."""
    if reads := _reads.get():
        reads.files.setdefault(location, (file, status))


def note_array(location: str, start: int, array: Array) -> None:
    """A reader may report an array that is just the bytes of a file from `start` on."""
    if reads := _reads.get():
        reads.arrays.append((_Span(location, start, array.dtype, array.shape), weakref.ref(array)))


def restore(graph: Graph, file: Path) -> bool:
    """Fill an empty graph from the cache, if that has this file."""
    if (key := _key(file)) is None or (entry := disk_cache.fetch(key, "graph")) is None:
        return False
    try:
        reader = pickling.Reader(entry, [graph])
        locations, spans, digest = reader.read()
        files = {x: companion(file, x) for x in locations}
        arrays: dict[int, Array] = {}
        if _digest(files, spans, arrays) != digest:
            return False
        reader.given += (arrays[number] for number in range(len(spans)))
        state = reader.read()
    except Exception:  # if the model is at fault, converting it will say how
        return False
    vars(graph).update(state)
    return True


@contextlib.contextmanager
def keeping(graph: Graph, file: Path, status: os.stat_result) -> Iterator[None]:
    """Cache what is added to an empty graph in this context, from a file that had this status."""
    reads = _Reads({file.name: (file, status)}, [])
    with scoped_value(_reads, reads):
        yield
    if len(graph.tensors) >= _LEAST_TENSORS and (key := _key(file)):
        most = min(_MOST_BYTES, settings.cache_bytes() // 8)
        try:
            entry = _entry(graph, reads, most)
        except Exception:  # it holds a closure, or is too large
            return
        if entry is not None:
            disk_cache.keep(key, "graph", entry)


def _entry(graph: Graph, reads: _Reads, most_bytes: int) -> bytes | None:
    alive = [
        (span, array) for span, reference in reads.arrays if (array := reference()) is not None
    ]
    spans, arrays = [span for span, _ in alive], [array for _, array in alive]
    files = {location: file for location, (file, _) in reads.files.items()}
    digest = _digest(files, spans, dict(enumerate(arrays)))
    if any(_version(os.stat(file)) != _version(status) for file, status in reads.files.values()):
        return None
    empty = vars(Graph(graph.backend))
    changed = {x: y for x, y in vars(graph).items() if isinstance(y, _PLAIN) and y != empty[x]}
    changed.pop("inferred", None)
    writer = _Writer([graph, *arrays], most_bytes)
    writer.write((list(reads.files), spans, digest))
    return writer.write(changed)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _key(file: Path) -> str | None:
    if settings.cache_directory() is None or not _is_enabled or not file.is_file():
        return None
    libraries = disk_cache.library_version("onnx")
    return f"{file.name!r} {os.path.realpath(file)!r} {libraries} {environment()}"


def _digest(files: dict[str, Path], spans: Sequence[_Span], arrays: dict[int, Array]) -> bytes:
    """A hash of the files. `arrays` holds the spans' arrays by position, and gains the rest."""
    digest, room = hashlib.sha256(), _MOST_BYTES
    in_order = sorted(enumerate(spans), key=lambda pair: pair[1].start)
    for location, file in files.items():
        with file.open("rb") as stream:
            covered, gaps = 0, []
            for number, span in (x for x in in_order if x[1].location == location):
                if number not in arrays:
                    stream.seek(span.start)
                    content = stream.read(math.prod(span.shape) * span.dtype.itemsize)
                    arrays[number] = np.frombuffer(content, span.dtype).reshape(span.shape)
                digest.update(google_crc32c.value(arrays[number].ravel().view(UINT8)).to_bytes(4))
                gaps.append(range(covered, span.start))
                covered = max(covered, span.start + arrays[number].nbytes)
            size = stream.seek(0, os.SEEK_END)
            digest.update(size.to_bytes(8))
            for gap in (*gaps, range(covered, size)):
                if (room := room - len(gap)) < 0:
                    raise ValueError("too much of the file is not arrays")
                stream.seek(gap.start)
                digest.update(stream.read(len(gap)))
    return digest.digest()


class _Writer(pickling.Writer):
    def state_of(self, item: Any) -> object:
        return vars(item) | {"handle": None} if isinstance(item, Tensor) else super().state_of(item)

    def reduced(self, item: Any) -> Any:
        return (user_line, ()) if isinstance(item, SourceLine) else super().reduced(item)
