"""Showing users' names, and writing reports."""

from __future__ import annotations

import os
import unicodedata
from pathlib import Path

from samediff.core.errors import ArgumentError, SaveError


def printable(text: str, limit: int | None = None) -> str:
    """One line that is safe in a terminal and in XML. A long text loses its middle."""
    text = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in "\ufffe\uffff" else c
        for c in text
    )
    if limit is None or len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}...{text[head + 3 - limit :]}"


def write_text(path: str | os.PathLike[str], text: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a path is needed, got {type(path).__name__}")
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SaveError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
