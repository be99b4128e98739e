"""Reads a sorted table in LevelDB's format, which a checkpoint's index is.

The file ends with the position of an index block, whose values are the positions of data blocks.
"""

from __future__ import annotations

from collections.abc import Iterator

from samediff.core import limits
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.tensorflow.checksums import masked_crc
from samediff.formats.wire import read_varints

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48


def read_table(content: bytes) -> dict[bytes, bytes]:
    if len(content) < _FOOTER_SIZE or not content.endswith(_MAGIC):
        raise FormatError("it is not a checkpoint's index, or it is cut short")
    (_, _, *index), _ = read_varints(content[-_FOOTER_SIZE:], 0, 4)
    blocks = (read_varints(handle, 0, 2)[0] for _, handle in _entries(_block(content, *index)))
    return dict(entry for handle in blocks for entry in _entries(_block(content, *handle)))


def _block(content: bytes, start: int, size: int) -> bytes:
    """Read a block. It is followed by a compression byte and a checksum of both."""
    end = start + size
    checksum = content[end + 1 : end + 5]
    if masked_crc(content[start : end + 1]).to_bytes(4, "little") != checksum:
        raise FormatError("it is damaged: a checksum is wrong")
    limits.current_usage().add_bytes(size)
    if content[end]:
        raise UnsupportedError("it is compressed, which is not supported")
    return content[start:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A block's entries. Keys are prefix-compressed; restart offsets and their count come last."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position = b"", 0
    while position < end:
        (shared, own, size), start = read_varints(block, position, 3)
        key, position = key[:shared] + block[start : start + own], start + own + size
        limits.current_usage().add_bytes(len(key))
        yield key, block[start + own : position]
    if position != end:
        raise FormatError("an entry runs past the end of its block")
