"""Replaces a file atomically: a reader sees the whole old file or the whole new one."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from samediff.core.errors import SaveError


def write_atomically(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    try:
        # A symbolic link is kept, and its target is replaced.
        _replace(Path(os.path.realpath(path)), pieces)
    except OSError as error:
        failure = SaveError(f"cannot save {path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


def _replace(target: Path, pieces: Iterable[bytes | memoryview]) -> None:
    if target.exists() and not target.is_file():
        raise OSError(errno.EEXIST, "it exists, and is not a regular file")
    # Beside the target, since a rename is atomic only within one file system.
    partial = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            stream.writelines(pieces)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
