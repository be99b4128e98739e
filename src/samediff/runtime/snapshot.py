"""A consistent view of the stored arrays that a call reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.graph.lazy_arrays import LazyArray, materialise


class WeightVersion:
    """One version of a tensor's array. Later assignments to the tensor do not change it."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.version = tensor, tensor.version

    @property
    def array(self) -> Array | None:
        return None if self.version is None else materialise(self.version)

    def release(self, rebuild: Callable[[], Array]) -> None:
        if self.version is not None:
            self.version = self._tensor.release(self.version, rebuild)

    def is_same(self, other: WeightVersion) -> bool:
        mine, theirs = self.version, other.version
        return (
            mine is theirs
            or (isinstance(mine, LazyArray) and mine.represents(theirs))
            or (isinstance(theirs, LazyArray) and theirs.represents(mine))
        )


class Snapshot(dict[Tensor, WeightVersion]):
    """Weights that were read under the graph's lock, so no assignment or step splits them."""

    def __init__(self, graph: Graph, tensors: Iterable[Tensor]) -> None:
        with graph.lock:
            super().__init__({x: WeightVersion(x) for x in tensors if x.version is not None})
            self.assignments = graph.assignments

    def __missing__(self, tensor: Tensor) -> WeightVersion:
        """A tensor that the graph does not list, such as a gradient's seed, is never assigned."""
        return self.setdefault(tensor, WeightVersion(tensor))
