"""A loop whose variables change shape. Memory is planned by shape, so it is written out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import INT64, UINT64
from samediff.core.errors import SameDiffError, ShapeError, UnsupportedError
from samediff.ir.regions import labelled
from samediff.ir.value import Labelled, Value
from samediff.primitives.control_flow import branch
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.primitives.shape_values import followed
from samediff.shapes import shape_env, sizes
from samediff.shapes.sizes import Shape

MOST_UNROLLED = 1024

# The state is whether the loop goes on, and then its variables. From the iteration's number and
# the variables, a step gives the next state and then any rows.
Step = Callable[[Value, Sequence[Value]], list[Value]]
_Iteration = Callable[[int, Sequence[Value]], list[Value]]


def unrolled(step: Step, state: Sequence[Value]) -> list[Value]:
    """The last variables, and the stacked rows. The number of iterations becomes a guard."""
    key, width = reserve_key(), len(state)

    def iteration(index: int, state: Sequence[Value]) -> list[Value]:
        with in_iteration(key, lambda: p.constant(index, UINT64)):
            return step(p.constant(index, INT64), state[1:])

    if shape_env.current().hints is None:
        return _stand_ins(step, state)
    rows, count = [], _count(iteration, state)
    for index in range(count):
        results = iteration(index, state)
        state = results[:width]
        rows.append([p.reshape(x, (1, *x.shape)) for x in results[width:]])
    if not count:
        return [*state[1:], *_no_rows(iteration, state)]
    return [*state[1:], *(p.concat(column, 0) for column in zip(*rows, strict=True))]


def _no_rows(iteration: _Iteration, state: Sequence[Value]) -> list[Value]:
    return [p.full((0, *x.shape), 0, x.dtype) for x in iteration(0, state)[len(state) :]]


def _stand_ins(step: Step, state: Sequence[Value]) -> list[Value]:
    """Values of the results' types, for a graph that is being built."""
    if shape_env.current().is_export:
        raise UnsupportedError("a loop whose variables change shape cannot be exported")
    shapes, width = [x.shape for x in state[1:]], len(state)
    open_axes: set[tuple[int, int]] = set()
    while True:
        variables = [p.parameter(x.dtype, s) for x, s in zip(state[1:], shapes, strict=True)]
        results = step(p.parameter(INT64, ()), variables)
        if changed := changing_axes(shapes, [x.shape for x in results[1:width]]) - open_axes:
            open_axes |= changed
            shapes = with_open_axes(shapes, changed)
            continue
        shapes += [(sizes.unknown(), *x.shape) for x in results[width:]]
        # Each is made from the step's result, so that a missing derivative is noticed.
        pairs = zip(results[1:], shapes, strict=True)
        return [Value(p.IDENTITY, (x,), x.dtype, shape, {}) for x, shape in pairs]


def changing_axes(old: Sequence[Shape], new: Sequence[Shape]) -> set[tuple[int, int]]:
    """The variable's number and the axis, wherever an iteration may change a size."""
    found = set()
    for number, (before, after) in enumerate(zip(old, new, strict=True)):
        if len(before) != len(after):
            raise ShapeError(f"loop variable {number} changes its rank")
        found |= {(number, axis) for axis, size in enumerate(before) if size != after[axis]}
    return found


def with_open_axes(shapes: Sequence[Shape], axes: set[tuple[int, int]]) -> list[Shape]:
    return [
        tuple(sizes.unknown() if (number, axis) in axes else n for axis, n in enumerate(shape))
        for number, shape in enumerate(shapes)
    ]


def _count(iteration: _Iteration, state: Sequence[Value]) -> int:
    """How many iterations this call makes.

    Asking after each one would compile the loop so far as often. So iterations are written ahead,
    each in a branch, and the question is put whenever their number has doubled.
    """
    env = shape_env.compiling_env()
    assert env is not None
    observe = env.evaluator.specialise
    made, asks_at = p.constant(0, INT64), 1
    for index in range(MOST_UNROLLED + 1):
        goes_on = p.reshape(state[0], ())
        known = followed(goes_on)
        if known is not None and not known:
            return int(observe(made)) if made.contents is None else int(made.contents)
        made = made + p.cast(goes_on, INT64) if known is None else made + 1
        if known is None and index >= asks_at:
            asks_at = 2 * index
            if (count := int(observe(made))) <= index:
                return count
        try:
            if known is None:
                state = _if_going_on(iteration, index, [goes_on, *state[1:]])
            else:
                state = iteration(index, state)[: len(state)]
        except SameDiffError:
            # Sizes need not fit an iteration that is never reached.
            if (count := int(observe(made))) <= index:
                return count
            raise
    raise UnsupportedError(
        f"a loop whose variables change shape can make at most {MOST_UNROLLED} iterations"
    )


def _if_going_on(iteration: _Iteration, index: int, state: Sequence[Value]) -> list[Value]:
    """The next state or, once the loop has ended, zeros of the same types."""
    following: list[Value] = []

    def run() -> Labelled:
        following.extend(iteration(index, state)[: len(state)])
        return labelled("value", following)

    return list(
        branch(state[0], run, lambda: labelled("value", map(p.zeros_like, following))).values()
    )
