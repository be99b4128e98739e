"""Whether predicted probabilities match observed frequencies."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array
from samediff.training.evaluation import rows
from samediff.training.evaluation.base import BaseEvaluation, Totals, positive_int, ratio


class EvaluationCalibration(BaseEvaluation):
    """For class probabilities along `axis`. Bins divide 0 to 1 evenly, and hold their top edge."""

    def __init__(
        self, *, reliability_bins: int = 10, histogram_bins: int = 50, axis: int = -1
    ) -> None:
        super().__init__(
            reliability_bins=positive_int(reliability_bins, "reliability_bins"),
            histogram_bins=positive_int(histogram_bins, "histogram_bins"),
            axis=int(axis),
        )

    def reliability_diagram(self, index: int) -> tuple[Array, Array]:
        """The mean probability of a class and its frequency, in each bin that is not empty."""
        count, predicted, actual = self._totals["reliability"][:, self._column(index)]
        used = count > 0
        return predicted[used] / count[used], actual[used] / count[used]

    def probability_histogram(self, index: int | None = None) -> Array:
        """Counts of the probabilities given to one class, or to all."""
        return self._histogram("probabilities", index)

    def residual_histogram(self, index: int | None = None) -> Array:
        """Counts of `abs(label - probability)` for one class, or for all."""
        return self._histogram("residuals", index)

    def label_counts(self) -> Array:
        """How many examples are of each class."""
        return np.asarray(self._totals["reliability"][2].sum(axis=1), np.int64)

    def prediction_counts(self) -> Array:
        """How often each class is the most probable."""
        return self._totals["chosen"].copy()

    def expected_calibration_error(self) -> float:
        """The mean gap between the top probability and the accuracy of its bin."""
        gaps = abs(self._totals["gaps"]).sum()
        return float(ratio(gaps, self._totals["chosen"].sum(), np.nan))

    def brier_score(self) -> float:
        """The mean over examples of the squared residuals, summed over classes."""
        return float(ratio(self._totals["squares"], self._totals["chosen"].sum(), np.nan))

    def metrics(self) -> dict[str, float]:
        return {
            "expected_calibration_error": self.expected_calibration_error(),
            "brier_score": self.brier_score(),
        }

    def _histogram(self, name: str, index: int | None) -> Array:
        counts = self._totals[name]
        return np.array(counts.sum(axis=0) if index is None else counts[self._column(index)])

    def _summarise(
        self, labels: Array, predictions: Array, mask: Array | None
    ) -> tuple[int, Totals]:
        actual, scores = rows.class_probabilities(labels, predictions, mask, self._settings["axis"])
        coarse, fine = self._settings["reliability_bins"], self._settings["histogram_bins"]
        chosen = scores.argmax(axis=1, keepdims=True)
        top, right = (np.take_along_axis(x, chosen, axis=1) for x in (scores, actual))
        return scores.shape[1], {
            "reliability": np.stack([_binned(scores, coarse, x) for x in (None, scores, actual)]),
            "probabilities": _binned(scores, fine),
            "residuals": _binned(abs(actual - scores), fine),
            "gaps": _binned(top, coarse, top - right),
            "chosen": np.bincount(chosen[:, 0], minlength=scores.shape[1]),
            "squares": np.asarray(np.square(actual - scores).sum()),
        }


def _binned(values: Array, bins: int, weights: Array | None = None) -> Array:
    """A histogram for each column."""
    columns = values.shape[1]
    places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], values) + bins * np.arange(columns)
    sums = np.bincount(places.ravel(), None if weights is None else weights.ravel(), bins * columns)
    return sums.reshape(columns, bins)
