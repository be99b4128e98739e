"""Writes drawings and traces to files."""

from __future__ import annotations

import os
from pathlib import Path

from samediff.core.errors import ArgumentError, SaveError


def write_text(path: str | os.PathLike[str], text: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a path is needed, got {type(path).__name__}")
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SaveError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
