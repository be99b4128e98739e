"""What every back end provides."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from samediff.core.dtypes import Array
from samediff.core.locks import OUTER, held_during_fork
from samediff.shapes.sizes import Symbol

# Compiling is serial; running is not.
compiling = held_during_fork(threading.RLock(), OUTER)


# Takes a tuple of anything, and gives the results, or None if those are not just the right feeds.
FastCall: TypeAlias = Callable[[tuple[Any, ...]], tuple[Array, ...] | None]


# A program's stored arrays in the form that its back end reads. It never changes once made.
Resident: TypeAlias = Any

# Offered for a result that is to stay on the GPU.
ON_DEVICE: Any = object()


class Stored(Protocol):
    """Holds one of a program's stored arrays."""

    @property
    def array(self) -> Array | None: ...

    @property
    def version(self) -> object:
        """The array, or what stands in for it, such as its place on a GPU."""

    def release(self, array: Array, rebuild: Callable[[], Array]) -> None:
        """Says that the back end can give the array again, so it need not be held."""


def arrays_of(weights: Sequence[Stored]) -> list[Array]:
    return [array for weight in weights if (array := weight.array) is not None]


class Run(Protocol):
    def __call__(
        self, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
    ) -> tuple[Array, ...]:
        """Run on dense, aligned feeds of the right types. The caller owns the results.

        `into` may offer, for each result, a dense array of its type that overlaps nothing else.
        A back end that uses one returns it. A run that fails may leave them half written.
        The cuda back end also takes its own arrays, as feeds and as offers, and `ON_DEVICE`.
        """


class Launch(Protocol):
    def __call__(
        self, resident: Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
    ) -> tuple[Array, ...]:
        """A `Run` that is yet to be given its weights."""


class Executable(Protocol):
    @property
    def can_fail(self) -> bool:
        """Whether a run could stop after it has written to an array that it was offered."""

    def prepare(self, weights: Sequence[Stored]) -> Resident:
        """Pack or upload one version of the program's stored arrays."""

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        """The program, ready to run at these sizes."""

    def shortcut(self, resident: Resident, sizes: Mapping[Symbol, int]) -> FastCall | None:
        """A quicker way to run with these weights, if there is one.

        It is given all the feeds but the last, which the program must not read.
        """

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        """Lines for `explain`."""
