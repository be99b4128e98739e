"""Unrolls a loop whose carries change shape, since memory is planned for fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import INT64, UINT64
from samediff.core.errors import SameDiffError, ShapeError, UnsupportedError
from samediff.ir.regions import labelled
from samediff.ir.value import Labelled, Value
from samediff.primitives.control_flow import branch
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.primitives.shape_values import symbolic_value
from samediff.shapes import shape_env, sizes
from samediff.shapes.sizes import Shape

MAX_UNROLLED = 1024

# The state is the loop's condition followed by its carries. A step takes the iteration number and
# the carries, and returns the next state followed by any rows.
Step = Callable[[Value, Sequence[Value]], list[Value]]
_Iteration = Callable[[int, Sequence[Value]], list[Value]]


def unrolled(step: Step, state: Sequence[Value]) -> list[Value]:
    """The final carries, and the stacked rows. The trip count becomes a guard."""
    key, width = reserve_key(), len(state)

    def iteration(index: int, state: Sequence[Value]) -> list[Value]:
        with in_iteration(key, lambda: p.constant(index, UINT64)):
            return step(p.constant(index, INT64), state[1:])

    if shape_env.current().hints is None:
        return _abstract_results(step, state)
    rows, count = [], _trip_count(iteration, state)
    for index in range(count):
        results = iteration(index, state)
        state = results[:width]
        rows.append([p.reshape(x, (1, *x.shape)) for x in results[width:]])
    if not count:
        return [*state[1:], *_no_rows(iteration, state)]
    return [*state[1:], *(p.concat(column, 0) for column in zip(*rows, strict=True))]


def _no_rows(iteration: _Iteration, state: Sequence[Value]) -> list[Value]:
    return [p.full((0, *x.shape), 0, x.dtype) for x in iteration(0, state)[len(state) :]]


def _abstract_results(step: Step, state: Sequence[Value]) -> list[Value]:
    """Abstract values with the types of the loop's results, for type inference."""
    if shape_env.current().is_export:
        raise UnsupportedError("a loop whose variables change shape cannot be exported")
    shapes, width = [x.shape for x in state[1:]], len(state)
    dynamic_axes: set[tuple[int, int]] = set()
    while True:
        carries = [p.parameter(x.dtype, s) for x, s in zip(state[1:], shapes, strict=True)]
        results = step(p.parameter(INT64, ()), carries)
        if changed := changing_axes(shapes, [x.shape for x in results[1:width]]) - dynamic_axes:
            dynamic_axes |= changed
            shapes = with_dynamic_axes(shapes, changed)
            continue
        shapes += [(sizes.unknown(), *x.shape) for x in results[width:]]
        # Each depends on the step's result, so that inference notices a missing VJP rule.
        pairs = zip(results[1:], shapes, strict=True)
        return [Value(p.IDENTITY, (x,), x.dtype, shape, {}) for x, shape in pairs]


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
        tuple(sizes.unknown() if (number, axis) in axes else n for axis, n in enumerate(shape))
        for number, shape in enumerate(shapes)
    ]


def _trip_count(iteration: _Iteration, state: Sequence[Value]) -> int:
    """The trip count in this call.

    Evaluating the condition after every iteration would recompile the loop so far each time. So we
    unroll ahead, with each iteration in a branch, and evaluate only when the count has doubled.
    """
    env = shape_env.compiling_env()
    assert env is not None
    specialise = env.evaluator.specialise
    trips, next_check = p.constant(0, INT64), 1
    for index in range(MAX_UNROLLED + 1):
        condition = p.reshape(state[0], ())
        known = symbolic_value(condition)
        if known is not None and not known:
            return int(specialise(trips)) if trips.known_value is None else int(trips.known_value)
        trips = trips + p.cast(condition, INT64) if known is None else trips + 1
        if known is None and index >= next_check:
            next_check = 2 * index
            if (count := int(specialise(trips))) <= index:
                return count
        try:
            if known is None:
                state = _predicated_iteration(iteration, index, [condition, *state[1:]])
            else:
                state = iteration(index, state)[: len(state)]
        except SameDiffError:
            # An iteration that is never reached may have invalid sizes.
            if (count := int(specialise(trips))) <= index:
                return count
            raise
    raise UnsupportedError(
        f"a loop whose variables change shape can make at most {MAX_UNROLLED} iterations"
    )


def _predicated_iteration(iteration: _Iteration, index: int, state: Sequence[Value]) -> list[Value]:
    """The next state or, once the loop has ended, zeros of the same types."""
    next_state: list[Value] = []

    def run() -> Labelled:
        next_state.extend(iteration(index, state)[: len(state)])
        return labelled("value", next_state)

    return list(
        branch(state[0], run, lambda: labelled("value", map(p.zeros_like, next_state))).values()
    )
