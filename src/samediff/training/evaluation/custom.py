"""An evaluation defined by a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, ShapeError
from samediff.training.evaluation.base import BaseEvaluation, Totals, ratio, stacked
from samediff.training.evaluation.rows import Examples

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "mean": np.sum,
    "sum": np.sum,
    "min": np.min,
    "max": np.max,
}


class CustomEvaluation(BaseEvaluation):
    """Scores batches with a function of your own.

    JSON holds no code, so after `from_json`, assign to `function` before adding more batches.

    Args:
        function: Takes a batch's labels and predictions, and returns a score or a dict of scores.
            With a mask, it receives `labels[mask]` and `predictions[mask]`.
        name: The name of the score, if the function returns a single one.
        reduction: How to combine the batches' scores. "mean" weights each batch by its length.

    Examples:
        >>> from samediff.training.evaluation import CustomEvaluation
        >>> worst = CustomEvaluation(lambda y, p: abs(y - p).max(), name="worst", reduction="max")
        >>> worst.update([1.0, 2.0], [1.5, 4.0]).metrics()
        {'worst': 2.0}
    """

    def __init__(
        self,
        function: Callable[[Array, Array], float | Mapping[str, float]] | None,
        *,
        name: str = "custom",
        reduction: Literal["mean", "sum", "min", "max"] = "mean",
    ) -> None:
        if reduction not in _REDUCTIONS:
            raise ArgumentError(f"reduction is one of {list(_REDUCTIONS)}, got {reduction!r}")
        super().__init__(name=name, reduction=reduction)
        self.function = function

    def metrics(self) -> dict[str, float]:
        count = self._totals["count"] if self._settings["reduction"] == "mean" else 1
        scores = {k: x for k, x in self._totals.items() if k != "count"}
        return {k.removeprefix("score "): float(ratio(x, count)) for k, x in scores.items()}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(None, **settings)

    def _summarise(self, batch: Examples) -> tuple[int, Totals]:
        if not callable(self.function):
            raise ArgumentError(f"a CustomEvaluation needs a function, but has {self.function!r}")
        labels, predictions, mask = batch
        leading = labels.shape[:1] if mask is None else mask.shape
        if any(x.shape[: len(leading)] != leading for x in (labels, predictions)):
            raise ShapeError(
                f"labels {labels.shape} and predictions {predictions.shape} must start {leading}"
            )
        if mask is not None:
            labels, predictions = labels[mask], predictions[mask]
        totals = {"count": np.asarray(len(labels))}
        if len(labels):
            result = self.function(labels, predictions)
            scores = result if isinstance(result, Mapping) else {self._settings["name"]: result}
            weight = len(labels) if self._settings["reduction"] == "mean" else 1
            for name, score in scores.items():
                if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
                    raise ArgumentError(f"the score {name!r} must be a number, got {score!r}")
                totals[f"score {name}"] = np.asarray(float(score) * weight)
        return 1, totals

    def _add(self, columns: int, parts: Sequence[Totals]) -> None:
        scored = [x for x in parts if x["count"]]
        if len({frozenset(x) for x in (*self._parts[:1], *scored)}) > 1:
            raise ArgumentError("the function must give the same scores for every batch")
        super()._add(columns, scored)

    def _combine(self, parts: Sequence[Totals]) -> Totals:
        reduce = _REDUCTIONS[self._settings["reduction"]]
        scores = {name: np.asarray(reduce(stacked(parts, name))) for name in parts[0]}
        return {**scores, "count": np.asarray(stacked(parts, "count").sum())}
