"""Errors and correlations of real-valued outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import Array
from samediff.training.evaluation import rows
from samediff.training.evaluation.base import BaseEvaluation, Totals, ratio, stacked, table


class RegressionEvaluation(BaseEvaluation):
    """Scores real-valued predictions, for each output or as a mean over outputs.

    Args:
        axis: The axis of the predictions that runs over outputs.

    Examples:
        >>> evaluation = samediff.training.evaluation.RegressionEvaluation()
        >>> evaluation.update([1.0, 3.0], [1.0, 5.0]).mse()
        2.0
    """

    def __init__(self, *, axis: int = -1) -> None:
        super().__init__(axis=int(axis))

    def mse(self, index: int | None = None) -> float:
        """Compute the mean squared error.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            The mean of `(label - prediction) ** 2`.
        """
        return self._score(ratio(self._totals["squared"], self._totals["count"], np.nan), index)

    def mae(self, index: int | None = None) -> float:
        """Compute the mean absolute error.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            The mean of `abs(label - prediction)`.
        """
        return self._score(ratio(self._totals["absolute"], self._totals["count"], np.nan), index)

    def rmse(self, index: int | None = None) -> float:
        """Compute the root mean squared error.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            The square root of the mean squared error, taken before any mean over outputs.
        """
        mse = ratio(self._totals["squared"], self._totals["count"], np.nan)
        return self._score(np.sqrt(mse), index)

    def relative_squared_error(self, index: int | None = None) -> float:
        """Compute the squared error, relative to that of always predicting the labels' mean.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            The ratio. If all labels are equal, it is 0 for exact predictions and otherwise 1.
        """
        squared, spread = self._totals["squared"], self._totals["products"][0, 0]
        return self._score(ratio(squared, spread, np.sign(squared)), index)

    def r2(self, index: int | None = None) -> float:
        """Compute the coefficient of determination.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            One minus `relative_squared_error`.
        """
        return 1 - self.relative_squared_error(index)

    def pearson(self, index: int | None = None) -> float:
        """Compute the Pearson correlation of labels and predictions.

        Args:
            index: The output to score. By default the result is the mean over all outputs.

        Returns:
            A number from -1 to 1, or NaN if the labels or the predictions are constant.
        """
        products = self._totals["products"]
        scale = np.sqrt(products[0, 0]) * np.sqrt(products[1, 1])
        return self._score(ratio(products[0, 1], scale, np.nan), index)

    def metrics(self) -> dict[str, float]:
        return self._metrics(None)

    def _metrics(self, index: int | None) -> dict[str, float]:
        scores = self.mse, self.mae, self.rmse, self.r2, self.pearson
        return {score.__name__: score(index) for score in scores}

    def _score(self, scores: Array, index: int | None) -> float:
        """Only outputs without examples are left out, so that a NaN prediction shows."""
        seen = self._totals["count"] > 0
        if index is not None:
            return float(scores[index]) if seen[self._column(index)] else np.nan
        return float(ratio(scores[seen].sum(), seen.sum(), np.nan))

    def _summarise(self, batch: rows.Examples) -> tuple[int, Totals]:
        actual, values, kept = rows.output_rows(batch, self._settings["axis"])
        pairs = np.stack([actual, values], axis=1).astype(np.float64)
        errors = pairs[:, 0] - pairs[:, 1]
        sums = {"squared": np.square(errors).sum(axis=0), "absolute": abs(errors).sum(axis=0)}
        return values.shape[1], {**sums, **_moments(pairs, kept)}

    def _combine(self, parts: Sequence[Totals]) -> Totals:
        # Chan, Golub and LeVeque: the spread within the parts, plus that of their means.
        between = _moments(stacked(parts, "means"), stacked(parts, "count"))
        sums = super()._combine(parts)
        return {**sums, **between, "products": sums["products"] + between["products"]}

    def _details(self) -> list[str]:
        each = [(i, *self._metrics(i).values()) for i in range(self._columns or 0)]
        return [table([("", *self.metrics()), *each])] if len(each) > 1 else []


def _moments(pairs: Array, weights: Array) -> Totals:
    """Counts, means and centred products of (row, label or prediction, column) values."""
    count, weights = weights.sum(axis=0), weights[:, None]
    # Shift by one of the values, so that equal values have a variance of exactly zero.
    origin = np.where(count > 0, np.where(weights > 0, pairs, -np.inf).max(0, initial=-np.inf), 0)
    with np.errstate(invalid="ignore"):
        means = origin + ratio((weights * (pairs - origin)).sum(axis=0), count)
        products = np.einsum("nic,njc->ijc", weights * (pairs - means), pairs - means)
    return {"count": count, "means": means, "products": products}
