"""Converts one iteration of a loop outside it, to see what changes. That iteration never runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from samediff.core.dtypes import DIFFERENTIABLE, FLOAT64, INT64
from samediff.core.errors import FormatError
from samediff.formats.constants import depends_on_data
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome
from samediff.formats.sequences import PartType
from samediff.graph.graph import Node, StaticType, Tensor
from samediff.graph_api.carries import moves_one_way, opened
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import indexing, shapes
from samediff.shapes.sizes import Size, Symbol, symbols_in


@dataclass(frozen=True)
class Trial:
    # The variables that the iteration was given. The body passes on the very same if unchanged.
    before: Sequence[Any]
    outcome: Outcome
    # The serial number of the trial's first node.
    since: int

    def _tensor_pairs(self) -> list[tuple[int, Variable, Variable]]:
        """The position of each tensor of known rank, and its value before and after."""
        return [
            (position, old, new)
            for position, (old, new) in enumerate(
                zip(self.before, self.outcome.values, strict=True)
            )
            if all(isinstance(x, Variable) and x.ndim is not None for x in (old, new))
        ]

    @property
    def changes_a_rank(self) -> bool:
        return any(old.ndim != new.ndim for _, old, new in self._tensor_pairs())

    def resized_axes(self) -> set[tuple[int, int]]:
        """The (variable, axis) pairs whose size grows, shrinks or follows the data."""
        return {
            (position, axis)
            for position, old, new in self._tensor_pairs()
            for axis, (a, b) in enumerate(zip(_shape(old.tensor), _shape(new.tensor), strict=False))
            if moves_one_way(a, b) or (a != b and self._is_sized_by_data(new.tensor))
        }

    def element_sizes(self, items: TensorList, others: Sequence[Variable]) -> Any:
        """What `TensorList.packed` needs, for a list that the iteration gave."""
        if not items.is_written:
            return None
        sizes = items.element_sizes(others)
        if not any(self._is_sized_by_data(x.tensor) for x in items.written):
            return sizes
        known = [*map(PartType.of, items.written), *[sizes] * isinstance(sizes, PartType)]
        return functools.reduce(operator.or_, known).within(())

    def _is_sized_by_data(self, tensor: Tensor) -> bool:
        """Whether the iteration computes one of the sizes, so that it may differ in the next."""
        pending, seen = [tensor], set()
        while pending:
            x = pending.pop()
            node, own = x.producer, _symbols(_shape(x))
            if own and node and node.serial >= self.since and node not in seen:
                seen.add(node)
                given = [n for y in node.inputs for n in (*_shape(y), *(y.type.known_value or ()))]
                if own - _symbols(given) and _may_size_by_data(node):
                    return True
                pending += node.inputs
        return False


def _shape(x: Tensor) -> Sequence[Size]:
    return x.type.shape or ()


def _symbols(sizes: Sequence[Size]) -> set[Symbol]:
    return {symbol for size in sizes for symbol in symbols_in(size)}


def _may_size_by_data(node: Node) -> bool:
    """Broadcasting two unknown sizes makes a new one too, but reads no mask, bound or count."""
    inputs = (variable_of(x) for x in node.inputs if x.type.dtype not in DIFFERENTIABLE)
    is_search = node.definition.name.startswith(("unique", "nonzero", "where", "non_max", "range"))
    return is_search or any(map(depends_on_data, inputs))


def try_iteration(body: Callable[[list[Any]], Outcome], init: Sequence[Any]) -> Trial:
    """Convert an iteration, and again with unknown sizes while more axes are seen to change."""
    axes: set[tuple[int, int]] = set()
    while True:
        before = list(map(_fresh_copy, init))
        made = (x.size if isinstance(x, TensorList) else x for x in before)
        nodes = [x.tensor.producer for x in made if isinstance(x, Variable)]
        for position, axis in sorted(axes):
            before[position] = _with_unknown_size(before[position], axis)
        outcome = body(list(before))
        if len(outcome.values) != len(init):
            count = len(outcome.values)
            raise FormatError(f"the loop has {len(init)} variables, but got {count} back")
        trial = Trial(before, outcome, min((x.serial for x in nodes if x), default=0))
        if trial.changes_a_rank or (found := trial.resized_axes()) <= axes:
            return trial
        axes |= found


def carry_type(old: Variable, new: Variable) -> StaticType:
    """The type for the body, from the trial's. A size of 1 may yet be broadcast to another."""
    before = StaticType(old.dtype, old.tensor.type.shape)
    return opened(before, new.tensor.type, lambda a, b: a != b and a in (0, 1))


def _fresh_copy(value: Any) -> Any:
    """A copy with its own identity, so that `is` shows whether the body passes it on unchanged."""
    if isinstance(value, TensorList):
        return replace(value, size=shapes.identity(value.size), written=())
    return shapes.identity(value) if isinstance(value, Variable) else value


def _with_unknown_size(x: Variable, axis: int) -> Variable:
    # Type inference does not follow a size through a float.
    size = shapes.size_at(x, axis).astype(FLOAT64).astype(INT64)
    axes = range(len(_shape(x.tensor)))
    return indexing.slice_block(x, [0 for _ in axes], [size if i == axis else -1 for i in axes])
