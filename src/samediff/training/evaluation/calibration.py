"""Whether predicted probabilities match observed frequencies."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array
from samediff.training.evaluation import rows
from samediff.training.evaluation.base import BaseEvaluation, Totals, positive_int, ratio


class EvaluationCalibration(BaseEvaluation):
    """Measures how well predicted class probabilities match the observed frequencies.

    Bins divide the range from 0 to 1 evenly, and include their upper edge.

    Args:
        reliability_bins: The number of bins for reliability diagrams and the calibration error.
        histogram_bins: The number of bins for histograms.
        axis: The class axis of the predictions.
    """

    def __init__(
        self, *, reliability_bins: int = 10, histogram_bins: int = 50, axis: int = -1
    ) -> None:
        super().__init__(
            reliability_bins=positive_int(reliability_bins, "reliability_bins"),
            histogram_bins=positive_int(histogram_bins, "histogram_bins"),
            axis=int(axis),
        )

    def reliability_diagram(self, index: int) -> tuple[Array, Array]:
        """Compute the points of one class's reliability diagram.

        Args:
            index: The class.

        Returns:
            The mean predicted probability and the observed frequency, in each bin that is not
            empty.
        """
        count, predicted, actual = self._totals["reliability"][:, self._column(index)]
        used = count > 0
        return predicted[used] / count[used], actual[used] / count[used]

    def probability_histogram(self, index: int | None = None) -> Array:
        """Compute a histogram of the predicted probabilities.

        Args:
            index: The class. By default all classes together.

        Returns:
            The count in each bin.
        """
        return self._histogram("probabilities", index)

    def residual_histogram(self, index: int | None = None) -> Array:
        """Compute a histogram of `abs(label - probability)`.

        Args:
            index: The class. By default all classes together.

        Returns:
            The count in each bin.
        """
        return self._histogram("residuals", index)

    def label_counts(self) -> Array:
        """Count the labels.

        Returns:
            The number of examples of each class.
        """
        return np.asarray(self._totals["reliability"][2].sum(axis=1), np.int64)

    def prediction_counts(self) -> Array:
        """Count the predicted classes.

        Returns:
            How often each class is the most probable.
        """
        return self._totals["chosen"].copy()

    def expected_calibration_error(self) -> float:
        """Compute the expected calibration error, with examples binned by their top probability.

        Returns:
            The gap between a bin's mean probability and its accuracy, averaged with bins weighted
            by their size.
        """
        gaps = abs(self._totals["gaps"]).sum()
        return float(ratio(gaps, self._totals["chosen"].sum(), np.nan))

    def brier_score(self) -> float:
        """Compute the Brier score.

        Returns:
            The squared residuals, summed over classes and averaged over examples.
        """
        return float(ratio(self._totals["squares"], self._totals["chosen"].sum(), np.nan))

    def metrics(self) -> dict[str, float]:
        return {
            "expected_calibration_error": self.expected_calibration_error(),
            "brier_score": self.brier_score(),
        }

    def _histogram(self, name: str, index: int | None) -> Array:
        counts = self._totals[name]
        return np.array(counts.sum(axis=0) if index is None else counts[self._column(index)])

    def _summarise(self, batch: rows.Examples) -> tuple[int, Totals]:
        actual, scores = rows.class_probabilities(batch, self._settings["axis"])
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
