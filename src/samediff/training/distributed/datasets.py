"""Splits a Ray Dataset into batches, whose rows go from its blocks straight to the workers."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import ray

from samediff.core.dtypes import Array
from samediff.core.errors import FeedError, SameDiffError
from samediff.graph.graph import Tensor
from samediff.runtime.arrays import as_array
from samediff.training.batches import CountedBatch
from samediff.training.distributed.ray_internals import block_columns, ordered_blocks
from samediff.training.distributed.shards import (
    Piece,
    Shard,
    boundaries,
    concatenate_pieces,
    fixed_batch_error,
    has_dynamic_batch,
)
from samediff.training.distributed.worker import fetch_pieces


class _Block(NamedTuple):
    """The Dataset's rows from `start` to `stop`, split into one object for each worker."""

    start: int
    stop: int
    parts: list[Any]
    size: int
    columns: list[str]


class DatasetBatch(CountedBatch):
    """A batch in Ray's object store. The driver fetches it only if a listener reads it."""

    def __init__(self, blocks: Sequence[_Block], start: int, stop: int, bounds: list[int]) -> None:
        self.rows, self._columns = stop - start, blocks[0].columns
        self.size = blocks[-1].size * self.rows // (blocks[-1].stop - blocks[-1].start)
        self._bounds = bounds
        self._pieces = [
            tuple(Piece(x.parts[rank], _span(x, start, stop, bounds, rank)) for x in blocks)
            for rank in range(len(bounds) - 1)
        ]

    def shards(self, inputs: Sequence[Tensor]) -> list[Shard]:
        for x in itertools.filterfalse(has_dynamic_batch, inputs):
            raise fixed_batch_error(x)
        if self.rows == 1:  # a single row is not sharded: see `shard_batch`
            return [Shard(1, 0, frozenset(), self._pieces[0])] * len(self._pieces)
        sharded = frozenset(x.name for x in inputs)
        pairs = zip(self._bounds, self._pieces, strict=False)
        return [Shard(self.rows, min(start, self.rows), sharded, pieces) for start, pieces in pairs]

    @functools.cached_property
    def _arrays(self) -> dict[str, Array]:
        return concatenate_pieces([Piece(fetch_pieces(pieces)) for pieces in self._pieces])

    def __getitem__(self, name: Any) -> Array:
        return self._arrays[getattr(name, "name", name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def batches_of(
    dataset: Any, names: Sequence[str], batch_size: int, workers: int
) -> Iterator[DatasetBatch]:
    """The Dataset's rows in order, in batches, with the columns that are in `names`."""
    bounds, start = boundaries(batch_size, workers), 0
    pending: collections.deque[_Block] = collections.deque()
    for block in itertools.chain(_blocks(dataset, names, bounds), [None]):
        # The next block is being split while the batches before it are trained on.
        while pending and (start + batch_size <= pending[-1].stop or block is None):
            stop = min(start + batch_size, pending[-1].stop)
            yield DatasetBatch([x for x in pending if x.start < stop], start, stop, bounds)
            start = stop
            while pending and pending[0].stop <= start:
                pending.popleft()
        if block is not None:
            pending.append(block)


def _blocks(dataset: Any, names: Sequence[str], bounds: list[int]) -> Iterator[_Block]:
    split: Any = ray.remote(_split_block)
    # The task must not wait for a CPU that the Dataset's own tasks hold.
    split, start = split.options(num_cpus=0, num_returns=len(bounds)), 0
    for block in ordered_blocks(dataset):
        columns = [name for name in block.columns if name in names]
        if not columns:
            raise FeedError(
                f"the Dataset's columns are {list(block.columns)}, and the placeholders {names}"
            )
        stop = start + block.rows
        *parts, _ = split.remote(block.reference, columns, start, stop, bounds)
        yield _Block(start, stop, parts, block.size_bytes, columns)
        start = stop


def _split_block(
    block: Any, columns: list[str], start: int, stop: int, bounds: list[int]
) -> list[object]:
    """Each worker's rows of a block, or the error in place of each.

    A last item follows them, so that Ray unpacks the list even for one worker.
    """
    try:
        arrays = arrays_of(block_columns(block, columns), columns)
    except SameDiffError as error:
        return [error] * len(bounds)
    ranks = np.searchsorted(bounds, np.arange(start, stop) % bounds[-1], side="right") - 1
    workers = range(len(bounds) - 1)
    return [*({name: x[ranks == rank] for name, x in arrays.items()} for rank in workers), None]


def _span(block: _Block, start: int, stop: int, bounds: list[int], rank: int) -> slice:
    """Where a batch's rows lie in a worker's part of a block."""

    def before(row: int) -> int:
        batches, rest = divmod(min(max(row, block.start), block.stop), bounds[-1])
        shard_rows = bounds[rank + 1] - bounds[rank]
        return batches * shard_rows + min(max(rest - bounds[rank], 0), shard_rows)

    return slice(before(start) - before(block.start), before(stop) - before(block.start))


def arrays_of(columns: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """The named columns as arrays. Ray gives a column of lists as an array of arrays."""
    return {name: as_array(_as_lists(columns[name]), f"column {name!r}") for name in names}


def _as_lists(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype == object:
        return [_as_lists(item) for item in column]
    return column
