"""A compiled program with its weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from samediff.backends import Executable
from samediff.backends.executable import Launch, Resident, Run, compiling
from samediff.graph.graph import Tensor
from samediff.ir.program import Program
from samediff.runtime.cache import Cache
from samediff.runtime.snapshot import Snapshot, WeightVersion
from samediff.shapes.sizes import Symbol

_MAX_LAUNCHES = 256


class LoadedProgram:
    """An executable, and the graph's stored tensors that it reads."""

    def __init__(self, executable: Executable, program: Program, tensors: Sequence[Tensor]) -> None:
        self.executable, self.program, self.tensors = executable, program, tensors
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
        return functools.partial(self._launch_for(values), resident)

    def _launch_for(self, values: Mapping[Symbol, int]) -> Launch:
        key = tuple(values.values())
        launch = self._launches[key]
        if launch is None:
            launch = self.executable.at(dict(values))
            self._launches.put(key, launch)
        return launch
