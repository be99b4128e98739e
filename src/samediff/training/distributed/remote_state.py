"""While the workers hold newer state, the driver's graph holds proxies that fetch it when read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from samediff.core.dtypes import Array
from samediff.graph.lazy_arrays import PrepackedArray
from samediff.training.distributed.replica import StateSnapshot
from samediff.training.plan import Plan


class RemoteState:
    """Proxies for the workers' weights, statistics and updater state.

    They are in the graph from `install` until `fill`. `fetch` must call `fill`.
    """

    def __init__(self, plan: Plan, fetch: Callable[[], None]) -> None:
        self._graph, self._fetch = plan.graph, fetch
        self._snapshot: StateSnapshot | None = None
        self._arrays = {x: _RemoteArray(self, x.name) for x in (*plan.weights, *plan.statistics)}
        self._states = {x: _RemoteUpdaterState(self, x.name) for x in plan.weights}
        self.names = [x.name for x in self._arrays]

    def install(self, sent: StateSnapshot) -> None:
        """Put the proxies in the graph, except for weights assigned since `sent` was taken."""
        for tensor, array in self._arrays.items():
            if tensor.array is sent.arrays[tensor.name]:
                vars(tensor)["array"] = array
        for weight in self._states:
            weight.is_trained = True
        self._graph.updater_state.update(self._states)

    def snapshot(self) -> StateSnapshot:
        if self._snapshot is None:
            self._fetch()
        assert self._snapshot is not None
        return self._snapshot

    def fill(self, snapshot: StateSnapshot) -> None:
        """Replace the proxies that are still in the graph with the snapshot's arrays."""
        self._snapshot = snapshot
        states = self._graph.updater_state
        for tensor, array in self._arrays.items():
            if tensor.version is array:
                tensor.array = array.array()
        for tensor, state in self._states.items():
            if states.get(tensor) is state:
                if state.name in snapshot.states:
                    states[tensor] = snapshot.states[state.name]
                else:
                    del states[tensor]


class _RemoteArray(PrepackedArray):
    def __init__(self, remote: RemoteState, name: str) -> None:
        self._remote, self._name = remote, name

    def represents(self, array: object) -> bool:
        return False

    def array(self) -> Array:
        return self._remote.snapshot().arrays[self._name]


class _RemoteUpdaterState(Mapping[str, Array]):
    def __init__(self, remote: RemoteState, name: str) -> None:
        self._remote, self.name = remote, name

    def __getitem__(self, key: str) -> Array:
        return self._remote.snapshot().states[self.name][key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._remote.snapshot().states.get(self.name, ()))

    def __len__(self) -> int:
        return sum(1 for _ in self)
