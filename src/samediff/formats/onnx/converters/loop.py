"""Loop: a native loop where its values keep their shapes, and otherwise unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import BOOL, FLOAT64, INT64
from samediff.core.errors import FormatError, ShapeError, UnsupportedError
from samediff.formats.constants import known_value, present_value
from samediff.formats.onnx.converters.appending import with_rows_for
from samediff.formats.onnx.converters.control_flow import tensors_only
from samediff.formats.onnx.node import OnnxNode, Stacked, converts
from samediff.graph.graph import StaticType
from samediff.graph_api import control
from samediff.graph_api.subgraphs import Recorder
from samediff.graph_api.variable import Variable
from samediff.ops import creation, logic, shapes
from samediff.shapes.sizes import Shape, Size, bounds, unknown

MAX_UNROLLED = 1024


def changing_axes(old: Sequence[Shape], new: Sequence[Shape]) -> set[tuple[int, int]]:
    """The (carry number, axis) pairs whose size an iteration may change."""
    found = set()
    for number, (before, after) in enumerate(zip(old, new, strict=True)):
        if len(before) != len(after):
            raise ShapeError(f"loop variable {number} changes its rank")
        found |= {(number, axis) for axis, size in enumerate(before) if size != after[axis]}
    return found


def with_dynamic_axes(shapes: Sequence[Shape], axes: set[tuple[int, int]]) -> list[Shape]:
    """The shapes, with a new dynamic dimension at each (carry number, axis) pair."""
    return [
        tuple(unknown() if (number, axis) in axes else n for axis, n in enumerate(shape))
        for number, shape in enumerate(shapes)
    ]


_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


@dataclass(frozen=True)
class _Trial:
    """What a trial conversion of the body shows."""

    may_stop: bool
    # False if a shape changes, or may change, from one iteration to the next.
    keeps_shapes: bool
    # The shapes of the carries after the iteration.
    shapes: list[Shape | None]


def _known(x: Variable | None) -> Any:
    found = None if x is None else known_value(x)
    return None if found is None else found.item()


def _scalar(x: Variable | None) -> Any:
    return x if x is None or x.shape == () else x.reshape(())


def _is_fixed(x: Variable, outer_sizes: set[Size]) -> bool:
    shape = x.tensor.type.shape
    return shape is not None and all(isinstance(n, int) or n in outer_sizes for n in shape)


def _surely_changes(old: Shape | None, new: Shape | None) -> bool:
    """Whether a size provably changes. Sizes that only differ in form are usually equal."""
    gaps = [bounds(b - a) for a, b in zip(old or (), new or (), strict=False) if a != b]
    return any(low >= 0 or high < 0 for low, high in gaps)


@converts("Loop")
def _loop(node: OnnxNode) -> tuple[Any, ...]:
    return tuple(_Loop(node).convert())


class _Loop:
    def __init__(self, node: OnnxNode) -> None:
        self._scope, self._graph, self._body = node.scope, node.graph, node.take("body")
        self._limit, test = _scalar(node.optional(0)), _scalar(node.optional(1))
        # Without a condition, the standard ignores the body's too. But that is how onnxscript
        # writes `for ... break`, and onnxruntime stops there.
        self._has_bound = self._limit is not None or test is not None
        self._test = self._scope.constant(np.True_) if test is None else test
        self._init = node.values[2:]
        if len(self._body.output) <= len(self._init) or len(self._body.input) < 2:
            raise FormatError("the body has too few inputs or outputs")
        self._has_scan_outputs = len(self._body.output) > 1 + len(self._init)

    def convert(self) -> list[Any]:
        can_unroll = self._can_unroll()
        lists = [i for i, x in enumerate(self._init) if isinstance(x, list)]
        fits_body = len(self._body.input) >= 2 + len(self._init)
        appending = with_rows_for(self._body, lists) if lists and fits_body else None
        if appending is not None:
            if can_unroll:
                with suppress(UnsupportedError):
                    return self._unrolled()
            return self._appending(appending, lists)
        try:
            first = [x.tensor.type.shape for x in tensors_only(self._init)]
            observed = self._try_body(first)
        except UnsupportedError as error:
            if not can_unroll:
                raise UnsupportedError(
                    f"{error.cause}, and the loop is not unrolled, since its trip count is not a "
                    f"constant of at most {MAX_UNROLLED}"
                ) from None
            return self._unrolled()
        if not (self._has_bound or observed.may_stop):
            raise UnsupportedError("with neither a trip count nor a condition, it never ends")
        is_irregular = can_unroll and not (observed.keeps_shapes or observed.may_stop)
        if is_irregular and _known(self._limit) > 0 and _known(self._test):
            return self._unrolled()
        if any(map(_surely_changes, first, observed.shapes)):
            return self._of_changing_shapes(first)
        if self._limit is not None and not observed.may_stop:
            count = logic.where(self._test & (self._limit > 0), self._limit, 0)
            if _known(self._test) and self._limit.tensor.type.known_value is not None:
                count = self._limit
            if self._has_scan_outputs or can_unroll:
                return self._as_scan(count)
        if self._has_scan_outputs:
            self._refuse_draws()
        count, _, *finals = self._as_while()
        # The number of rows has to be known first, so the loop is run once to count them.
        return self._as_scan(count) if self._has_scan_outputs else finals

    def _can_unroll(self) -> bool:
        """Whether the trip count is a small constant, so that the loop could be unrolled."""
        limit = None if self._limit is None else present_value(self._limit)
        test_is_known = present_value(self._test) is not None
        return limit is not None and limit.item() <= MAX_UNROLLED and test_is_known

    def _appending(self, body: Any, lists: list[int]) -> list[Any]:
        """The results, given a body that has scan outputs in place of these carries."""
        init, self._body, self._has_scan_outputs = self._init, body, True
        self._init = [x for i, x in enumerate(init) if i not in lists]
        results = self.convert()
        stacks = [results.pop() for _ in lists]
        for position in lists:
            rows, earlier = stacks.pop(), init[position]
            whole = shapes.concat([shapes.stack(earlier), rows]) if earlier else rows
            results.insert(position, Stacked(whole))
        return results

    def _step(self, index: Variable, test: Variable, carries: list[Any]) -> tuple[Any, Any, Any]:
        """The condition, the carries and the scan outputs after one iteration."""
        ranks = (len(x.type.tensor_type.shape.dim) for x in self._body.input)
        first = [x.reshape(1) if rank else x for x, rank in zip((index, test), ranks, strict=False)]
        keep_going, *rest = self._scope.run_subgraph(self._body, [*first, *carries])
        keep_going = test if keep_going is first[1] else _scalar(tensors_only([keep_going])[0])
        return keep_going, rest[: len(carries)], rest[len(carries) :]

    def _types(self, sizes: Sequence[Shape | None]) -> list[StaticType]:
        return [StaticType(x.dtype, shape) for x, shape in zip(self._init, sizes, strict=True)]

    def _try_body(self, carried: Sequence[Shape | None]) -> _Trial:
        found: list[_Trial] = []
        outer_sizes = {n for x in self._graph.tensors.values() for n in x.type.shape or ()}

        def trial(parameters: list[Variable]) -> list[Variable]:
            index, test, *old = parameters
            keep_going, new, rows = self._step(index, test, old)
            tensors_only([*new, *rows])
            pairs = zip(old, new, strict=True)
            keeps_shapes = all(a.tensor.type.shape == b.tensor.type.shape for a, b in pairs)
            keeps_shapes &= all(_is_fixed(row, outer_sizes) for row in rows)
            may_stop = keep_going is not test and not _known(keep_going)
            found.append(_Trial(may_stop, keeps_shapes, [x.tensor.type.shape for x in new]))
            return []

        types = [StaticType(INT64, ()), StaticType(BOOL, ()), *self._types(carried)]
        before = len(self._graph.tensors)
        try:
            Recorder(self._graph).record(types, trial)
        finally:
            for name in list(itertools.islice(self._graph.tensors, before, None)):
                del self._graph.tensors[name]
        return found[0]

    def _refuse_draws(self) -> None:
        for operator in self._scope.operators_in(self._body):
            if operator.startswith(_RANDOM):
                raise UnsupportedError(
                    f"{operator} cannot be in a loop that has scan outputs and may stop early"
                )

    def _within_limit(self, index: Any, keep_going: Variable, *_: Variable) -> Variable:
        return keep_going if self._limit is None else keep_going & (index < self._limit)

    def _as_while(self) -> list[Variable]:

        def step(index: Variable, keep_going: Variable, *carries: Variable) -> list[Variable]:
            keep_going, next_values, _ = self._step(index, keep_going, list(carries))
            return [index + 1, keep_going, *next_values]

        init = [0, self._test, *self._init]
        return list(control.add_while_loop(self._graph, self._within_limit, step, init, None))

    def _as_scan(self, count: Variable) -> list[Variable]:
        # A floating range's length is computed at run time, so a new count causes no recompile.
        stop = count.astype(FLOAT64) if count.tensor.type.known_value is None else count
        indices, true = creation.arange(stop, dtype=INT64), self._scope.constant(np.True_)

        def step(carries: list[Variable], index: Variable) -> tuple[Any, Any]:
            return self._step(index, true, carries)[1:]

        finals, rows = control.add_scan(self._graph, step, self._init, indices, None, False, None)
        return [*finals, *rows]

    def _of_changing_shapes(self, carried: Any) -> list[Variable]:
        """A loop that is unrolled at compile time, since only a call knows its trip count."""
        dynamic_axes: set[tuple[int, int]] = set()
        while True:
            next_values: Any = self._try_body(carried).shapes
            if None in carried or None in next_values:
                raise UnsupportedError("its values change shape, so their ranks must be known")
            if not (changed := changing_axes(carried, next_values) - dynamic_axes):
                break
            carried, dynamic_axes = with_dynamic_axes(carried, changed), dynamic_axes | changed
        true = self._scope.constant(np.True_)

        def step(parameters: list[Variable]) -> list[Variable]:
            index, *old = parameters
            keep_going, new, rows = self._step(index, true, old)
            return [self._within_limit(index + 1, keep_going), *new, *rows]

        init = [self._within_limit(0, self._test), *self._init]
        return list(control.add_unrolled_loop(init, self._types(carried), step))

    def _unrolled(self) -> list[Any]:
        limit, test, carries, rows = _known(self._limit), self._test, self._init, []
        for index in range(limit):
            if (keep_going := _known(test)) is None:
                raise UnsupportedError("it must be unrolled, but its condition depends on data")
            if not keep_going:
                break
            tally, before = limits.current_usage(), limits.current_usage().nodes
            test, carries, row = self._step(self._scope.constant(np.int64(index)), test, carries)
            # Nested loops multiply, so check the node limit early by extrapolating this iteration.
            tally.expect_nodes((tally.nodes - before) * (limit - index - 1))
            rows.append(tensors_only(row))
        if self._has_scan_outputs and not rows:
            raise UnsupportedError("the scan outputs of an unrolled loop cannot be empty")
        return [*carries, *(shapes.stack(column) for column in zip(*rows, strict=True))]
