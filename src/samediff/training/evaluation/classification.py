"""Classification scores, computed from counts of true and false positives and negatives."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, ShapeError
from samediff.training.evaluation import rows
from samediff.training.evaluation.base import BaseEvaluation, Totals, positive_int, ratio, table

Average: TypeAlias = Literal["macro", "micro", "weighted"]
_Formula: TypeAlias = Callable[[Array, Array, Array, Array], Array]

_MAX_PRINTED_CLASSES = 20


class _ConfusionScores(BaseEvaluation):
    """Scores computed from `counts`, for one class or as an average. 0 / 0 counts as 0."""

    @abstractmethod
    def counts(self) -> Array:
        """Count the outcomes for each class or output.

        Returns:
            An array with a column for each, and four rows: true positives (tp), false positives
            (fp), false negatives (fn) and true negatives (tn).
        """

    def precision(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the fraction of predicted positives that are correct.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            `tp / (tp + fp)`.
        """
        return self._score(lambda tp, fp, fn, tn: ratio(tp, tp + fp), index, average)

    def recall(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the fraction of actual positives that are found.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            `tp / (tp + fn)`.
        """
        return self._score(lambda tp, fp, fn, tn: ratio(tp, tp + fn), index, average)

    def f1(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the F1 score.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            The harmonic mean of precision and recall.
        """
        return self.f_beta(1, index, average=average)

    def f_beta(self, beta: float, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the F-beta score.

        Args:
            beta: How many times as important recall is as precision.
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            The weighted harmonic mean of precision and recall.
        """
        b = beta**2
        return self._score(
            lambda tp, fp, fn, tn: ratio((1 + b) * tp, (1 + b) * tp + b * fn + fp), index, average
        )

    def g_measure(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the G-measure.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            The geometric mean of precision and recall.
        """
        return self._score(
            lambda tp, fp, fn, tn: ratio(tp, np.sqrt((tp + fp) * (tp + fn))), index, average
        )

    def mcc(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the Matthews correlation coefficient of each class against the rest.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            A number from -1 to 1.
        """

        def correlation(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
            return ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))

        return self._score(correlation, index, average)

    def false_positive_rate(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the fraction of actual negatives that are predicted as positive.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            `fp / (fp + tn)`.
        """
        return self._score(lambda tp, fp, fn, tn: ratio(fp, fp + tn), index, average)

    def false_negative_rate(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the fraction of actual positives that are missed.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            `fn / (fn + tp)`.
        """
        return self._score(lambda tp, fp, fn, tn: ratio(fn, fn + tp), index, average)

    def false_alarm_rate(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the false alarm rate.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            The mean of the false positive and false negative rates.
        """
        rates = self.false_positive_rate, self.false_negative_rate
        return sum(rate(index, average=average) for rate in rates) / 2

    def _averaged(self, counts: Array) -> Array:
        """Which columns take part in a macro average."""
        return np.asarray(counts.sum(axis=0) > 0)

    def _score(self, formula: _Formula, index: int | None, average: Average) -> float:
        if average not in ("macro", "micro", "weighted"):
            raise ArgumentError(f"average is 'macro', 'micro' or 'weighted', got {average!r}")
        counts = self.counts().astype(np.float64)
        if index is not None:
            return float(formula(*counts[:, self._column(index)]))
        if average == "micro":
            return float(formula(*counts.sum(axis=1)))
        weights = self._averaged(counts) if average == "macro" else counts[0] + counts[2]
        return float(ratio(formula(*counts) @ weights, weights.sum(), np.nan))

    def _shared_metrics(self) -> dict[str, float]:
        return {"precision": self.precision(), "recall": self.recall(), "f1": self.f1()}

    def _positive(self, scores: Array) -> Array:
        threshold = self._settings["threshold"]
        if threshold is None:
            return rows.probabilities(scores, "for logits, pass threshold=0") > 0.5
        return np.asarray(scores > threshold)

    def _names(self) -> list[str]:
        return [str(i) for i in range(self._columns or 0)]

    def _details(self) -> list[str]:
        tp, _, fn, _ = self.counts()
        each = [
            (name, self.precision(i), self.recall(i), self.f1(i), tp[i] + fn[i])
            for i, name in enumerate(self._names())
        ]
        return [table([("", "precision", "recall", "f1", "examples"), *each])]


class Evaluation(_ConfusionScores):
    """Scores a classifier that gives each example one class.

    Predictions are a score for each class, or a vector of class numbers. Labels are class numbers,
    or one-hot rows.

    Args:
        classes: The number of classes, or their names. Required only if the predictions are class
            numbers.
        top_n: The n of `top_n_accuracy`.
        threshold: For predictions with a single column, which scores class 1: the value above which
            that class is chosen. By default they must be probabilities, and it is 0.5.
        axis: The class axis of the predictions.

    Examples:
        >>> evaluation = samediff.training.evaluation.Evaluation()
        >>> evaluation.update([0, 1], [[0.9, 0.1], [0.6, 0.4]]).accuracy()
        0.5
        >>> evaluation.confusion_matrix
        array([[1, 0],
               [1, 0]])
    """

    def __init__(
        self,
        classes: int | Sequence[str] | None = None,
        *,
        top_n: int = 1,
        threshold: float | None = None,
        axis: int = -1,
    ) -> None:
        if isinstance(classes, Sequence | np.ndarray):
            classes = [str(name) for name in classes]
        elif classes is not None:
            classes = positive_int(classes, "classes")
        limit = None if threshold is None else float(threshold)
        super().__init__(
            classes=classes, top_n=positive_int(top_n, "top_n"), threshold=limit, axis=int(axis)
        )

    @property
    def confusion_matrix(self) -> Array:
        """Counts, with a row for each actual class and a column for each predicted one."""
        size = self._columns or 0
        matrix = np.zeros((size, size), np.int64)
        matrix.flat[self._totals["cells"]] = self._totals["counts"]
        return matrix

    def counts(self) -> Array:
        counts, size = self._totals["counts"], self._columns or 0
        actual, chosen = np.divmod(self._totals["cells"], size)
        tp = np.bincount(actual, counts * (actual == chosen), size)
        fp, fn = np.bincount(chosen, counts, size) - tp, np.bincount(actual, counts, size) - tp
        return np.stack([tp, fp, fn, counts.sum() - tp - fp - fn]).astype(np.int64)

    def accuracy(self) -> float:
        """Compute the accuracy.

        Returns:
            The fraction of examples whose predicted class is the actual one.
        """
        return float(ratio(self.counts()[0].sum(), self._totals["counts"].sum(), np.nan))

    def top_n_accuracy(self) -> float:
        """Compute the top-n accuracy. Of two equal scores, the lower class ranks first.

        Returns:
            The fraction of examples whose actual class is among the `top_n` best scores.
        """
        return float(ratio(self._totals["in_top"], self._totals["counts"].sum(), np.nan))

    def metrics(self) -> dict[str, float]:
        top_n = self._settings["top_n"]
        top = {f"top_{top_n}_accuracy": self.top_n_accuracy()} if top_n > 1 else {}
        return {"accuracy": self.accuracy(), **top, **self._shared_metrics()}

    def _summarise(self, batch: rows.Examples) -> tuple[int, Totals]:
        classes, top_n, axis = (self._settings[k] for k in ("classes", "top_n", "axis"))
        declared = len(classes) if isinstance(classes, list) else classes
        if batch.predictions.ndim == 1 and batch.predictions.dtype.kind == "i":
            if declared is None or top_n > 1:
                raise ArgumentError("predicted class numbers need classes=, and allow no top_n")
            actual, chosen, kept = rows.output_rows(batch, axis)
            size, actual = declared, rows.class_numbers(actual[kept], declared, "labels")
            chosen = rows.class_numbers(chosen[kept], size, "predictions")
            in_top = chosen == actual
        else:
            actual, scores = rows.class_rows(batch, axis)
            if scores.shape[1] == 1:
                scores = np.eye(2)[self._positive(scores[:, 0]).astype(np.int64)]
            elif self._settings["threshold"] is not None:
                raise ArgumentError("a threshold needs predictions with a single column")
            size, chosen = scores.shape[1], scores.argmax(axis=1)
            own = np.take_along_axis(scores, actual[:, None], axis=1)
            ahead = (scores > own) | ((scores == own) & (np.arange(size) < actual[:, None]))
            in_top = ahead.sum(axis=1) < top_n
        if declared not in (None, size):
            raise ShapeError(f"expected scores for {declared} classes, got {size}")
        # Only the cells that occur are kept: a vocabulary's full matrix would not fit in memory.
        cells, counts = np.unique(actual * size + chosen, return_counts=True)
        return size, {"cells": cells, "counts": counts, "in_top": np.asarray(in_top.sum())}

    def _combine(self, parts: Sequence[Totals]) -> Totals:
        cells, places = np.unique(np.concatenate([x["cells"] for x in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([x["counts"] for x in parts]))
        in_top = np.asarray(sum(x["in_top"] for x in parts))
        return {"cells": cells, "counts": counts.astype(np.int64), "in_top": in_top}

    def _averaged(self, counts: Array) -> Array:
        return np.asarray(counts[:3].sum(axis=0) > 0)

    def _names(self) -> list[str]:
        classes = self._settings["classes"]
        return classes if isinstance(classes, list) else super()._names()

    def _details(self) -> list[str]:
        names = self._names()
        if len(names) > _MAX_PRINTED_CLASSES:
            return []
        matrix = [(name, *row) for name, row in zip(names, self.confusion_matrix, strict=True)]
        return [*super()._details(), table([("actual \\ predicted", *names), *matrix])]


class EvaluationBinary(_ConfusionScores):
    """Scores independent yes-or-no outputs, as in multi-label classification.

    Args:
        threshold: A prediction above this means yes. By default predictions must be probabilities,
            and it is 0.5.
        axis: The axis of the predictions that runs over outputs.
    """

    def __init__(self, *, threshold: float | None = None, axis: int = -1) -> None:
        super().__init__(threshold=None if threshold is None else float(threshold), axis=int(axis))

    def counts(self) -> Array:
        return self._totals["counts"].copy()

    def accuracy(self, index: int | None = None, *, average: Average = "macro") -> float:
        """Compute the fraction of decisions that are correct.

        Args:
            index: The class or output to score. By default the result is an average over all.
            average: "macro" weights classes equally, "weighted" by their number of examples, and
                "micro" pools their counts. Unused with an `index`.

        Returns:
            `(tp + tn) / (tp + fp + fn + tn)`.
        """
        return self._score(lambda tp, fp, fn, tn: ratio(tp + tn, tp + fp + fn + tn), index, average)

    def metrics(self) -> dict[str, float]:
        return {"accuracy": self.accuracy(), **self._shared_metrics()}

    def _summarise(self, batch: rows.Examples) -> tuple[int, Totals]:
        actual, scores, kept = rows.binary_rows(batch, self._settings["axis"])
        chosen = self._positive(scores)
        cases = actual & chosen, ~actual & chosen, actual & ~chosen, ~actual & ~chosen
        return scores.shape[1], {"counts": (np.stack(cases) & kept).sum(axis=1)}
