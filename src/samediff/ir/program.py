"""A program: the unit that a back end compiles."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.ir.value import Value


@dataclass(frozen=True)
class Program:
    """A primitive graph. `feeds` change in each call; `stored` arrays, such as weights, rarely."""

    feeds: tuple[Value, ...]
    stored: tuple[Value, ...]
    outputs: tuple[Value, ...]
