"""The `.samediff` file, which docs/file-format.md specifies."""

from samediff.formats.native.container import Content, FileContent, recognises
from samediff.formats.native.reader import read_into, read_progress
from samediff.formats.native.writer import pieces

__all__ = [
    "EXTENSION",
    "Content",
    "FileContent",
    "pieces",
    "read_into",
    "read_progress",
    "recognises",
]

EXTENSION = ".samediff"
