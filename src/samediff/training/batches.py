"""Turns a data set into the batches of an epoch."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, FeedError, ShapeError
from samediff.graph.graph import Graph
from samediff.runtime.arrays import as_array
from samediff.training.padding import Fills, Ragged, fills_of, is_ragged, name_of, padded

Batch: TypeAlias = Mapping[Any, Any]
Data: TypeAlias = Batch | Iterable[Batch] | Callable[[int], Iterable[Batch]]
Prepare: TypeAlias = Callable[[Any], Any]


class CountedBatch(Mapping[Any, Any]):
    """A batch that knows its number of rows without reading them."""

    rows: int


class ArrayBatches:
    """Slices arrays along their first axis. Only the rows of one batch are read at a time."""

    def __init__(
        self,
        data: Batch,
        batch_size: int | None,
        seed: int | None,
        what: str,
        fills: Fills = lambda name: 0,
    ) -> None:
        """`seed` shuffles the rows, unless it is None. `what` names the data in errors."""

        def column(name: str, x: Any) -> Any:
            label = f"{what} {name!r}"
            return Ragged(x, fills(name), label) if is_ragged(x) else as_array(x, label)

        self._arrays = {key: column(name_of(key), x) for key, x in data.items()}
        lengths = {name_of(key): len(x) for key, x in self._arrays.items() if x.ndim}
        if len(set(lengths.values())) > 1:
            raise ShapeError(f"the arrays of {what} differ in their number of rows: {lengths}")
        self.examples = next(iter(lengths.values()), 0)
        if not self.examples:
            raise FeedError(f"{what} has no examples")
        self._size, self._seed = batch_size or self.examples, seed
        self.count: int | None = -(-self.examples // self._size)

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        order = None if self._seed is None else _permutation(self.examples, self._seed, number)
        for start in range(skip * self._size, self.examples, self._size):
            span = slice(start, start + self._size)
            rows = span if order is None else order[span]
            yield {key: x[rows] if x.ndim else x for key, x in self._arrays.items()}


class IterableBatches:
    """Data that is already batched: an iterable, or a function from the epoch's number to one.

    `prepare` is applied to each epoch's source first, and batches it if it is a Ray Dataset.
    """

    def __init__(self, data: Any, passes: int, what: str, prepare: Prepare, fills: Fills) -> None:
        if isinstance(data, str | bytes | np.ndarray) or not (_iterable(data) or callable(data)):
            raise ArgumentError(
                f"{what} must be a dict of arrays, an iterable of such dicts, or a function from "
                f"the epoch's number to one, got {type(data).__name__}"
            )
        if isinstance(data, list | tuple) and data and isinstance(data[0], np.ndarray):
            raise ArgumentError(
                f"{what} must name the placeholder of each array, as in {{'x': rows, 'y': labels}}"
            )
        if isinstance(data, Iterator) and passes > 1:
            raise ArgumentError(
                f"{what} is a {type(data).__name__}, which can be read only once, but is needed "
                f"{passes} times; pass a list, or a function such as `lambda epoch: batches()`"
            )
        self._data, self._what, self._prepare, self._fills = data, what, prepare, fills
        self.examples = None
        self.count = None if is_dataset(data) else _length(data)

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        batches = self._prepare(self._data if _iterable(self._data) else self._data(number))
        if not _iterable(batches):
            raise ArgumentError(f"{self._what} returned {type(batches).__name__}, not batches")
        stream = iter(batches)
        seen = sum(1 for _ in itertools.islice(stream, skip))
        if seen < skip:
            raise FeedError(f"cannot resume after batch {skip}: {self._what} has only {seen}")
        for batch in stream:
            if not isinstance(batch, Mapping):
                raise ArgumentError(
                    f"each batch of {self._what} must map placeholders to arrays, "
                    f"got {type(batch).__name__}"
                )
            seen += 1
            yield padded(batch, self._fills)
        if not seen:
            raise FeedError(f"{self._what} gave no batches in epoch {number}")


Batches: TypeAlias = ArrayBatches | IterableBatches


def batched(
    graph: Graph,
    data: Data,
    size: int | None,
    seed: int | None,
    passes: int,
    what: str,
    prepare: Prepare,
) -> Batches:
    fills = fills_of(graph)
    if isinstance(data, Mapping):
        return ArrayBatches(data, size, seed, what, fills)
    return IterableBatches(data, passes, what, prepare, fills)


def rows_in(batch: Batch) -> int:
    """The number of examples: the length of the first feed that is not a scalar."""
    if isinstance(batch, CountedBatch):
        return batch.rows
    return next((int(shape[0]) for shape in map(np.shape, batch.values()) if shape), 1)


def is_dataset(data: object) -> bool:
    """Whether `data` is a Ray Dataset. This does not import Ray: a Dataset implies it is loaded."""
    return isinstance(data, getattr(sys.modules.get("ray.data"), "Dataset", ()))


def checked_count(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def _permutation(count: int, seed: int, epoch: int) -> Array:
    # NumPy keeps a bit generator's stream fixed across releases, but not Generator.permutation's.
    return np.argsort(np.random.PCG64([seed, epoch]).random_raw(count), kind="stable")


def _iterable(data: object) -> bool:
    return isinstance(data, Iterable) or hasattr(data, "__getitem__")


def _length(data: object) -> int | None:
    try:
        return len(data) if isinstance(data, Sized) else None
    except TypeError:  # a loader whose data set is a stream
        return None
