"""The interface between the runtime and the back ends."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from samediff.core.dtypes import Array
from samediff.core.locks import OUTER, held_during_fork
from samediff.shapes.sizes import Symbol

# Compiling is serial; running is not.
compiling = held_during_fork(threading.RLock(), OUTER)


# A native entry point. It takes the user's unchecked feeds and returns the results, or None if the
# feeds are not exactly of the types and shapes that it was made for.
FastCall: TypeAlias = Callable[[tuple[Any, ...]], tuple[Array, ...] | None]


# A program's stored arrays in the form that its back end reads: packed, or on a device. Immutable.
Resident: TypeAlias = Any

# In `out`, asks for a result in a new array on the back end's device.
ON_DEVICE: Any = object()


class StoredArray(Protocol):
    """Holds one of a program's stored arrays."""

    @property
    def array(self) -> Array | None: ...

    @property
    def version(self) -> object:
        """The array, or the `LazyArray` that replaces it, such as its copy on a GPU."""

    def release(self, rebuild: Callable[[], Array]) -> None:
        """Let the graph drop the array, since `rebuild` gives its elements from its packed form."""


@dataclass(frozen=True)
class EncodedWeight:
    """A `StoredArray` in a dtype that kernels can read."""

    array: Array
    version: object

    def release(self, rebuild: Callable[[], Array]) -> None:
        pass


def arrays_of(weights: Sequence[StoredArray]) -> list[Array]:
    return [array for weight in weights if (array := weight.array) is not None]


class Device(Protocol):
    """The memory of a back end that does not compute in host memory."""

    @property
    def array_type(self) -> type:
        """The back end's own arrays, which a `Run` takes as feeds and as output buffers."""

    def holds(self, data: object) -> bool:
        """Whether a user's feed is another library's array on this kind of device."""

    def borrow(self, data: Any, what: str) -> Any:
        """Such a feed as an `array_type`, without a copy if possible. `what` names it in errors."""

    def export(self, result: Any) -> Any:
        """A result that `ON_DEVICE` was requested for, as the array that the user gets."""


class Run(Protocol):
    def __call__(
        self, feeds: tuple[Array, ...], out: Sequence[Array | None] = (), /
    ) -> tuple[Array, ...]:
        """Run on dense, aligned feeds of the right types. The caller owns the results.

        `out` may hold, for each result, a dense buffer of its type that overlaps nothing else.
        A back end that uses a buffer returns it. A run that fails may leave buffers half written.
        A donated feed may be overwritten, even by a run that fails, but not by one that raises
        `GuardError`. If it comes back as a result, that result's buffer in `out` is not used.
        A back end with a `Device` also takes its own arrays, and `ON_DEVICE` in `out`.
        """


class Launch(Protocol):
    def __call__(
        self, resident: Resident, feeds: tuple[Array, ...], out: Sequence[Array | None] = (), /
    ) -> tuple[Array, ...]:
        """A `Run` that also takes the weights."""


class Executable(Protocol):
    """A program that a back end has compiled."""

    @property
    def can_fail(self) -> bool:
        """Whether a run could raise after it has written to a buffer in `out`."""

    def prepare(self, weights: Sequence[StoredArray]) -> Resident:
        """Pack or upload one version of the program's stored arrays."""

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        """The program, ready to run at these sizes."""

    def bind_fast_call(self, resident: Resident, sizes: Mapping[Symbol, int]) -> FastCall | None:
        """A native entry point for these weights and sizes, if the back end has one.

        The entry point takes all feeds but the last, the random key, which the program must not
        read.
        """

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        """Lines for `explain`."""
