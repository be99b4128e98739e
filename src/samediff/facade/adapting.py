"""Low-rank adapters, and evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from samediff import editing
from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import Variable, tensor_of, variable_of

if TYPE_CHECKING:
    from samediff.training.batches import Data
    from samediff.training.evaluation import BaseEvaluation

Evaluations = TypeVar("Evaluations", bound="BaseEvaluation | Sequence[BaseEvaluation]")


class Adapting(GraphFacade):
    def add_lora(
        self,
        targets: Named | Sequence[Named],
        *,
        rank: int,
        alpha: float | None = None,
        seed: int = 0,
    ) -> list[Variable]:
        """Freeze weights, and make each act as `W + alpha / rank * A @ B`. Returns each A and B.

        `targets` holds Variables, names or glob patterns: of weights, for every matmul that reads
        them, or of the results of single matmuls. `alpha` defaults to `rank`. B starts at zero.
        """
        return list(map(variable_of, editing.add_lora(self._graph, targets, rank, alpha, seed)))

    def merge_lora(self) -> list[Variable]:
        """Fold all adapters into their weights and remove them. Returns the updated weights.

        If other ops read a weight too, the adapted matmuls get an updated copy, `name/merged`.
        """
        return list(map(variable_of, editing.merge_lora(self._graph)))

    def evaluate(
        self,
        data: Data,
        output: Named,
        labels: Named,
        evaluations: Evaluations,
        *,
        mask: Named | None = None,
        batch_size: int | None = None,
        backend: str | None = None,
    ) -> Evaluations:
        """Add the predictions `output` on `data`, as `fit` takes it, to one or more evaluations.

        `labels` and `mask` are in the graph, or else are keys of the data. Returns `evaluations`.
        """
        from samediff.training.evaluation.running import fill_evaluations

        predictions = tensor_of(self._graph, output)
        fill_evaluations(
            self._graph, data, predictions, labels, mask, evaluations, batch_size, backend
        )
        return evaluations
