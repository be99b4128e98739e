"""Process-wide switches. Each has an environment variable that gives its default."""

from __future__ import annotations

import functools
import os
from numbers import Integral
from pathlib import Path

from samediff.core.cpus import usable_cores
from samediff.core.errors import ArgumentError

MAX_THREADS = 256

_num_threads: int | None = None


def set_num_threads(count: int | None) -> None:
    """Set how many threads compiled code may use, for the whole process.

    Results do not depend on the number of threads.

    Args:
        count: From 1 to 256, or None to restore the default.

    Raises:
        ArgumentError: If `count` is not an integer in that range.

    Examples:
        >>> samediff.set_num_threads(1)
        >>> samediff.get_num_threads()
        1
        >>> samediff.set_num_threads(None)
    """
    global _num_threads
    _num_threads = None if count is None else _checked_threads(count, "the number of threads")


def get_num_threads() -> int:
    """How many threads compiled code may use.

    Returns:
        The count given to `set_num_threads`. The default is `SAMEDIFF_NUM_THREADS` if that is set,
        or else the number of physical cores that the process may use, within its container's quota.
    """
    return _num_threads or _default_threads()


def default_backend() -> str:
    return os.environ.get("SAMEDIFF_BACKEND") or "cpu"


def cache_directory() -> Path | None:
    """Where object code is cached between runs, or None if the cache is off."""
    chosen = os.environ.get("SAMEDIFF_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    import platformdirs

    return platformdirs.user_cache_path("samediff", appauthor=False)


def cache_bytes() -> int:
    """The size limit of the object code cache."""
    chosen = os.environ.get("SAMEDIFF_CACHE_MIB") or "256"
    if not chosen.isdecimal():
        raise ArgumentError(f"SAMEDIFF_CACHE_MIB must be a whole number, got {chosen!r}")
    return int(chosen) << 20


def dump_directory() -> Path | None:
    """Where to write every stage of each compile, from the primitives to the assembly."""
    chosen = os.environ.get("SAMEDIFF_DUMP_DIR")
    return Path(chosen) if chosen else None


def verifies_ir() -> bool:
    """Whether the IR is checked after each pass, as it is in the tests."""
    return os.environ.get("SAMEDIFF_VERIFY_IR") == "1"


def aliases_buffers() -> bool:
    """Whether updates and loop carries reuse their operand's memory. Results do not change."""
    return os.environ.get("SAMEDIFF_ALIASING") != "0"


def compiler_variables() -> list[tuple[str, str]]:
    """The environment variables that may change a compiled program: all but a few of ours."""
    others = ("SAMEDIFF_CACHE_", "SAMEDIFF_NUM_THREADS", "SAMEDIFF_BACKEND")
    names = (x for x in os.environ if x.startswith("SAMEDIFF_") and not x.startswith(others))
    return [(name, os.environ[name]) for name in sorted(names)]


def disabled_cpu_features() -> list[str]:
    """Prefixes of LLVM's feature names, such as `avx512`, that generated code must not use."""
    return os.environ.get("SAMEDIFF_DISABLE_CPU_FEATURES", "").replace(",", " ").split()


def _checked_threads(count: object, what: str) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(f"{what} must be an integer from 1 to {MAX_THREADS}, got {count!r}")
    return int(count)


@functools.cache
def _default_threads() -> int:
    if chosen := os.environ.get("SAMEDIFF_NUM_THREADS"):
        return _checked_threads(int(chosen) if chosen.isdigit() else chosen, "SAMEDIFF_NUM_THREADS")
    return min(usable_cores(), MAX_THREADS)
