"""Object code on disk, keyed by everything that could change the code for a kernel's name."""

from __future__ import annotations

import llvmlite

from samediff.backends.llvm.target import Target
from samediff.core import disk_cache

_GENERATOR = "core", "shapes", "ir", "primitives", "compiler", "backends"


def fetch(name: str, target: Target) -> bytes | None:
    """The cached object code, or None if it is missing, damaged or not to be trusted."""
    return disk_cache.fetch(_key(name, target), "o")


def keep(name: str, target: Target, code: bytes) -> None:
    disk_cache.keep(_key(name, target), "o", code)


def _key(name: str, target: Target) -> str:
    return f"{name} {target} {llvmlite.__version__} {disk_cache.source_version(*_GENERATOR)}"
