"""Runs the graph on each batch of a Dataset, in a worker of `map_dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from samediff.core.dtypes import Array
from samediff.core.errors import FeedError, ShapeError
from samediff.core.settings import set_num_threads
from samediff.graph.graph import Graph
from samediff.runtime.function import Function, required_placeholders
from samediff.training.distributed.datasets import arrays_of
from samediff.training.distributed.payload import Payload


class Predictor:
    """A callable for `map_batches`. It keeps its compiled function for the life of the worker."""

    def __init__(self, payload: Payload, keep: Sequence[str], backend: str, threads: int) -> None:
        set_num_threads(threads)
        graph: Graph = payload.unpickle()
        # Otherwise every worker would make the same random draws.
        graph.random_state.reseed(None)
        outputs = graph.outputs()
        inputs = required_placeholders(outputs)
        self._inputs, self._outputs = [x.name for x in inputs], [x.name for x in outputs]
        self._function, self._keep = Function(graph, inputs, outputs, backend), keep

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [name for name in (*self._inputs, *self._keep) if name not in batch]:
            raise FeedError(f"the Dataset has no column {missing[0]!r}, only {list(batch)}")
        rows = len(next(iter(batch.values())))
        found = self._function(*arrays_of(batch, self._inputs).values())
        results = dict(zip(self._outputs, found, strict=True))
        for name, x in results.items():
            if x.shape[:1] != (rows,):
                raise ShapeError(
                    f"{name!r} has shape {x.shape} for a batch of {rows} rows, so it is no column"
                )
        return {name: batch[name] for name in self._keep} | results
