"""Runs the graph on each batch of a Dataset, in a worker of `map_dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from samediff.core.dtypes import Array
from samediff.core.errors import FeedError, ShapeError
from samediff.core.settings import set_num_threads
from samediff.graph.graph import Graph
from samediff.graph_api.variable import fed_tensors
from samediff.runtime.function import evaluate, required_placeholders
from samediff.training.distributed.datasets import arrays_of
from samediff.training.distributed.payload import Payload


class Predictor:
    """A callable for `map_batches`. It keeps its compiled function for the life of the worker."""

    def __init__(self, payload: Payload, keep: Sequence[str], backend: str, threads: int) -> None:
        set_num_threads(threads)
        graph: Graph = payload.unpickle()
        # Otherwise every worker would make the same random draws.
        graph.random_state.reseed(None)
        self._graph, self._outputs, self._keep, self._backend = (
            graph,
            graph.outputs(),
            keep,
            backend,
        )
        self._inputs = [x.name for x in required_placeholders(self._outputs)]

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [name for name in (*self._inputs, *self._keep) if name not in batch]:
            raise FeedError(f"the Dataset has no column {missing[0]!r}, only {list(batch)}")
        rows = len(next(iter(batch.values())))
        columns = arrays_of(batch, [name for name in self._graph.feedable() if name in batch])
        found = evaluate(
            self._graph, fed_tensors(self._graph, columns), self._outputs, self._backend
        )
        results = {x.name: y for x, y in zip(self._outputs, found, strict=True)}
        for name, x in results.items():
            if x.shape[:1] != (rows,):
                raise ShapeError(
                    f"{name!r} has shape {x.shape} for a batch of {rows} rows, so it is no column"
                )
        return {name: batch[name] for name in self._keep} | results
