"""The cache folder, which holds object code, scheduled programs and converted graphs.

A cache that is damaged, full or read-only only costs time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from samediff.core import settings
from samediff.core.origin import warn

# The extension of an entry's file.
Kind: TypeAlias = Literal["o", "program", "graph"]

_DIGEST_BYTES = 32
# Matches entries, and the partial files of killed writers. No other file is ever deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}\.(o|program|graph)(\.\w+\.part)?")
# An entry's mtime is its time of last use, to within this many seconds.
_TOUCH_AFTER_SECONDS = 3600
# Files take whole disk blocks. The tally file has one byte per block written since the last trim.
_BLOCK_BYTES, _TALLY = 4096, "samediff-tally"
# The folder is trimmed each time that this fraction of its limit has been written.
_TRIM_FRACTION = 1 / 8
_PACKAGE, _IMPORT_TIME = os.path.dirname(os.path.dirname(__file__)), time.time_ns()


def fetch(key: str, kind: Kind) -> bytes | None:
    """The entry's content, or None if it is missing, damaged or not to be trusted."""
    path = _path(key, kind)
    try:
        if path is None or not _is_safe(path.parent):
            return None
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            stored = file.read() if _is_private(status) else b""
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(path, content):
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path)
    return content


def keep(key: str, kind: Kind, content: bytes) -> None:
    """Store an entry, ignoring I/O errors."""
    path, limit = _path(key, kind), settings.cache_bytes()
    if path is None:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_safe(path.parent):
            return
        entry = _digest(path, content) + content
        _write(path, entry)
        with (path.parent / _TALLY).open("ab") as tally:
            tally.write(b"." * _blocks(len(entry)))
            if tally.tell() * _BLOCK_BYTES > limit * _TRIM_FRACTION:
                tally.truncate(0)
                _trim(path.parent, int(limit * (1 - _TRIM_FRACTION)))


def _write(path: Path, entry: bytes) -> None:
    """Write and then rename, so that another process never sees half an entry."""
    import tempfile

    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _trim(directory: Path, budget: int) -> None:
    """Evict the least recently used entries. Other processes may be deleting the same files."""
    entries = []
    for name in filter(_ENTRY_NAME.fullmatch, os.listdir(directory)):
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(directory, name))
            entries.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(entries, reverse=True):
        budget -= _blocks(size) * _BLOCK_BYTES
        if budget < 0:
            with contextlib.suppress(OSError):
                (directory / name).unlink()


def _blocks(size: int) -> int:
    return size // _BLOCK_BYTES + 1


def _is_safe(directory: Path) -> bool:
    """Whether to trust the folder. Anyone who can write there can run code in this process."""
    status = directory.stat()
    if stat.S_ISDIR(status.st_mode) and not _is_private(status):
        _warn_unsafe(directory)
        return False
    return True


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user or root can write the file. On Windows, the folder's ACL decides."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _warn_unsafe(directory: Path) -> None:
    warn(
        f"compiled code is not cached, since another user can write to {str(directory)!r}; "
        "make it yours alone (chmod 700), or set SAMEDIFF_CACHE_DIR"
    )


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _path(key: str, kind: Kind) -> Path | None:
    directory = settings.cache_directory()
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
    return None if directory is None else directory / f"{name}.{kind}"


@functools.cache
def source_version(*layers: str) -> str:
    """A hash of Python's version and of the source of these subpackages, or else of all.

    As for Python's own bytecode, a file is known by its size and the time of its last change.
    """
    files = sorted(x for layer in layers or [""] for x in _sources(layer))
    # This process may be running the code from before such a change. If there are no files, as in
    # a frozen application, nothing tells one version from another.
    now = time.time_ns()
    if not files or any(_IMPORT_TIME < changed <= now for _, _, changed in files):
        return os.urandom(_DIGEST_BYTES).hex()
    version = sys.version, sys.modules["samediff"].__version__, _PACKAGE, files
    return hashlib.sha256(ascii(version).encode()).hexdigest()


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with contextlib.suppress(OSError), os.scandir(f"{_PACKAGE}/{folder}") as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield f"{folder}/{entry.name}", status.st_size, status.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(f"{folder}/{entry.name}")


@functools.cache
def library_version(name: str) -> str:
    """Tells one installation of a library from another, without the cost of importing it."""
    with contextlib.suppress(OSError, ValueError):
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            status = os.stat(spec.origin)
            return f"{spec.origin} {status.st_size} {status.st_mtime_ns}"
    return ""
