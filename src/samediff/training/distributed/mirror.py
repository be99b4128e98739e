"""While the workers are ahead, the driver's graph holds stand-ins that fetch when read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.graph.lazy_arrays import PrepackedArray
from samediff.training.distributed.replica import Snapshot


class Mirror:
    """It stands in from when it is made until it is filled. `fetch` must fill it."""

    def __init__(
        self,
        graph: Graph,
        weights: Sequence[Tensor],
        statistics: Sequence[Tensor],
        fetch: Callable[[], None],
    ) -> None:
        self._graph, self._fetch = graph, fetch
        self._snapshot: Snapshot | None = None
        self._arrays = {x: _Array(self, x.name) for x in (*weights, *statistics)}
        self._states = {x: _State(self, x.name) for x in weights}
        self.names = [x.name for x in self._arrays]

    def stand_in(self, sent: Snapshot) -> None:
        """A weight that was assigned since the workers were `sent` theirs keeps that value."""
        for tensor, array in self._arrays.items():
            if tensor.array is sent.arrays[tensor.name]:
                vars(tensor)["array"] = array
        for weight in self._states:
            weight.is_trained = True
        self._graph.updater_state.update(self._states)

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._fetch()
        assert self._snapshot is not None
        return self._snapshot

    def fill(self, snapshot: Snapshot) -> None:
        """What the user has assigned in the meantime stays."""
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


class _Array(PrepackedArray):
    def __init__(self, mirror: Mirror, name: str) -> None:
        self._mirror, self._name = mirror, name

    def stands_for(self, array: object) -> bool:
        return False

    def array(self) -> Array:
        return self._mirror.snapshot().arrays[self._name]


class _State(Mapping[str, Array]):
    def __init__(self, mirror: Mirror, name: str) -> None:
        self._mirror, self.name = mirror, name

    def __getitem__(self, key: str) -> Array:
        return self._mirror.snapshot().states[self.name][key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._mirror.snapshot().states.get(self.name, ()))

    def __len__(self) -> int:
        return sum(1 for _ in self)
