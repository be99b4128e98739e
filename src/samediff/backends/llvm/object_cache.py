"""Object code on disk. A cache that is damaged, full or read-only only costs a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import tempfile
import time
from pathlib import Path

import llvmlite

import samediff.core
from samediff.backends.llvm.target import Target
from samediff.core import settings
from samediff.core.origin import warn

_DIGEST_BYTES = 32
# Entries, and what a writer that was killed left behind. Nothing else is ever deleted.
_OURS = re.compile(r"[0-9a-f]{40}\.o(\.\w+\.part)?")
# An entry's time says when it was last used, to within this many seconds.
_USE_NOTED_AFTER = 3600
# Files take whole blocks. The tally has a byte for each block written since the last trim.
_BLOCK_BYTES, _TALLY = 4096, "samediff-tally"
# The folder is listed only after this part of its limit has been written.
_SLACK = 1 / 8


def fetch(name: str, target: Target) -> bytes | None:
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
    if time.time() - status.st_mtime > _USE_NOTED_AFTER:
        with contextlib.suppress(OSError):
            os.utime(path)
    return code


def keep(name: str, target: Target, code: bytes) -> None:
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
            if tally.tell() * _BLOCK_BYTES > limit * _SLACK:
                tally.truncate(0)
                _trim(path.parent, int(limit * (1 - _SLACK)))


def _write(path: Path, entry: bytes) -> None:
    """Renamed into place, so that another process never sees half an entry."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _trim(directory: Path, room: int) -> None:
    """Keep what was used last. Other processes may be deleting the same files."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(directory)):
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(directory, name))
            entries.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(entries, reverse=True):
        room -= _blocks(size) * _BLOCK_BYTES
        if room < 0:
            with contextlib.suppress(OSError):
                (directory / name).unlink()


def _blocks(size: int) -> int:
    return size // _BLOCK_BYTES + 1


def _is_safe(directory: Path) -> bool:
    """Whoever can write there could make this process run any code."""
    status = directory.stat()
    if stat.S_ISDIR(status.st_mode) and not _is_private(status):
        _warn_of(directory)
        return False
    return True


def _is_private(status: os.stat_result) -> bool:
    """Root can do anything anyway. On Windows, the user's cache folder has its own protection."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _warn_of(directory: Path) -> None:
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
    """Changes with anything that could change the code for a kernel of the same name."""
    package = Path(samediff.core.__file__).parents[1]
    digest = hashlib.sha256(
        f"{llvmlite.__version__} {tuple.__basicsize__} {object.__basicsize__}".encode()
    )
    for layer in ("core", "shapes", "ir", "primitives", "compiler", "backends"):
        for source in sorted((package / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
