"""Checks a batch of any rank, and lays it out with one row for each example or time step."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, ShapeError

# One-hot rows may be smoothed, and rounded to half precision.
_ROW_SUM_TOLERANCE = 0.02


class Examples(NamedTuple):
    """One batch, as it was given to `update`. The mask is boolean."""

    labels: Array
    predictions: Array
    mask: Array | None


def class_rows(batch: Examples, axis: int) -> tuple[Array, Array]:
    """The class numbers and score rows of the unmasked examples. A single column scores class 1."""
    labels, predictions, mask = batch
    scores, examples = _rows(predictions, axis)
    width = scores.shape[1]
    kept = _kept_examples(mask, predictions, examples)
    scores = without_nan(scores[kept])
    if labels.shape == predictions.shape and width > 1:
        one_hot = _rows(labels, axis)[0][kept]
        if not ((one_hot >= 0).all() and (abs(one_hot.sum(axis=1) - 1) < _ROW_SUM_TOLERANCE).all()):
            raise ArgumentError(
                "labels of the predictions' shape must be one-hot; mask the rows that have no "
                "class, or use EvaluationBinary or ROCBinary for independent outputs"
            )
        return one_hot.argmax(axis=1), scores
    if not _has_one_per_example(labels, examples):
        raise _shape_error("labels", labels, predictions)
    return class_numbers(labels.ravel()[kept], max(width, 2), "labels"), scores


def class_probabilities(batch: Examples, axis: int) -> tuple[Array, Array]:
    """As `class_rows`, with one-hot labels and a probability for each class."""
    actual, scores = class_rows(batch, axis)
    if probabilities(scores).shape[1] == 1:
        scores = np.hstack([1 - scores, scores])
    return actual[:, None] == np.arange(scores.shape[1]), scores


def output_rows(batch: Examples, axis: int) -> tuple[Array, Array, Array]:
    """Labels, predictions and mask with a column for each output. What is masked becomes zero."""
    labels, predictions, mask = batch
    values, examples = _rows(predictions, axis)
    if labels.shape == predictions.shape:
        wanted = _rows(labels, axis)[0]
    elif values.shape[1] == 1 and _has_one_per_example(labels, examples):
        wanted = labels.reshape(-1, 1)
    else:
        raise _shape_error("labels", labels, predictions)
    if mask is not None and mask.shape == predictions.shape:
        kept = _rows(mask, axis)[0]
    else:
        kept = np.broadcast_to(_kept_examples(mask, predictions, examples)[:, None], values.shape)
    return np.where(kept, wanted, 0), np.where(kept, values, 0), kept


def binary_rows(batch: Examples, axis: int) -> tuple[Array, Array, Array]:
    """As `output_rows`, with labels that are true or false."""
    wanted, scores, kept = output_rows(batch, axis)
    return class_numbers(wanted, 2, "labels") == 1, without_nan(scores), kept


def class_numbers(values: Array, classes: int, what: str) -> Array:
    wrong = ~((values >= 0) & (values < classes) & (values == np.floor(values)))
    if wrong.any():
        raise ArgumentError(
            f"the {what} hold {values[wrong][0]}, which is not a class from 0 to {classes - 1}"
        )
    return values.astype(np.int64)


def without_nan(scores: Array) -> Array:
    if np.isnan(scores).any():
        raise ArgumentError("the predictions hold NaN")
    return scores


def probabilities(scores: Array, remedy: str = "apply softmax or sigmoid") -> Array:
    wrong = (scores < 0) | (scores > 1)
    if wrong.any():
        raise ArgumentError(f"the prediction {scores[wrong][0]:g} is not a probability; {remedy}")
    return scores


def _rows(array: Array, axis: int) -> tuple[Array, tuple[int, ...]]:
    """`array` as a matrix with `axis` as its columns, and the shape of the remaining axes."""
    if array.ndim == 1:
        return array[:, None], array.shape
    if not -array.ndim <= axis < array.ndim or array.shape[axis] == 0:
        raise ShapeError(f"predictions of shape {array.shape} have nothing along axis {axis}")
    moved = np.moveaxis(array, axis, -1)
    return moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1]), moved.shape[:-1]


def _kept_examples(mask: Array | None, predictions: Array, examples: tuple[int, ...]) -> Array:
    if mask is None:
        return np.ones(math.prod(examples), bool)
    if not _has_one_per_example(mask, examples):
        raise _shape_error("a mask", mask, predictions)
    return mask.ravel()


def _has_one_per_example(array: Array, examples: tuple[int, ...]) -> bool:
    return [n for n in array.shape if n != 1] == [n for n in examples if n != 1]


def _shape_error(what: str, array: Array, predictions: Array) -> ShapeError:
    return ShapeError(
        f"cannot use {what} of shape {array.shape} with predictions of shape {predictions.shape}"
    )
