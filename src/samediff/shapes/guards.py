"""Questions about symbolic sizes. Interval arithmetic answers those that it can.

The rest go to the current shape environment (`shape_env.py`), which may record a guard.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from samediff.core.dtypes import INT64, DType
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.shapes import sizes
from samediff.shapes.shape_env import Guard, compiling_env, current
from samediff.shapes.sizes import Opaque, Shape, Size, Symbol


def equal(a: Size, b: Size, *, assume: bool | None = None) -> bool:
    """Whether a == b."""
    if a == b:
        return True
    low, high = sizes.bounds(a - b)
    return low <= 0 <= high and current().decide(Guard(a, "==", b), assume)


def at_most(a: Size, b: Size, *, assume: bool | None = None) -> bool:
    """Whether a <= b."""
    low, high = sizes.bounds(a - b)
    return high <= 0 or (low <= 0 and current().decide(Guard(a, "<=", b), assume))


def fits(size: Size, dtype: DType) -> bool:
    """Whether an integer dtype holds the size. While building, a symbolic one is assumed to."""
    limits, (low, high) = np.iinfo(dtype), sizes.bounds(size)
    if isinstance(size, int):
        return bool(limits.min <= size <= limits.max)
    if (env := compiling_env()) is None:
        return True
    # A size from data that overflows fails when it is computed.
    is_checked = isinstance(sizes.as_atom(size), Symbol) or sizes.when_known(size) != "before"
    if dtype == INT64 and is_checked:
        return True
    conditions = [Guard(size, "<=", limits.max, is_overflow_check=True)] * (high > limits.max)
    conditions += [Guard(limits.min, "<=", size, is_overflow_check=True)] * (low < limits.min)
    return all(env.decide(condition, None) for condition in conditions)


def if_at_most(
    a: Size,
    b: Size,
    then: Callable[[], Size],
    otherwise: Callable[[], Size],
    *,
    assume: bool | None = None,
) -> Size:
    """`then() if a <= b else otherwise()`, for a choice between two valid results.

    Where there can be no guard, it keeps both results and selects between them by arithmetic.
    """
    holds = sizes.one_if_at_most(a, b)
    # During type inference, a guess would leave even the rank of the op's result unknown.
    would_guess = current().hints is None and assume is None
    if isinstance(holds, int) or not (would_guess or current().has_no_guards(a, b)):
        return then() if at_most(a, b, assume=assume) else otherwise()
    return holds * then() + (1 - holds) * otherwise()


def _is_undecided(a: Size, b: Size) -> bool:
    return current().hints is None or current().has_no_guards(a, b)


def smaller(a: Size, b: Size) -> Size:
    """min(a, b). While compiling, a guard picks a or b, which keeps the expression simple."""
    if _is_undecided(a, b):
        return sizes.minimum(a, b)
    return a if at_most(a, b) else b


def larger(a: Size, b: Size) -> Size:
    """max(a, b). While compiling, a guard picks a or b, which keeps the expression simple."""
    if _is_undecided(a, b):
        return sizes.maximum(a, b)
    return a if at_most(b, a) else b


def concrete(size: Size, *, guess: int) -> int:
    """A size as an int, with a guard on its value. Without size hints, it is `guess`."""
    if isinstance(size, int):
        return size
    if (env := compiling_env()) is None:
        current().guessed = True
        return guess
    if sizes.when_known(size) == "per iteration":
        raise UnsupportedError("an axis, a step or a count of results cannot change in a loop")
    value = env.value_of(size)
    equal(size, value)
    return value


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal. Without size hints, sizes that could be equal match."""
    return len(a) == len(b) and all(equal(m, n, assume=True) for m, n in zip(a, b, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    longest: Shape = max(shapes, key=len)
    if all(shape in ((), longest) for shape in shapes):
        return longest
    result = list(longest)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            size = _broadcast_sizes(result[axis], shape[axis])
            if size is None:
                listed = " and ".join(map(show_shape, shapes))
                raise ShapeError(f"shapes {listed} do not broadcast")
            result[axis] = size
    return tuple(result)


def _broadcast_sizes(a: Size, b: Size) -> Size | None:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(b, int):
        a, b = b, a
    if _is_undecided(a, b) and not isinstance(b, int):
        if isinstance(a, int) or _is_capped(b, a):
            return a
        if _is_capped(a, b):
            return b
        return current().broadcast(a, b)
    if sizes.when_known(a, b) == "per iteration":
        # A size that has a hint may be seen to be 1. Otherwise, speculate that they are equal.
        fixed, varying = (b, a) if sizes.when_known(a) == "per iteration" else (a, b)
        if sizes.when_known(fixed) != "per iteration" and equal(fixed, 1):
            return varying
        if equal(a, b, assume=True):
            return fixed
        return a if equal(b, 1, assume=True) else b if equal(a, 1, assume=True) else None
    if equal(a, b) or equal(b, 1):
        return a
    return b if equal(a, 1) else None


def _is_capped(capped: Size, size: Size) -> bool:
    """Whether `capped` is min(c, size) with c > 1, as in `table[:size]`: 1 only if `size` is."""
    atom = sizes.as_atom(capped)
    if not (isinstance(atom, Opaque) and atom.kind == "min" and atom.right == size):
        return False
    return isinstance(atom.left, int) and atom.left > 1


def show(size: Size) -> str:
    """A size for an error message: its value in this call, if there is one."""
    env = compiling_env()
    return str(sizes.substitute(size, env.hints) if env else size)


def show_shape(shape: Shape) -> str:
    return f"({', '.join(map(show, shape))}{',' if len(shape) == 1 else ''})"
