"""The base class of evaluations: totals that accumulate, merge and convert to JSON."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np

from samediff.core.dtypes import STRING, Array
from samediff.core.errors import ArgumentError, DTypeError, FormatError, SameDiffError, ShapeError
from samediff.core.text import printable
from samediff.runtime.arrays import as_array
from samediff.training.evaluation.rows import Examples
from samediff.training.records import JSON_ERRORS

Totals: TypeAlias = dict[str, Array]

# Batches are combined this many at a time, since combining may sort all that was seen.
_MAX_PARTS = 256


class BaseEvaluation(ABC):
    """The base class of evaluations, which accumulate scores over batches.

    The scores do not depend on how the examples are split into batches. Print an evaluation for a
    table of its scores.

    Args:
        **settings: A subclass's settings. Only evaluations with equal settings can be merged.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        """Forget all examples."""
        self._parts: list[Totals] = []
        self._columns: int | None = None

    def update(self, labels: Any, predictions: Any, mask: Any = None) -> Self:
        """Add a batch of examples.

        Args:
            labels: The true values. The first axis runs over examples.
            predictions: The model's outputs for the same examples.
            mask: Zeros and ones. Examples or outputs under a zero are left out.

        Returns:
            This evaluation.

        Raises:
            ShapeError: The shapes do not fit one another, or earlier batches.
        """
        kept = None if mask is None else _numbers(mask, "the mask")
        if kept is not None and not ((kept == 0) | (kept == 1)).all():
            raise ArgumentError("an evaluation's mask must hold only 0 and 1")
        actual, predicted = _numbers(labels, "the labels"), _numbers(predictions, "the predictions")
        batch = Examples(actual, predicted, None if kept is None else kept != 0)
        columns, totals = self._summarise(batch)
        self._add(columns, [totals])
        return self

    def merge(self, other: Self) -> Self:
        """Add the examples of another evaluation.

        Args:
            other: An evaluation of the same class and settings. It is left unchanged.

        Returns:
            This evaluation.
        """
        if type(other) is not type(self) or other._settings != self._settings:
            raise ArgumentError(f"cannot merge {other!r} into {self!r}")
        if other._columns is not None:
            self._add(other._columns, other._parts)
        return self

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Compute the main scores.

        Returns:
            The scores by name.
        """

    def to_json(self) -> str:
        """Serialise the settings and totals.

        Returns:
            JSON text for `from_json`.
        """
        totals = self._totals if self._parts else {}
        arrays = {k: [x.dtype.name, x.shape, x.ravel().tolist()] for k, x in totals.items()}
        about = {"class": type(self).__name__, "settings": self._settings}
        return json.dumps({**about, "columns": self._columns, "totals": arrays})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Rebuild an evaluation, which can then take more batches.

        Args:
            text: The result of `to_json`, on an object of this class or a subclass.

        Returns:
            The evaluation.

        Raises:
            FormatError: The text is not the JSON of such an evaluation.
        """
        try:
            saved = json.loads(text)
            kind = {each.__name__: each for each in cls._class_and_subclasses()}[saved["class"]]
            result = kind._from_settings(saved["settings"])
            if saved["totals"]:
                totals = {
                    name: np.array(values, dtype).reshape(shape)
                    for name, (dtype, shape, values) in saved["totals"].items()
                }
                result._add(saved["columns"], [totals])
        except (SameDiffError, *JSON_ERRORS) as error:
            raise FormatError(f"not the JSON of a {cls.__name__}: {error!r}") from None
        return result

    def __repr__(self) -> str:
        settings = ", ".join(f"{k}={v!r}" for k, v in self._settings.items() if v is not None)
        return f"{type(self).__name__}({settings})"

    def __str__(self) -> str:
        if not self._parts:
            return f"{type(self).__name__}: no examples"
        scores = table(list(self.metrics().items()))
        return "\n\n".join([f"{type(self).__name__}\n{scores}", *self._details()])

    @abstractmethod
    def _summarise(self, batch: Examples) -> tuple[int, Totals]:
        """The number of classes or outputs, and the totals of one batch."""

    def _combine(self, parts: Sequence[Totals]) -> Totals:
        return {name: stacked(parts, name).sum(axis=0) for name in parts[0]}

    def _details(self) -> list[str]:
        return []

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    @classmethod
    def _class_and_subclasses(cls) -> Iterator[type[Self]]:
        yield cls
        for child in cls.__subclasses__():
            yield from child._class_and_subclasses()

    def _add(self, columns: int, parts: Sequence[Totals]) -> None:
        if self._columns not in (None, columns):
            raise ShapeError(f"got {columns} classes or outputs, after {self._columns} so far")
        parts = [*self._parts, *parts]
        self._parts = parts if len(parts) < _MAX_PARTS else [self._combine(parts)]
        self._columns = columns

    @property
    def _totals(self) -> Totals:
        if not self._parts:
            raise ArgumentError(f"this {type(self).__name__} has seen no examples")
        if len(self._parts) > 1:
            self._parts = [self._combine(self._parts)]
        return self._parts[0]

    def _column(self, index: int) -> int:
        count = self._columns or 0
        if not isinstance(index, Integral) or not 0 <= int(index) < count:
            raise ArgumentError(f"there are {count} classes or outputs, so no number {index!r}")
        return int(index)

    def _one_or_mean(self, scores: Array, index: int | None) -> float:
        """One column's score, or the mean over the columns where it is defined."""
        if index is not None:
            return float(scores[self._column(index)])
        defined = scores[~np.isnan(scores)]
        return float(ratio(defined.sum(), defined.size, np.nan))


def stacked(parts: Sequence[Totals], name: str) -> Array:
    return np.stack([part[name] for part in parts])


def ratio(numerator: Any, denominator: Any, otherwise: Any = 0.0) -> Array:
    """The quotient, with `otherwise` where the denominator is zero."""
    with np.errstate(all="ignore"):
        return np.asarray(np.where(denominator == 0, otherwise, np.divide(numerator, denominator)))


def positive_int(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ArgumentError(f"{name} must be a positive integer, got {value!r}")
    return int(value)


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [
        [f"{x:.4g}" if isinstance(x, float) else printable(str(x)) for x in row] for row in rows
    ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([head.ljust(first), *map(str.rjust, rest, widths)]) for head, *rest in cells
    )


def _numbers(value: Any, what: str) -> Array:
    array = as_array(value, what)
    if array.dtype == STRING:
        raise DTypeError(f"{what} must be numbers, but got strings")
    if array.dtype.kind == "c":
        raise DTypeError(f"{what} must be real, but got {array.dtype}")
    if array.ndim == 0:
        raise ShapeError(f"{what} must have an axis of examples, but got a scalar")
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64)
