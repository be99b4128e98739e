"""A compiled program with its weights."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from samediff.backends import Executable
from samediff.backends.executable import Run, compiling
from samediff.compiler.program import Program
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError, CapacityError
from samediff.core.graph import Tensor
from samediff.core.released import StandIn, array_behind
from samediff.core.sizes import Symbol

_FIRST_CAPACITY = 32
_MAX_RUNS = 256


class _Weight:
    """A tensor's array as it is now. Another thread may assign to the tensor meanwhile."""

    def __init__(self, tensor: Tensor, version: Array | StandIn | None) -> None:
        self._tensor, self.version = tensor, version

    @property
    def array(self) -> Array | None:
        return None if self.version is None else array_behind(self.version)

    def release(self, array: Array, rebuild: Callable[[], Array]) -> None:
        if self.version is array:
            self.version = self._tensor.release(array, rebuild)


def _is_same(old: object, new: object) -> bool:
    return new is old or (isinstance(new, StandIn) and new.stands_for(old))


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
        self._versions: list[object] | None = None
        self._runs: dict[tuple[int, ...], Run] = {}
        self.refresh()

    def refresh(self) -> None:
        if not self._is_fresh():
            # One thread at a time, or a slow one would put older weights in place of newer ones.
            with compiling:
                if not self._is_fresh():
                    # One call that runs no bytecode, so no training step can come between.
                    versions = list(map(operator.itemgetter("array"), map(vars, self._tensors)))
                    weights = list(map(_Weight, self._tensors, versions))
                    del versions  # so that each array is freed as soon as it is packed
                    self.executable.store(weights)
                    self._versions = [weight.version for weight in weights]

    def _is_fresh(self) -> bool:
        return self._versions is not None and all(
            _is_same(old, x.version) for old, x in zip(self._versions, self._tensors, strict=True)
        )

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
        is_inherited = any(x != _FIRST_CAPACITY for x in self.capacities.values())
        while True:
            try:
                return self._at({**values, **self.capacities})(feeds, into)
            except CapacityError as error:
                self.capacities[error.capacity] = error.needed + error.needed // 2
            except AllocationError:
                # One call's long loop must not make every later call too large.
                self.capacities = dict.fromkeys(self.capacities, _FIRST_CAPACITY)
                if not is_inherited:
                    raise
                is_inherited = False
