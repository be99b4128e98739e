"""The `.samediff` file, which docs/file-format.md specifies."""

from samediff.formats.native.container import recognises
from samediff.formats.native.reader import read_into
from samediff.formats.native.writer import pieces

__all__ = ["EXTENSION", "pieces", "read_into", "recognises"]

EXTENSION = ".samediff"
