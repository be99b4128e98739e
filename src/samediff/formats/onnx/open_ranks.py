"""Converts a node whose converter needs the rank of an input, where only a call tells that.

The node is converted once for each rank that it can have. Branches choose among those by the rank,
and all but one of them are dropped when a function is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import INT64
from samediff.core.errors import LimitError, SameDiffError
from samediff.formats.operands import UnknownRankError
from samediff.graph_api import control
from samediff.graph_api.carries import Checkpoint
from samediff.graph_api.variable import Variable
from samediff.ops import checks, indexing, shapes

_RANKS = range(7)
# The conversions multiply.
_MAX_OPEN_INPUTS = 2

Convert = Callable[[list[Any]], tuple[Any, ...]]


def for_any_rank(convert: Convert, inputs: list[Any]) -> tuple[Any, ...]:
    unranked = list({id(x): x for x in inputs if _is_unranked(x)}.values())
    if not 0 < len(unranked) <= _MAX_OPEN_INPUTS:
        return convert(inputs)
    x, graph = unranked[0], unranked[0].tensor.graph
    start = Checkpoint(graph)
    try:
        return convert(inputs)
    except UnknownRankError as error:
        refusal = error

    def at_rank(rank: int) -> tuple[Any, ...]:
        # This fits any x, since type inference tries every branch on every rank.
        listed = shapes.concat([shapes.shape_of(x), np.ones(rank, INT64)])
        ranked = x.reshape(indexing.gather(listed, np.arange(rank)))
        return for_any_rank(convert, [ranked if each is x else each for each in inputs])

    trials = {}
    for rank in _RANKS:
        start.restore()
        try:
            trials[rank] = at_rank(rank)
        except LimitError:
            raise
        except (SameDiffError, IndexError, ValueError):
            continue
    start.restore()
    if not trials or not all(isinstance(y, Variable | None) for y in next(iter(trials.values()))):
        raise refusal

    def chosen(ranks: Sequence[int]) -> list[Variable]:
        def first() -> list[Variable]:
            return [y for y in at_rank(ranks[0]) if y is not None]

        test = shapes.rank(x) == ranks[0]
        if len(ranks) == 1:
            return [
                checks.checked(y, test, f"its input's rank is not among {[*trials]}")
                for y in first()
            ]
        return list(control.add_cond(graph, test, first, lambda: chosen(ranks[1:]), None))

    results = iter(chosen(list(trials)))
    return tuple(y if y is None else next(results) for y in next(iter(trials.values())))


def _is_unranked(x: object) -> bool:
    return isinstance(x, Variable) and x.ndim is None
