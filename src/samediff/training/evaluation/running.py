"""Updates evaluations with a graph's predictions on a data set."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from samediff.core.errors import ArgumentError, FeedError
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable, fed_tensors, tensor_of
from samediff.runtime.function import evaluate
from samediff.training.batches import Data, batched, checked_count
from samediff.training.evaluation.base import BaseEvaluation


def fill_evaluations(
    graph: Graph,
    data: Data,
    output: Tensor,
    labels: Variable | str,
    mask: Variable | str | None,
    evaluations: BaseEvaluation | Sequence[BaseEvaluation],
    batch_size: int | None,
    backend: str | None,
) -> None:
    listed = evaluations if isinstance(evaluations, Sequence) else [evaluations]
    if not listed or not all(isinstance(each, BaseEvaluation) for each in listed):
        raise ArgumentError(f"expected evaluations, such as Evaluation(), got {evaluations!r}")
    # The arguments of `update`: tensors of the graph, or keys that only the data has.
    sources: list[Tensor | str] = [
        x if isinstance(x, str) and x not in graph.tensors else tensor_of(graph, x)
        for x in (labels, mask)
        if x is not None
    ]
    sources.insert(1, output)
    keys = [x for x in sources if isinstance(x, str)]
    tensors = list(dict.fromkeys(x for x in sources if isinstance(x, Tensor)))
    # Update copies, so that a bad batch leaves the caller's evaluations unchanged.
    fresh = [copy.copy(each) for each in listed]
    for each in fresh:
        each.reset()
    if batch_size is not None and not isinstance(data, Mapping):
        raise ArgumentError("batch_size is for a dict of arrays; other data comes in batches")
    size = None if batch_size is None else checked_count(batch_size, "batch_size")
    for batch in batched(graph, data, size, None, 1, "data", lambda source: source).epoch(0):
        extra = {k: x for k, x in batch.items() if isinstance(k, str) and k in keys}
        if missing := [key for key in keys if key not in extra]:
            raise FeedError(f"{missing[0]!r} is neither in the graph nor in the data")
        feeds = fed_tensors(graph, {k: x for k, x in batch.items() if k not in extra})
        results = evaluate(graph, feeds, tensors, backend)
        values: dict[Any, Any] = {**extra, **dict(zip(tensors, results, strict=True))}
        for each in fresh:
            each.update(*(values[x] for x in sources))
    for evaluation, filled in zip(listed, fresh, strict=True):
        evaluation.merge(filled)
