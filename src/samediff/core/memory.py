"""Rejects allocations that cannot succeed. An overcommitting OS would grant them, then kill us."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from samediff.core import cgroups
from samediff.core.errors import AllocationError

# Allocations up to this many bytes are not checked.
UNCHECKED_BYTES = 1 << 26


def require(count: int) -> None:
    """Raise `AllocationError` if the process can never have `count` bytes."""
    if count > UNCHECKED_BYTES and count > capacity():
        raise AllocationError(
            f"cannot allocate {count:,} bytes: the process can have at most {capacity():,}"
        )


def require_addressable(shape: Sequence[int], item_size: int) -> None:
    """Check that offsets fit 64 bits, as they must even for an empty or unmaterialised array."""
    if (count := math.prod(filter(None, shape)) * item_size) > sys.maxsize:
        raise AllocationError(f"cannot allocate {count:,} bytes or more: sizes have 64 bits")


@contextlib.contextmanager
def allocating(
    shape: Sequence[int], item_size: int, *, may_be_view: bool = False
) -> Iterator[None]:
    """Wraps code that allocates an array: checks its size, and translates `MemoryError`."""
    count = math.prod(shape) * item_size
    if not may_be_view:
        require(count)
    require_addressable(shape, item_size)
    try:
        yield
    except AllocationError:
        raise
    except MemoryError as error:
        cause = f"the system refused{f' ({error})' if str(error) else ''}"
        raise AllocationError(f"cannot allocate {count:,} bytes: {cause}") from error


@functools.cache
def capacity() -> int:
    """The bytes of memory and swap that the process could have, whether or not they are free."""
    try:
        lines = Path("/proc/meminfo").read_text(encoding="ascii").splitlines()
        kibibytes = {name: int(amount) for name, amount, *_ in map(str.split, lines)}
        total, swap = 1024 * kibibytes["MemTotal:"], 1024 * kibibytes["SwapTotal:"]
    except (OSError, ValueError, KeyError):
        # Windows does not overcommit. macOS compresses memory, and adds swap as it goes.
        if not hasattr(os, "sysconf"):
            return sys.maxsize // 2
        return 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, cgroups.memory_limit() or total) + swap


def return_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MB for later use. This hands them to the system."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
