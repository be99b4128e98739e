"""Recognises `while i < n: i += 1`, so that the loop can become a scan.

A scan knows its length before it starts, so it can slice its inputs and stack its outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from samediff.core.dtypes import INT32, INT64
from samediff.formats.constants import depends_on_data, known_value, source_of
from samediff.formats.dataflow.flatten import flatten_value
from samediff.graph.graph import Input, Tensor, toposort_nodes
from samediff.graph_api.op import Op
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, logic, scatters, shapes
from samediff.shapes.sizes import Size


@dataclass(frozen=True)
class TripCount:
    # The number of iterations.
    steps: Variable
    # The positions of the induction variables, which count 0, 1, 2 and so on.
    counters: Sequence[int]
    # Upper bounds on `steps`, as symbolic sizes.
    limits: Sequence[Size]


def _operands(x: Tensor, op: Op[Any], count: int = 2) -> Sequence[Tensor]:
    """The inputs of x's producer, if that is `op` on `count` tensors with no other arguments."""
    node = source_of(x).producer
    if node is None or node.definition is not op.definition:
        return ()
    is_plain = list(node.arguments.values()) == list(map(Input, range(count)))
    return node.inputs if is_plain else ()


def _equals(x: Tensor, number: int) -> bool:
    found = known_value(variable_of(x))
    return found is not None and found.shape == () and found.item() == number


def _is_counter(old: Any, new: Any) -> bool:
    if not (isinstance(old, Variable) and old.dtype in (INT32, INT64) and _equals(old.tensor, 0)):
        return False
    terms = _operands(new.tensor, arithmetic.add)
    return any(
        source_of(a, old.tensor) is old.tensor and source_of(b).kind == "constant" and _equals(b, 1)
        for a, b in (terms, terms[::-1]) * bool(terms)
    )


def _conjuncts(test: Tensor) -> list[Tensor]:
    parts = _operands(test, logic.logical_and)
    return [x for part in parts for x in _conjuncts(part)] if parts else [test]


def find_trip_count(
    test: Variable, before: Sequence[Any], next_values: Sequence[Any]
) -> TripCount | None:
    """The trip count, if `test` only compares counters with loop-invariant sizes.

    `before` and `next_values` are the loop variables before and after one iteration. `test` was
    computed from `before`.
    """
    pairs = list(zip(before, next_values, strict=True))
    counters = [i for i, pair in enumerate(pairs) if _is_counter(*pair)]
    changing = {x.tensor for old, new in pairs if new is not old for x in flatten_value(old)}
    steps = None
    limits: list[Size] = []
    for part in _conjuncts(test.tensor):
        sides = _operands(part, get_op("less"))
        counts = [before[i].tensor for i in counters]
        if not sides or not any(source_of(sides[0], x) is x for x in counts):
            return None
        limit = variable_of(sides[1])
        read = {sides[1], *(x for node in toposort_nodes(sides[1:]) for x in node.inputs)}
        if limit.shape != () or depends_on_data(limit) or read & changing:
            return None
        limits += shapes.identity(limit).tensor.type.known_value or ()
        steps = limit if steps is None else arithmetic.minimum(steps, limit)
    return TripCount(arithmetic.maximum(steps, 0), counters, limits)


def single_write(old: Variable, new: Variable) -> list[Variable]:
    """[index, row] if `new` is `old` with one row replaced, and otherwise an empty list."""
    operands = list(map(variable_of, _operands(new.tensor, scatters.scatter_update, 3)))
    if not operands or operands[0] is not old or operands[1].shape != () or not old.ndim:
        return []
    return operands[1:] if operands[2].ndim == old.ndim - 1 else []
