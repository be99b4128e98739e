"""Splits the rows of a batch among the workers."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.graph.graph import Graph, Tensor
from samediff.runtime.function import Function, inputs_among


class Piece(NamedTuple):
    """Some rows of a dict of arrays, or of a reference to one in Ray's object store."""

    arrays: Any
    rows: slice = slice(None)


@dataclass(frozen=True)
class Shard:
    """One worker's part of a batch of `batch` rows. Its first row is row `start` of the batch."""

    batch: int
    start: int
    # The names of the feeds that are split by rows. The others are replicated.
    sharded: frozenset[str]
    pieces: tuple[Piece, ...]


class FeedChecker(Function):
    """Checks a whole batch as one process would, since no worker sees all of it. Never compiled."""

    def __init__(self, graph: Graph, fed: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        Function(graph, fed, outputs, "reference")  # reports a feed that is missing
        self.inputs = inputs_among(fed, outputs)
        super().__init__(graph, self.inputs, outputs, "reference")

    def arrays(self, feeds: Mapping[Tensor, Any]) -> dict[Tensor, Array]:
        arrays = self._arrays(tuple(feeds[x] for x in self.inputs))
        self._check_shapes(arrays)
        return dict(zip(self.inputs, arrays, strict=True))


def boundaries(rows: int, workers: int) -> list[int]:
    """Where each worker's rows begin, and where the last one's end."""
    return [-(-rows * rank // workers) for rank in range(workers + 1)]


def has_dynamic_batch(placeholder: Tensor) -> bool:
    shape = placeholder.type.declared_shape
    return shape is None or (len(shape) > 0 and not isinstance(shape[0], int))


def fixed_batch_error(placeholder: Tensor) -> UnsupportedError:
    return UnsupportedError(
        f"workers share a batch along its first axis, which placeholder {placeholder.name!r} "
        f"({placeholder.type}) does not leave open; declare that size as a name or None"
    )


def shard_batch(arrays: Mapping[Tensor, Array], workers: int, put: Any) -> tuple[list[Shard], int]:
    """Split a batch into shards, stored with `put`. Also returns their total size in bytes.

    A feed is sharded if its first dimension is dynamic, and equal to that of the first such feed.
    """
    lengths = {x.name: len(a) for x, a in arrays.items() if a.ndim and has_dynamic_batch(x)}
    if not lengths and (fixed := [x for x, a in arrays.items() if a.ndim]):
        raise fixed_batch_error(fixed[0])
    batch = next(iter(lengths.values()), 1)
    # A single row is replicated: a graph may treat it differently, as squeeze does.
    sharded = frozenset(name for name, length in lengths.items() if length == batch > 1)
    starts, shards, size = boundaries(batch, workers), [], 0
    for start, stop in itertools.pairwise(starts):
        local = {x.name: a[start:stop] if x.name in sharded else a for x, a in arrays.items()}
        shards.append(Shard(batch, start, sharded, (Piece(put(local)),)))
        size += sum(a.nbytes for a in local.values())
    return shards, size


def concatenate_pieces(pieces: list[Piece]) -> dict[str, Array]:
    """Concatenate the rows of pieces whose arrays have been fetched."""
    if not pieces:
        return {}
    if len(pieces) == 1:
        return {name: x[pieces[0].rows] if x.ndim else x for name, x in pieces[0].arrays.items()}
    try:
        return {
            name: np.concatenate([arrays[name][rows] for arrays, rows in pieces])
            for name in pieces[0].arrays
        }
    except (KeyError, ValueError) as error:
        raise ShapeError(f"the Dataset's blocks differ in columns or shapes: {error}") from None
