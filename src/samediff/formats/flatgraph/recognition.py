"""Tells a `.fb` file, and SameDiff's newer containers, by their content."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.codec import decode
from samediff.formats.flatgraph.schema import FlatGraph

_SDNB = b"SDNB"


def parse(content: bytes, file: Path) -> FlatGraph | None:
    """The graph, or None if these bytes are not one."""
    kind = ".sdnb" if content.startswith(_SDNB) else ".sdz" if _is_sdz(content) else None
    if kind:
        raise UnsupportedError(
            f"{file} is in SameDiff's {kind} format, which is not supported; "
            "write a .fb file from Java with asFlatFile"
        )
    return decode(content)


def _is_sdz(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return any(archive.open(entry).read(4) == _SDNB for entry in archive.infolist())
    except Exception:  # a damaged archive has many ways to fail
        return False
