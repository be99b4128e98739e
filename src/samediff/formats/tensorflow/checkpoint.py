"""Reads a checkpoint: an index, and shards that hold the bytes of whole tensors or of slices."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from samediff.core import limits
from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, LimitError, SameDiffError, UnsupportedError
from samediff.formats.reading import companion
from samediff.formats.tensorflow.checksums import masked_crc
from samediff.formats.tensorflow.messages import BundleEntry, BundleHeader
from samediff.formats.tensorflow.sorted_table import read_table
from samediff.formats.tensorflow.tensors import dtype_of, fixed_shape, from_content
from samediff.runtime.arrays import frozen

_PREFIX = "variables/variables"


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Report any failure as a fault of this file, rather than of the op that needs it."""
    try:
        yield
    except LimitError:
        raise
    except (OSError, DecodeError, SameDiffError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "cause", error)
        raise FormatError(f"cannot read {file}: {cause}") from None


def _ordered(number: int) -> bytes:
    """Encode a signed number so that it sorts as bytes: its length in unary, then its digits."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")


def _slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """The index key of one slice. A UTF-8 name needs no escaping."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + name + b"\0\1" + rank + b"".join(_ordered(n) for x in extents for n in x)


def _region(extents: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """Slices for (start, length) pairs. A length of -1 means the whole axis."""
    return tuple(slice(None) if n < 0 else slice(start, start + n) for start, n in extents)


class Checkpoint:
    """The checkpoint of the SavedModel whose main file is `model_file`."""

    def __init__(self, model_file: Path, *, verify: bool) -> None:
        self._verify = verify
        self._folder, self._index = model_file.parent, model_file.parent / f"{_PREFIX}.index"
        self._located = functools.cache(functools.partial(companion, model_file))
        with _reading(self._index):
            self._entries = read_table(self._located(f"{_PREFIX}.index").read_bytes())
            header = BundleHeader.FromString(self._entries.get(b"", b""))
        if header.endianness:
            raise UnsupportedError(f"{self._index} is big-endian, which is not supported")
        self._shards = header.num_shards
        # The last tensor read, since the parts of a partitioned variable are read in a row.
        self._latest: dict[bytes, Array] = {}

    def read(self, name: bytes, part: bytes = b"") -> Array:
        """A tensor, or the `part` of it that a restore op asks for, as in "4 6 0,2:-"."""
        if name not in self._latest:
            self._latest = {name: self._whole(name)}
        whole = self._latest[name]
        if not part:
            return whole
        try:
            *shape, spans = part.split()
            pairs = [(0, -1) if x == b"-" else x.split(b",") for x in spans.split(b":")]
            if tuple(map(int, shape)) == whole.shape:
                view = whole[_region([(int(start), int(n)) for start, n in pairs])]
                limits.current_usage().add_bytes(view.nbytes)
                return frozen(view)
        except LimitError:
            raise
        except (ValueError, IndexError):
            pass
        raise FormatError(f"{part!r} is not a part of {name!r}, whose shape is {whole.shape}")

    def _entry(self, key: bytes) -> Any:
        with _reading(self._index):
            if key not in self._entries:
                raise FormatError(f"it lacks {key!r}")
            return BundleEntry.FromString(self._entries[key])

    def _whole(self, name: bytes) -> Array:
        entry = self._entry(name)
        if not entry.slices:
            return self._stored(entry)
        parts = []
        for each in entry.slices:
            extents = [(x.start, x.length if x.HasField("length") else -1) for x in each.extent]
            parts.append((_region(extents), self._stored(self._entry(_slice_key(name, extents)))))
        shape = fixed_shape(entry.shape, dtype_of(entry.dtype))
        mismatch = FormatError(f"the slices of {name!r} in {self._index} do not make up the whole")
        if sum(array.size for _, array in parts) != math.prod(shape):
            raise mismatch
        whole, is_filled = np.empty(shape, dtype_of(entry.dtype)), np.zeros(shape, bool)
        for region, array in parts:
            if len(region) != whole.ndim or whole[region].shape != array.shape:
                raise mismatch
            whole[region], is_filled[region] = array, True
        if not is_filled.all():
            raise mismatch
        whole.flags.writeable = False
        return whole

    def _stored(self, entry: Any) -> Array:
        dtype = dtype_of(entry.dtype)
        shard = f"{_PREFIX}.data-{entry.shard_id:05}-of-{self._shards:05}"
        with _reading(self._folder / shard), self._located(shard).open("rb") as stream:
            if not 0 <= entry.offset <= entry.offset + entry.size <= stream.seek(0, os.SEEK_END):
                raise FormatError("it is cut short")
            # Any number of entries may name the same bytes.
            limits.current_usage().add_bytes(entry.size)
            stream.seek(entry.offset)
            content = stream.read(entry.size)
            if self._verify and masked_crc(content) != entry.crc32c:
                raise FormatError("it is damaged: a checksum is wrong")
            return from_content(content, dtype, fixed_shape(entry.shape, dtype))
