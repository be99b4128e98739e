"""What a back end is given to compile."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.primitives import Value


@dataclass(frozen=True)
class Program:
    """A primitive graph. `feeds` change in each call; `stored` arrays, such as weights, rarely."""

    feeds: tuple[Value, ...]
    stored: tuple[Value, ...]
    outputs: tuple[Value, ...]
