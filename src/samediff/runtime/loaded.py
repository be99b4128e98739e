"""A compiled program with its weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from samediff.backends import Executable
from samediff.backends.executable import Launch, Resident, Run, compiling
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError
from samediff.graph.graph import Tensor
from samediff.ir.program import Program
from samediff.runtime.cache import Cache
from samediff.runtime.snapshot import Snapshot, WeightVersion
from samediff.shapes.capacity import CapacityError
from samediff.shapes.sizes import Symbol

_FIRST_CAPACITY = 32
_MAX_LAUNCHES = 256


class LoadedProgram:
    """An executable, and the graph's stored tensors that it reads.

    `capacities` sizes the buffers whose length is known only after a run, such as a loop's
    residuals.
    """

    def __init__(
        self,
        executable: Executable,
        program: Program,
        tensors: Sequence[Tensor],
        capacities: Sequence[Symbol],
    ) -> None:
        self.executable, self.program, self.tensors = executable, program, tensors
        self.capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._latest: tuple[list[WeightVersion], Resident] | None = None
        self._launches: Cache[tuple[int, ...], Launch] = Cache(_MAX_LAUNCHES)

    def resident(self, snapshot: Snapshot) -> Resident:
        """The snapshot's weights in the back end's form, prepared again only if they changed."""
        weights = [snapshot[x] for x in self.tensors]
        if (latest := self._latest_for(weights)) is None:
            # One thread at a time, so that several do not pack the same weights.
            with compiling:
                if (latest := self._latest_for(weights)) is None:
                    latest = self._latest = weights, self.executable.prepare(weights)
        return latest[1]

    def _latest_for(
        self, weights: list[WeightVersion]
    ) -> tuple[list[WeightVersion], Resident] | None:
        latest = self._latest
        return latest if latest and all(map(WeightVersion.is_same, latest[0], weights)) else None

    def at(self, values: Mapping[Symbol, int], resident: Resident) -> Run:
        """The program, bound to these sizes and weights."""
        if self.capacities:
            return functools.partial(self._run_growing_capacities, values, resident)
        return functools.partial(self._launch_for(values), resident)

    def _launch_for(self, values: Mapping[Symbol, int]) -> Launch:
        key = tuple(values.values())
        launch = self._launches[key]
        if launch is None:
            launch = self.executable.at(dict(values))
            self._launches.put(key, launch)
        return launch

    def _run_growing_capacities(
        self,
        values: Mapping[Symbol, int],
        resident: Resident,
        feeds: tuple[Array, ...],
        out: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        """Run, and on overflow run again with more capacity: a program changes only its results."""
        grew_earlier = any(x != _FIRST_CAPACITY for x in self.capacities.values())
        while True:
            try:
                return self._launch_for({**values, **self.capacities})(resident, feeds, out)
            except CapacityError as error:
                self.capacities[error.capacity] = error.needed + error.needed // 2
            except AllocationError:
                # One call's long loop must not make every later call too large.
                self.capacities = dict.fromkeys(self.capacities, _FIRST_CAPACITY)
                if not grew_earlier:
                    raise
                grew_earlier = False
