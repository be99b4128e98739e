"""A compiled program with its weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from samediff.backends import Executable
from samediff.backends.executable import Run
from samediff.compiler.program import Program
from samediff.core.dtypes import Array
from samediff.core.errors import CapacityError
from samediff.core.graph import Tensor
from samediff.core.sizes import Symbol

_FIRST_CAPACITY = 32
_MAX_RUNS = 256


class Loaded:
    """An executable, and the graph's arrays that it reads."""

    def __init__(
        self,
        executable: Executable,
        program: Program,
        tensors: Sequence[Tensor],
        capacities: Sequence[Symbol],
    ) -> None:
        self.executable, self.program, self._tensors = executable, program, tensors
        self.capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._arrays: list[Array] | None = None
        self._runs: dict[tuple[int, ...], Run] = {}
        self.refresh()

    def refresh(self) -> None:
        arrays = [tensor.array for tensor in self._tensors if tensor.array is not None]
        if self._arrays is None or any(
            a is not b for a, b in zip(arrays, self._arrays, strict=True)
        ):
            self.executable.store(arrays)
            self._arrays = arrays

    def at(self, values: Mapping[Symbol, int]) -> Run:
        return (
            functools.partial(self._run_until_it_fits, values)
            if self.capacities
            else self._at(values)
        )

    def _at(self, values: Mapping[Symbol, int]) -> Run:
        key = tuple(values.values())
        run = self._runs.get(key)
        if run is None:
            if len(self._runs) >= _MAX_RUNS:
                self._runs.clear()
            run = self._runs[key] = self.executable.at(dict(values))
        return run

    def _run_until_it_fits(
        self,
        values: Mapping[Symbol, int],
        feeds: tuple[Array, ...],
        into: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        """A program changes nothing but its results, so it can simply be started again."""
        while True:
            try:
                return self._at({**values, **self.capacities})(feeds, into)
            except CapacityError as error:
                self.capacities[error.capacity] = error.needed + error.needed // 2
