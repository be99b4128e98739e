"""A program: the unit that a back end compiles."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.ir.size_statements import is_statement
from samediff.ir.value import Value


@dataclass(frozen=True)
class Program:
    """A primitive graph. `feeds` change in each call; `stored` arrays, such as weights, rarely."""

    feeds: tuple[Value, ...]
    stored: tuple[Value, ...]
    # The results, and then any size statements.
    outputs: tuple[Value, ...]
    # The positions of the feeds that a run may overwrite. Each comes back as the result that
    # updates it, or else as the first result left of its dtype and shape, if there is one.
    donated: tuple[int, ...] = ()

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(x for x in self.outputs if not is_statement(x))
