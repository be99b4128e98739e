"""A compiled program with its weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from samediff.backends import Executable
from samediff.backends.executable import Launch, Resident, Run, compiling
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError, CapacityError
from samediff.graph.graph import Tensor
from samediff.ir.program import Program
from samediff.runtime.snapshot import Snapshot, Weight
from samediff.shapes.sizes import Symbol

_FIRST_CAPACITY = 32
_MAX_LAUNCHES = 256


class Loaded:
    """An executable, and the graph's tensors that it reads."""

    def __init__(
        self,
        executable: Executable,
        program: Program,
        tensors: Sequence[Tensor],
        capacities: Sequence[Symbol],
    ) -> None:
        self.executable, self.program, self.tensors = executable, program, tensors
        self.capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._latest: tuple[list[Weight], Resident] | None = None
        self._launches: dict[tuple[int, ...], Launch] = {}

    def resident(self, snapshot: Snapshot) -> Resident:
        """The snapshot's weights as the back end reads them, prepared again only if they differ."""
        weights = [snapshot[x] for x in self.tensors]
        if (latest := self._latest_if_of(weights)) is None:
            # One thread at a time, so that several do not pack the same weights.
            with compiling:
                if (latest := self._latest_if_of(weights)) is None:
                    latest = self._latest = weights, self.executable.prepare(weights)
        return latest[1]

    def _latest_if_of(self, weights: list[Weight]) -> tuple[list[Weight], Resident] | None:
        latest = self._latest
        return latest if latest and all(map(Weight.is_same, latest[0], weights)) else None

    def at(self, values: Mapping[Symbol, int], resident: Resident) -> Run:
        if self.capacities:
            return functools.partial(self._run_until_it_fits, values, resident)
        return functools.partial(self._at(values), resident)

    def _at(self, values: Mapping[Symbol, int]) -> Launch:
        key = tuple(values.values())
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) >= _MAX_LAUNCHES:
                self._launches.clear()
            launch = self._launches[key] = self.executable.at(dict(values))
        return launch

    def _run_until_it_fits(
        self,
        values: Mapping[Symbol, int],
        resident: Resident,
        feeds: tuple[Array, ...],
        into: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        """A program changes nothing but its results, so it can simply be started again."""
        is_inherited = any(x != _FIRST_CAPACITY for x in self.capacities.values())
        while True:
            try:
                return self._at({**values, **self.capacities})(resident, feeds, into)
            except CapacityError as error:
                self.capacities[error.capacity] = error.needed + error.needed // 2
            except AllocationError:
                # One call's long loop must not make every later call too large.
                self.capacities = dict.fromkeys(self.capacities, _FIRST_CAPACITY)
                if not is_inherited:
                    raise
                is_inherited = False
