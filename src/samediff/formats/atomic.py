"""Replaces a file atomically: a reader sees the whole old file or the whole new one."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from samediff.core.errors import SaveError


def write_atomically(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with replacing(path) as partial, partial.open("wb") as stream:
        stream.writelines(pieces)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` unless the block raises."""
    try:
        # A symbolic link is kept, and its target is replaced.
        yield from _replace(Path(os.path.realpath(path)))
    except OSError as error:
        failure = SaveError(f"cannot save {path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


def _replace(target: Path) -> Iterator[Path]:
    if target.exists() and not target.is_file():
        raise OSError(errno.EEXIST, "it exists, and is not a regular file")
    # Beside the target, since a rename is atomic only within one file system.
    partial = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            # As private as the target from the start, but writable until it is complete.
            with contextlib.suppress(OSError):
                partial.chmod(stat.S_IMODE(target.stat().st_mode) | stat.S_IWUSR)
            yield partial
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(target, partial)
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
