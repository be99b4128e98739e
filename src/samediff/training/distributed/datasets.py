"""Cuts a Ray Dataset into batches, whose rows go from its blocks to the workers directly."""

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
from samediff.training.distributed.shards import (
    Piece,
    Shard,
    assembled,
    boundaries,
    fixed_rows,
    has_open_rows,
)
from samediff.training.distributed.worker import fetched


class _Block(NamedTuple):
    """The rows from `start` to `stop` of the Dataset, dealt out as one object for each worker."""

    start: int
    stop: int
    parts: list[Any]
    size: int
    columns: list[str]


class DatasetBatch(CountedBatch):
    """Its rows are fetched only if they are read here, as a listener may do."""

    def __init__(self, blocks: Sequence[_Block], start: int, stop: int, cuts: list[int]) -> None:
        self.rows, self._columns = stop - start, blocks[0].columns
        self.size = blocks[-1].size * self.rows // (blocks[-1].stop - blocks[-1].start)
        self._cuts = cuts
        self._pieces = [
            tuple(Piece(x.parts[rank], _span(x, start, stop, cuts, rank)) for x in blocks)
            for rank in range(len(cuts) - 1)
        ]

    def shards(self, inputs: Sequence[Tensor]) -> list[Shard]:
        for x in itertools.filterfalse(has_open_rows, inputs):
            raise fixed_rows(x)
        if self.rows == 1:  # it is not cut: see `dealt`
            return [Shard(1, 0, frozenset(), self._pieces[0])] * len(self._pieces)
        cut = frozenset(x.name for x in inputs)
        pairs = zip(self._cuts, self._pieces, strict=False)
        return [Shard(self.rows, min(start, self.rows), cut, pieces) for start, pieces in pairs]

    @functools.cached_property
    def _arrays(self) -> dict[str, Array]:
        return assembled([Piece(fetched(pieces), slice(None)) for pieces in self._pieces])

    def __getitem__(self, name: Any) -> Array:
        return self._arrays[getattr(name, "name", name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def batches_of(
    dataset: Any, names: Sequence[str], batch_size: int, workers: int
) -> Iterator[DatasetBatch]:
    """The rows in their order, with the columns that have one of these names."""
    cuts, start = boundaries(batch_size, workers), 0
    held: collections.deque[_Block] = collections.deque()
    for block in itertools.chain(_blocks(dataset, names, cuts), [None]):
        # A block is dealt out while the batches before it are trained on.
        while held and (start + batch_size <= held[-1].stop or block is None):
            stop = min(start + batch_size, held[-1].stop)
            yield DatasetBatch([x for x in held if x.start < stop], start, stop, cuts)
            start = stop
            while held and held[0].stop <= start:
                held.popleft()
        if block is not None:
            held.append(block)


def _blocks(dataset: Any, names: Sequence[str], cuts: list[int]) -> Iterator[_Block]:
    dataset = type(dataset).copy(dataset, _deep_copy=True)
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    deal: Any = ray.remote(_deal)
    # It must not wait for a CPU that the Dataset's own tasks hold.
    deal, start = deal.options(num_cpus=0, num_returns=len(cuts)), 0
    for bundle in dataset.iter_internal_ref_bundles():
        for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True):
            if facts.num_rows:
                columns = [name for name in bundle.schema.names if name in names]
                if not columns:
                    raise _no_columns(bundle.schema.names, names)
                stop = start + facts.num_rows
                *parts, _ = deal.remote(block, columns, start, stop, cuts)
                yield _Block(start, stop, parts, facts.size_bytes, columns)
                start = stop


def _no_columns(columns: Sequence[str], names: Sequence[str]) -> FeedError:
    return FeedError(f"the Dataset's columns are {list(columns)}, and the placeholders {names}")


def _deal(block: Any, columns: list[str], start: int, stop: int, cuts: list[int]) -> list[object]:
    """Each worker's rows, or the error. With None after them, Ray unpacks even one worker's."""
    from ray.data.block import BlockAccessor  # slow, and not needed to train on arrays

    try:
        arrays = arrays_of(BlockAccessor.for_block(block).to_numpy(columns), columns)  # type: ignore[arg-type]
    except SameDiffError as error:
        return [error] * len(cuts)
    ranks = np.searchsorted(cuts, np.arange(start, stop) % cuts[-1], side="right") - 1
    workers = range(len(cuts) - 1)
    return [*({name: x[ranks == rank] for name, x in arrays.items()} for rank in workers), None]


def _span(block: _Block, start: int, stop: int, cuts: list[int], rank: int) -> slice:
    """Where a batch's rows lie in a worker's part of a block."""

    def before(row: int) -> int:
        batches, rest = divmod(min(max(row, block.start), block.stop), cuts[-1])
        own = cuts[rank + 1] - cuts[rank]
        return batches * own + min(max(rest - cuts[rank], 0), own)

    return slice(before(start) - before(block.start), before(stop) - before(block.start))


def arrays_of(columns: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """Ray gives a column of lists as an array of arrays."""
    return {name: as_array(_unnested(columns[name]), f"column {name!r}") for name in names}


def _unnested(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype == object:
        return [_unnested(item) for item in column]
    return column
