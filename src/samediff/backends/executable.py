"""What every back end provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from samediff.core.dtypes import Array
from samediff.core.sizes import Symbol


class Run(Protocol):
    def __call__(
        self, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
    ) -> tuple[Array, ...]:
        """Run on dense, aligned feeds of the right types. The caller owns the results.

        `into` may offer, for each result, a dense array of its type that overlaps nothing else.
        A back end that uses one returns it.
        """


class Executable(Protocol):
    def store(self, arrays: Sequence[Array]) -> None:
        """Take the program's stored arrays: before the first run, and whenever one changes."""

    def at(self, sizes: Mapping[Symbol, int]) -> Run:
        """The program, ready to run at these sizes."""

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        """Lines for `explain`."""
