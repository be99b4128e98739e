"""Turns the values that pass through a branch or loop into tensors, and back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from samediff.core.dtypes import FLOAT32, DType
from samediff.core.errors import UnsupportedError
from samediff.formats.sequences import PackedSequence, PartType
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable


class EmptySequence(list[Variable]):
    """A sequence with no part to tell its dtype."""

    dtype: DType = FLOAT32


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | PackedSequence)


def part_type(sequence: list[Variable] | PackedSequence) -> PartType:
    if isinstance(sequence, PackedSequence):
        return sequence.part
    start = PartType(getattr(sequence, "dtype", FLOAT32), None)
    return functools.reduce(operator.or_, map(PartType.of, sequence), start)


def packed(
    graph: Graph, sequence: list[Variable] | PackedSequence, part: PartType | None = None
) -> PackedSequence:
    """A sequence in packed form, under a type that covers its parts."""
    if isinstance(sequence, list):
        if not sequence:
            return PackedSequence.empty(graph, part or part_type(sequence))
        sequence = PackedSequence.of_parts(sequence)
    return sequence if part is None else sequence.as_type(part)


def check_same_kind(a: Any, b: Any) -> None:
    if (a is None) != (b is None) or is_sequence(a) != is_sequence(b):
        raise UnsupportedError(
            "whether a value is a tensor, a sequence or an empty optional cannot depend on data"
        )


def flattened(graph: Graph, values: Sequence[Any], parts: Sequence[PartType | None]) -> list[Any]:
    """The values, with the two tensors of a packed sequence for each that has a type in `parts`."""
    found = []
    for value, part in zip(values, parts, strict=True):
        sequence = None if part is None else packed(graph, value, part)
        found.append(value if sequence is None else (sequence.elements, sequence.table))
    return found


def restored(items: Sequence[Any], parts: Sequence[PartType | None]) -> list[Any]:
    """The inverse of `flattened`."""
    pairs: Iterator[tuple[Any, PartType | None]] = zip(items, parts, strict=True)
    return [x if part is None else PackedSequence(x[0], x[1], part) for x, part in pairs]


def tensors_only(values: Sequence[Any]) -> list[Variable]:
    if not all(isinstance(x, Variable) for x in values):
        raise UnsupportedError("a sequence or an empty optional cannot be scanned or stacked")
    return list(values)
