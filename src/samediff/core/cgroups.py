"""The limits that Linux's control groups, of either version, put on this process."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def cpu_quota(root: Path = _ROOT) -> float | None:
    """How many CPUs' worth of time the process may use, if that is limited."""
    limits = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu", root)
    )
    return min((x[0] / x[1] for x in limits if len(x) == 2), default=None)


def memory_limit(root: Path = _ROOT) -> int | None:
    folders, names = _folders("memory", root), ("memory.max", "memory.limit_in_bytes")
    return min((n for x in folders for name in names for n in _numbers(x, name)), default=None)


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """The process's group and those above it, as far as they are mounted. All of them limit it."""
    groups: dict[str, PurePosixPath] = {}
    for _, controllers, path in re.findall(
        r"(?m)^(\d+):(.*?):(.*)", _text(root / "proc/self/cgroup")
    ):
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = _text(root / "proc/self/mountinfo")
    for top, place, kind, options in re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) /(\S*) .*- (cgroup2?) \S+ (\S+)$", mounts
    ):
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            group, top = groups[kind], _unescaped(top)
            # A container may be told the host's name for its group, and see only that group.
            below = group.relative_to(top).parts if group.is_relative_to(top) else ()
            for depth in range(len(below) + 1):
                yield root.joinpath(_unescaped(place), *below[:depth])


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files. There are none if a limit is "max" or -1."""
    words = [word for name in names for word in _text(folder / name).split()]
    return list(map(int, words)) if all(x.isdecimal() and int(x) for x in words) else []


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
