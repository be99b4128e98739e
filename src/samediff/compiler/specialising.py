"""Questions about sizes whose answers only choose the faster of two valid programs.

A size that is known before the call is asked about by a guard. Any other gets the general program.
"""

from __future__ import annotations

from samediff.shapes import guards, sizes
from samediff.shapes.shape_env import compiling_env
from samediff.shapes.sizes import Size


def _can_guard(size: Size) -> bool:
    return compiling_env() is not None and sizes.when_known(size) == "before"


def is_at_most(size: Size, limit: int) -> bool:
    return guards.at_most(size, limit) if _can_guard(size) else sizes.bounds(size)[1] <= limit


def specialised(size: Size) -> int | None:
    """The size as a number, for which alone the program is then valid."""
    if isinstance(size, int):
        return size
    return guards.concrete(size, guess=0) if _can_guard(size) else None
