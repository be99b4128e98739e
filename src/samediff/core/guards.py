"""Decisions about symbolic sizes.

While a program is compiled, every symbol has the value seen in the call. A decision that is not
true for all values uses that one and records a guard. While a graph is built there are no
values: a decision takes what its caller says to assume, or else guesses and says so. An export
has no values either, and no second chance, so it leaves what it can to arithmetic at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from samediff.core import sizes
from samediff.core.contexts import holding
from samediff.core.dtypes import INT64, Array, DType
from samediff.core.errors import ShapeError
from samediff.core.sizes import Opaque, Shape, Size, Symbol


@dataclass(frozen=True)
class Guard:
    """A fact about sizes that a compiled program relies on."""

    left: Size
    relation: Literal["==", "!=", "<=", ">"]
    right: Size
    # It holds for any but enormous sizes, so `explain` leaves it out.
    is_routine: bool = field(default=False, compare=False)

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        gap = sizes.evaluate(self.left, values) - sizes.evaluate(self.right, values)
        return {"==": gap == 0, "!=": gap != 0, "<=": gap <= 0, ">": gap > 0}[self.relation]

    def negated(self) -> Guard:
        return Guard(self.left, "!=" if self.relation == "==" else ">", self.right)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass
class Decisions:
    """The record of one expansion."""

    seen: Mapping[Symbol, int] | None = None
    # Computes a value for this call and guards on the result.
    observe: Callable[[Any], Array] | None = None
    # Gives a symbol that is bound to an integer scalar's value in each call.
    measure: Callable[[Any], Size] | None = None
    # Lengths that the runtime chooses, and raises when a loop needs more.
    capacities: list[Symbol] = field(default_factory=list)
    guards: dict[Guard, None] = field(default_factory=dict)
    guessed: bool = False
    # The first axis to guess, where one is not known.
    likely_axis: int = 0
    # The contents that were worked out for values which shapes depend on, or None.
    followed: dict[Any, Array | None] = field(default_factory=dict)
    # Set for an export. Gives the size that two sizes broadcast to, if either may turn out to be 1.
    join: Callable[[Size, Size], Size] | None = None

    @property
    def is_export(self) -> bool:
        return self.join is not None

    def active(self) -> AbstractContextManager[None]:
        return holding(_current, self)

    def new_capacity(self) -> Symbol:
        self.capacities.append(Symbol(f"capacity{len(self.capacities)}"))
        return self.capacities[-1]

    def decide(self, question: Guard, assume: bool | None) -> bool:
        if self.seen is None:
            self.guessed |= assume is None
            return bool(assume)
        answer = question.holds(self.seen)
        self.guards[question if answer else question.negated()] = None
        return answer


_current: ContextVar[Decisions] = ContextVar("decisions")


def current() -> Decisions:
    return _current.get()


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
    decisions = _current.get(None)
    if isinstance(size, int):
        return bool(limits.min <= size <= limits.max)
    if decisions is None or decisions.seen is None:
        return True
    if dtype == INT64 and isinstance(sizes.as_atom(size), Symbol):
        return True
    questions = [Guard(size, "<=", limits.max, is_routine=True)] * (high > limits.max)
    questions += [Guard(limits.min, "<=", size, is_routine=True)] * (low < limits.min)
    return all(decisions.decide(question, None) for question in questions)


def if_at_most(
    a: Size,
    b: Size,
    then: Callable[[], Size],
    otherwise: Callable[[], Size],
    *,
    assume: bool | None = None,
) -> Size:
    """`then() if a <= b else otherwise()`, where both answers are valid. An export keeps both."""
    holds = sizes.one_if_at_most(a, b)
    # A guess would cost a graph that is being built the rank of its result.
    would_guess = current().seen is None and assume is None
    if isinstance(holds, int) or not (would_guess or current().is_export):
        return then() if at_most(a, b, assume=assume) else otherwise()
    return holds * then() + (1 - holds) * otherwise()


def smaller(a: Size, b: Size) -> Size:
    """min(a, b), as one of the two wherever a guard can tell which."""
    if current().seen is None:
        return sizes.minimum(a, b)
    return a if at_most(a, b) else b


def larger(a: Size, b: Size) -> Size:
    """max(a, b), as one of the two wherever a guard can tell which."""
    if current().seen is None:
        return sizes.maximum(a, b)
    return a if at_most(b, a) else b


def concrete(size: Size, *, guess: int) -> int:
    """The value of a size that the structure of the program depends on."""
    if isinstance(size, int):
        return size
    decisions = current()
    if decisions.seen is None:
        decisions.guessed = True
        return guess
    value = sizes.evaluate(size, decisions.seen)
    equal(size, value)
    return value


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal, or may be."""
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
    if current().seen is None and not isinstance(b, int):
        if isinstance(a, int) or _is_capped(b, a):
            return a
        if _is_capped(a, b):
            return b
        join = current().join
        return join(a, b) if join else sizes.unknown()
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
    decisions = _current.get(None)
    return str(sizes.substitute(size, decisions.seen) if decisions and decisions.seen else size)


def show_shape(shape: Shape) -> str:
    return f"({', '.join(map(show, shape))}{',' if len(shape) == 1 else ''})"
