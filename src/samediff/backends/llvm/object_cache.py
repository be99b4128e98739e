"""Object code on disk. A cache that is damaged, full or read-only only costs a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from pathlib import Path

import llvmlite

import samediff.core
from samediff.backends.llvm.target import Target
from samediff.core import settings
from samediff.core.origin import warn

_DIGEST_BYTES = 32
# Matches entries, and the partial files of killed writers. No other file is ever deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}\.o(\.\w+\.part)?")
# An entry's mtime is its time of last use, to within this many seconds.
_TOUCH_AFTER_SECONDS = 3600
# Files take whole disk blocks. The tally file has one byte per block written since the last trim.
_BLOCK_BYTES, _TALLY = 4096, "samediff-tally"
# The folder is trimmed each time that this fraction of its limit has been written.
_TRIM_FRACTION = 1 / 8


def fetch(name: str, target: Target) -> bytes | None:
    """The cached object code, or None if it is missing, damaged or not to be trusted."""
    path = _path(name, target)
    try:
        if path is None or not _is_safe(path.parent):
            return None
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            stored = file.read() if _is_private(status) else b""
    except OSError:
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(path, code):
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path)
    return code


def keep(name: str, target: Target, code: bytes) -> None:
    """Store object code in the cache, ignoring I/O errors."""
    path, limit = _path(name, target), settings.cache_bytes()
    if path is None:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_safe(path.parent):
            return
        entry = _digest(path, code) + code
        _write(path, entry)
        with (path.parent / _TALLY).open("ab") as tally:
            tally.write(b"." * _blocks(len(entry)))
            if tally.tell() * _BLOCK_BYTES > limit * _TRIM_FRACTION:
                tally.truncate(0)
                _trim(path.parent, int(limit * (1 - _TRIM_FRACTION)))


def _write(path: Path, entry: bytes) -> None:
    """Write and then rename, so that another process never sees half an entry."""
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


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _path(name: str, target: Target) -> Path | None:
    directory = settings.cache_directory()
    key = hashlib.sha256(f"{name} {target} {_generator_version()}".encode()).hexdigest()
    return None if directory is None else directory / f"{key[:40]}.o"


@functools.cache
def _generator_version() -> str:
    """A hash of everything that could change the code for a kernel of the same name."""
    package = Path(samediff.core.__file__).parents[1]
    digest = hashlib.sha256(f"{llvmlite.__version__} {sys.version}".encode())
    for layer in ("core", "shapes", "ir", "primitives", "compiler", "backends"):
        for source in sorted((package / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
