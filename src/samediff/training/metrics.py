"""Metrics that `fit` computes in each epoch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable, tensor_of
from samediff.training.evaluation import BaseEvaluation


@dataclass(frozen=True, eq=False)
class Metric:
    """Tells `fit` to score a Variable in each epoch, on the training and the validation data.

    Args:
        evaluation: An evaluation such as `Evaluation()`. Each epoch uses an empty copy of it.
        output: The Variable that holds the predictions, or its name.
        labels: The Variable that holds the labels, or its name.
        mask: A Variable of zeros and ones that selects what to score, or its name.
        name: A prefix for the scores, which are then called `name/accuracy` and so on.
    """

    evaluation: BaseEvaluation
    output: Variable | str
    labels: Variable | str
    _: KW_ONLY
    mask: Variable | str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.evaluation, BaseEvaluation):
            raise ArgumentError(
                f"a Metric takes an evaluation, such as Evaluation(), got {self.evaluation!r}"
            )

    def tensors(self, graph: Graph) -> list[Tensor]:
        """The arguments of the evaluation's `update`."""
        return [tensor_of(graph, x) for x in (self.labels, self.output, self.mask) if x is not None]


class MetricAccumulator:
    """The evaluations of one pass over the data."""

    def __init__(self, graph: Graph, metrics: Sequence[Metric]) -> None:
        self._metrics, self._tensors = metrics, [metric.tensors(graph) for metric in metrics]
        self.evaluations = [copy.deepcopy(metric.evaluation) for metric in metrics]
        for evaluation in self.evaluations:
            evaluation.reset()

    def add(self, values: Mapping[str, Array]) -> None:
        for evaluation, tensors in zip(self.evaluations, self._tensors, strict=True):
            evaluation.update(*(values[x.name] for x in tensors))

    def scores(self, others: Mapping[str, float]) -> dict[str, float]:
        """`others`, and the evaluations' scores."""
        scores = dict(others)
        for metric, evaluation in zip(self._metrics, self.evaluations, strict=True):
            for key, score in evaluation.metrics().items():
                name = f"{metric.name}/{key}" if metric.name else key
                if name in scores:
                    raise ArgumentError(f"two scores are called {name!r}; give a Metric a name=")
                scores[name] = float(score)
        return scores
