"""Pads sequences of unequal length, each batch to its own longest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ShapeError
from samediff.editing.dataflow import origin
from samediff.editing.transaction import all_nodes
from samediff.editing.uses import operand
from samediff.graph.graph import Graph
from samediff.runtime.arrays import as_array

# What to pad the feed of this name with.
Fills: TypeAlias = Callable[[str], int]


def fills_of(graph: Graph) -> Fills:
    """Labels are padded with the one that their loss ignores, and all else with 0."""
    ignored = {}
    for node in all_nodes(graph):
        label, labels = node.arguments.get("ignore_index"), operand(node, "labels")
        if isinstance(label, int) and labels is not None:
            ignored[origin(labels).name] = label
    return lambda name: ignored.get(name, 0)


def is_ragged(rows: object) -> bool:
    """Whether this is a list, or a column of a table, of sequences that differ in length."""
    if not isinstance(rows, list | tuple) and getattr(rows, "dtype", None) != np.dtype(object):
        return False
    listed: Any = rows if np.iterable(rows) else ()
    lengths = set()
    for row in listed:
        if not (isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim)):
            return False
        lengths.add(len(row))
    return len(lengths) > 1


class Ragged:
    """Sequences, which give a padded array when they are indexed."""

    ndim = 1

    def __init__(self, rows: Any, fill: int, what: str) -> None:
        self._rows, self._fill = [as_array(row, what) for row in rows], fill
        filled = [row for row in self._rows if len(row)]
        if len(shapes := {row.shape[1:] for row in filled}) > 1:
            raise ShapeError(f"the sequences of {what} may differ only in length: {sorted(shapes)}")
        self._item = shapes.pop()
        self._dtype = np.result_type(*{row.dtype for row in filled}, *[np.int8] * (fill < 0))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, chosen: slice | Array) -> Array:
        rows: Sequence[Array]
        rows = self._rows[chosen] if isinstance(chosen, slice) else [self._rows[i] for i in chosen]
        batch = np.zeros((len(rows), max(map(len, rows)), *self._item), self._dtype)
        for padded, row in zip(batch, rows, strict=True):
            padded[: len(row)] = row.reshape(len(row), *self._item)
            if self._fill:
                padded[len(row) :] = self._fill
        return batch


def name_of(key: Any) -> str:
    return str(getattr(key, "name", key))


def padded(batch: Mapping[Any, Any], fills: Fills) -> Mapping[Any, Any]:
    if not isinstance(batch, dict) or not (ragged := [x for x in batch if is_ragged(batch[x])]):
        return batch
    return batch | {x: Ragged(batch[x], fills(name_of(x)), repr(name_of(x)))[:] for x in ragged}
