"""Builds one loop over tensors, sequences and empty optionals, from a function for an iteration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import BOOL, INT64
from samediff.core.errors import (
    ArgumentError,
    FormatError,
    SameDiffError,
    ShapeError,
    UnsupportedError,
)
from samediff.formats.constants import add_constant, known_value
from samediff.formats.onnx.converters import carried
from samediff.formats.operands import iota
from samediff.formats.sequences import PartType, UnknownRankError, sizes_in_scope
from samediff.graph.graph import Graph, StaticType
from samediff.graph_api import control
from samediff.graph_api.carries import Checkpoint, changes_beyond, opened, surely_resized
from samediff.graph_api.structures import leaves, unflatten
from samediff.graph_api.subgraphs import Recorder
from samediff.graph_api.variable import Variable
from samediff.shapes.sizes import Size, unknown

_LIKELY_RANKS = 1, 2, 3, 4, 0, 5


class Iteration(NamedTuple):
    keep_going: Variable
    carries: Sequence[Any]
    rows: Sequence[Any]


# From the iteration's number, the condition and the carries.
Step = Callable[[Variable, Variable, list[Any]], Iteration]


@dataclass(frozen=True)
class _Layout:
    """For each carry, the type of a tensor or of a sequence's parts. None is an empty optional."""

    carries: Sequence[StaticType | PartType | None]

    @property
    def parts(self) -> list[PartType | None]:
        return [x if isinstance(x, PartType) else None for x in self.carries]

    @property
    def tensors(self) -> list[StaticType]:
        return [x for x in self.carries if isinstance(x, StaticType)]

    def flat_types(self) -> list[Any]:
        return [_packed_types(x) if isinstance(x, PartType) else x for x in self.carries]

    def values(self, tensors: Sequence[Variable]) -> list[Any]:
        return carried.restored(unflatten(self.flat_types(), tensors), self.parts)

    def covering(self, after: _Layout, changes: Callable[[Size, Size], bool]) -> _Layout:
        """The layout that also fits the carries after an iteration."""
        found: list[StaticType | PartType | None] = []
        for old, new in zip(self.carries, after.carries, strict=True):
            if isinstance(old, StaticType) and isinstance(new, StaticType):
                if len({len(x.shape) for x in (old, new) if x.shape is not None}) > 1:
                    raise UnsupportedError("a variable of the loop changes its rank")
                found.append(opened(old, new, changes))
            elif isinstance(old, PartType) and isinstance(new, PartType):
                found.append(old | new)
            else:
                found.append(None)
        return _Layout(found)


def _packed_types(part: PartType) -> tuple[StaticType, StaticType]:
    width = 1 + len(part.shape or ())
    return StaticType(part.dtype, (unknown(),)), StaticType(INT64, (unknown(), width))


class NativeLoop:
    """A loop's carries get their types from trial conversions, until the step changes none."""

    def __init__(self, graph: Graph, init: Sequence[Any], step: Step) -> None:
        self._graph, self._init, self._step = graph, init, step
        self._outer_sizes = sizes_in_scope(graph)
        self._settle(_Layout(list(map(self._type_of, init))))

    def _settle(self, first: _Layout) -> None:
        try:
            self._widen(first)
        except UnknownRankError as error:
            if not any(x is error.part for x in first.carries):
                raise
            # The body reads a sequence that starts empty. Only one rank fits what it inserts.
            for rank in _LIKELY_RANKS:
                guess = PartType(error.part.dtype, (None,) * rank)
                with suppress(ArgumentError, FormatError, ShapeError, UnsupportedError):
                    return self._settle(
                        _Layout([guess if x is error.part else x for x in first.carries])
                    )
            raise

    def _widen(self, first: _Layout) -> None:
        self._layout, changes = first, changes_beyond(first.tensors)
        # Whether the body needs a size that may well stay as it is. Running it will check that.
        self.assumes_sizes = False
        found, self.may_stop = self._trial(first)
        while (wider := self._layout.covering(found, changes)) != self._layout:
            try:
                found, self.may_stop = self._trial(wider)
            except SameDiffError:
                is_resized = surely_resized(self._layout.tensors, found.tensors)
                if is_resized or wider.parts != self._layout.parts:
                    raise
                self.assumes_sizes = True
                return
            self._layout = wider

    def _type_of(self, value: Any) -> StaticType | PartType | None:
        if carried.is_sequence(value):
            return carried.part_type(value).within(self._outer_sizes)
        return None if value is None else StaticType(value.dtype, value.tensor.type.shape)

    def _trial(self, layout: _Layout) -> tuple[_Layout, bool]:
        """The carries' types after an iteration, and whether that may end the loop."""
        found = []

        def trial(parameters: list[Variable]) -> list[Variable]:
            index, test, *tensors = parameters
            old = layout.values(tensors)
            keep_going, new, rows = self._step(index, test, old)
            carried.tensors_only(rows)
            for pair in zip(old, new, strict=True):
                carried.check_same_kind(*pair)
            known = None if keep_going is test else known_value(keep_going)
            may_stop = keep_going is not test and (known is None or not known.all())
            found.append((_Layout(list(map(self._type_of, new))), may_stop))
            return []

        types = [StaticType(INT64, ()), StaticType(BOOL, ()), *leaves(layout.flat_types())]
        start = Checkpoint(self._graph)
        try:
            Recorder(self._graph).record(types, trial)
        finally:
            start.restore()
        return found[0]

    def _flat(self, values: Sequence[Any]) -> list[Variable]:
        return leaves(carried.flattened(self._graph, values, self._layout.parts))

    def _iterate(self, index: Variable, tensors: Sequence[Variable]) -> Iteration:
        true = add_constant(self._graph, np.True_)
        keep_going, new, rows = self._step(index, true, self._layout.values(tensors))
        return Iteration(keep_going, self._flat(new), rows)

    @property
    def _types(self) -> list[StaticType]:
        return leaves(self._layout.flat_types())

    def counted(self, count: Variable) -> list[Any]:
        """The final carries and the stacked rows of `count` iterations."""

        def step(tensors: list[Variable], index: Variable) -> tuple[Any, Any]:
            return self._iterate(index, tensors)[1:]

        start, indices = self._flat(self._init), iota(count, count)
        finals, rows = control.add_scan(
            self._graph, step, start, indices, None, False, None, self._types
        )
        return [*self._layout.values(finals), *rows]

    def conditional(self, test: Variable, limit: Variable | None, has_rows: bool) -> list[Any]:
        """As `counted`, while the condition holds, for at most `limit` iterations."""
        start = self._flat(self._init)

        def goes_on(index: Any, keep_going: Variable, *_: Variable) -> Variable:
            return keep_going if limit is None else keep_going & (index < limit)

        def step(index: Variable, _: Variable, *tensors: Variable) -> list[Variable]:
            keep_going, new, _rows = self._iterate(index, tensors)
            return [index + 1, keep_going, *new]

        def step_with_rows(parameters: list[Variable]) -> list[Variable]:
            keep_going, new, rows = self._iterate(parameters[0], parameters[1:])
            return [goes_on(parameters[0] + 1, keep_going), *new, *rows]

        if has_rows:
            init = [goes_on(0, test), *start]
            results = control.add_while_loop_with_rows(init, self._types, step_with_rows)
        else:
            types = [StaticType(INT64, ()), StaticType(BOOL, ()), *self._types]
            state = [0, test, *start]
            results = control.add_while_loop(self._graph, goes_on, step, state, None, types)[2:]
        return [*self._layout.values(results[: len(start)]), *results[len(start) :]]
