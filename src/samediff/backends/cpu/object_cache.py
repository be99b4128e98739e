"""Object code on disk. A cache that is damaged, full or read-only only costs a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import llvmlite

import samediff.core
from samediff.backends.cpu.target import Target
from samediff.core import settings

_DIGEST_BYTES = 32


def fetch(name: str, target: Target) -> bytes | None:
    path = _path(name, target)
    try:
        stored = path.read_bytes() if path else b""
    except OSError:
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if path and digest == _digest(path, code) else None


def keep(name: str, target: Target, code: bytes) -> None:
    path = _path(name, target)
    if path is None:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Renamed into place, so that another process never sees half an entry.
        handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(path, code) + code)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)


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
    for layer in ("core", "primitives", "compiler", "backends"):
        for source in sorted((package / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
