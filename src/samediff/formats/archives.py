"""Reads the members of a zip archive, within the limits. Nothing is unpacked to disk."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, Self

from samediff.core import limits
from samediff.core.errors import FormatError, UnsupportedError

ZIP_MAGIC = b"PK\3\4"
# zipfile bounds what one read inflates for these two methods alone.
BOUNDED_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
# RuntimeError is for a password, and for a feature that zipfile lacks.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError


class Archive:
    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped = zipped

    @classmethod
    def open(cls, stream: BinaryIO) -> Self | None:
        """The archive, or None if its directory cannot be read."""
        try:
            return cls(zipfile.ZipFile(stream))
        except _DAMAGE:
            return None

    @property
    def names(self) -> list[str]:
        return self._zipped.namelist()

    def starts(self, length: int) -> Iterator[bytes]:
        """The first bytes of the first few members."""
        members = self._zipped.infolist()[:8]
        return (
            self.read(x.filename, length) for x in members if x.compress_type in BOUNDED_METHODS
        )

    def read(self, name: str, length: int | None = None) -> bytes:
        """A member's bytes, or only the first `length` of them."""
        if name not in self.names:
            raise FormatError(f"the archive has no {name}")
        member = self._zipped.getinfo(name)
        if member.compress_type not in BOUNDED_METHODS:
            raise UnsupportedError(f"{name} is compressed by another method than deflate")
        length = member.file_size if length is None else length
        limits.current_usage().add_bytes(length)
        try:
            with self._zipped.open(member) as stream:
                return stream.read(length)
        except _DAMAGE as error:
            raise FormatError(f"{name} in the archive is damaged: {error}") from None
