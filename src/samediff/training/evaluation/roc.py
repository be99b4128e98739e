"""How well scores rank positives above negatives, over all thresholds."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ShapeError
from samediff.training.evaluation import rows
from samediff.training.evaluation.base import BaseEvaluation, Totals, positive_int, ratio, table


class _Ranking(BaseEvaluation):
    """Holds the number of positives and negatives at each distinct score of each column."""

    def __init__(self, *, threshold_steps: int | None = None, axis: int = -1) -> None:
        if threshold_steps is not None:
            threshold_steps = positive_int(threshold_steps, "threshold_steps")
        super().__init__(threshold_steps=threshold_steps, axis=int(axis))

    def auc(self, index: int | None = None) -> float:
        """Compute the area under the ROC curve.

        Args:
            index: The class or output to score. By default the result is the mean over those for
                which the score is defined.

        Returns:
            A number from 0 to 1, or NaN without both positive and negative examples.
        """
        areas = [np.trapezoid(tpr, fpr) for fpr, tpr, _ in map(self.roc_curve, self._all())]
        return self._one_or_mean(np.array(areas), index)

    def auc_pr(self, index: int | None = None) -> float:
        """Compute the area under the precision-recall curve, by the trapezoidal rule.

        Args:
            index: The class or output to score. By default the result is the mean over those for
                which the score is defined.

        Returns:
            A number from 0 to 1, or NaN without positive examples.
        """
        curves = map(self.precision_recall_curve, self._all())
        return self._one_or_mean(np.array([np.trapezoid(p, r) for p, r, _ in curves]), index)

    def average_precision(self, index: int | None = None) -> float:
        """Compute the area under the precision-recall curve, taken as steps.

        Args:
            index: The class or output to score. By default the result is the mean over those for
                which the score is defined.

        Returns:
            A number from 0 to 1, or NaN without positive examples.
        """
        curves = map(self.precision_recall_curve, self._all())
        areas = [p[1:] @ np.diff(r) if len(r) > 1 else np.nan for p, r, _ in curves]
        return self._one_or_mean(np.array(areas), index)

    def roc_curve(self, index: int = 0) -> tuple[Array, Array, Array]:
        """Compute the ROC curve of the rule `score >= threshold`.

        Args:
            index: The class or output.

        Returns:
            The false positive rates, the true positive rates, and the thresholds, which decrease
            from infinity.
        """
        tp, fp, thresholds = self._sweep(index)
        return ratio(fp, fp[-1], np.nan), ratio(tp, tp[-1], np.nan), thresholds

    def precision_recall_curve(self, index: int = 0) -> tuple[Array, Array, Array]:
        """Compute the precision-recall curve of the rule `score >= threshold`.

        Args:
            index: The class or output.

        Returns:
            The precisions, the recalls, and the thresholds, which decrease from infinity.
        """
        tp, fp, thresholds = self._sweep(index)
        return ratio(tp, tp + fp, 1.0), ratio(tp, tp[-1], np.nan), thresholds

    def metrics(self) -> dict[str, float]:
        return {"auc": self.auc(), "average_precision": self.average_precision()}

    @abstractmethod
    def _rows(self, batch: rows.Examples) -> tuple[Array, Array, Array]:
        """Three matrices: whether each element is positive, its score, and whether it is kept."""

    def _all(self) -> range:
        return range(self._columns or 1)

    def _sweep(self, index: int) -> tuple[Array, Array, Array]:
        totals, column = self._totals, self._column(index)
        start, stop = np.searchsorted(totals["columns"], [column, column + 1])
        tp, fp, scores = (totals[k][start:stop][::-1] for k in ("positives", "negatives", "scores"))
        # The first point selects nothing, and a column without examples has only that point.
        return np.append(0, tp).cumsum(), np.append(0, fp).cumsum(), np.append(np.inf, scores)

    def _summarise(self, batch: rows.Examples) -> tuple[int, Totals]:
        actual, scores, kept = self._rows(batch)
        if steps := self._settings["threshold_steps"]:
            scores = np.floor(rows.probabilities(scores) * steps) / steps
        totals = {
            "columns": np.nonzero(kept)[1],
            "scores": scores[kept],
            "positives": actual[kept],
            "negatives": ~actual[kept],
        }
        return scores.shape[1], self._combine([totals])

    def _combine(self, parts: Sequence[Totals]) -> Totals:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.lexsort((joined["scores"], joined["columns"]))
        columns, scores = joined["columns"][order], joined["scores"][order]
        first = np.ones(len(order), bool)
        first[1:] = (columns[1:] != columns[:-1]) | (scores[1:] != scores[:-1])
        counts = {
            name: np.bincount(first.cumsum() - 1, joined[name][order]).astype(np.int64)
            for name in ("positives", "negatives")
        }
        return {"columns": columns[first], "scores": scores[first], **counts}

    def _one_or_mean(self, scores: Array, index: int | None) -> float:
        empty = np.bincount(self._totals["columns"], minlength=len(scores)) == 0
        return super()._one_or_mean(np.where(empty, np.nan, scores), index)

    def _details(self) -> list[str]:
        if not 1 < len(self._all()) <= 20:
            return []
        each = [(i, self.auc(i), self.average_precision(i)) for i in self._all()]
        return [table([("", "auc", "average_precision"), *each])]


class ROC(_Ranking):
    """ROC and precision-recall curves for two classes.

    Predictions are the score of class 1, or the probabilities of both classes.

    Args:
        threshold_steps: Round probabilities down to multiples of `1 / threshold_steps`, which
            bounds memory. By default the curves are exact.
        axis: The class axis of the predictions.

    Examples:
        >>> samediff.training.evaluation.ROC().update([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.9]).auc()
        0.75
    """

    def _rows(self, batch: rows.Examples) -> tuple[Array, Array, Array]:
        actual, scores = rows.class_rows(batch, self._settings["axis"])
        if scores.shape[1] > 2:
            raise ShapeError(f"ROC is for two classes, got {scores.shape[1]}; use ROCMultiClass")
        if scores.shape[1] == 2:
            # One logit of a pair does not rank examples: it means nothing without the other.
            rows.probabilities(scores)
        return actual[:, None] == 1, scores[:, -1:], np.ones((len(actual), 1), bool)


class ROCBinary(_Ranking):
    """ROC and precision-recall curves for each of several independent yes-or-no outputs.

    Args:
        threshold_steps: Round probabilities down to multiples of `1 / threshold_steps`, which
            bounds memory. By default the curves are exact.
        axis: The axis of the predictions that runs over outputs.
    """

    def _rows(self, batch: rows.Examples) -> tuple[Array, Array, Array]:
        return rows.binary_rows(batch, self._settings["axis"])


class ROCMultiClass(_Ranking):
    """ROC and precision-recall curves for each class against the rest, from probabilities.

    Args:
        threshold_steps: Round probabilities down to multiples of `1 / threshold_steps`, which
            bounds memory. By default the curves are exact.
        axis: The class axis of the predictions.
    """

    def _rows(self, batch: rows.Examples) -> tuple[Array, Array, Array]:
        actual, scores = rows.class_probabilities(batch, self._settings["axis"])
        return actual, scores, np.ones(scores.shape, bool)
