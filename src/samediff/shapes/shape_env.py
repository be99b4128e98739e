"""The shape environment: what a trace may ask about symbolic sizes, and who answers.

An op's definition is traced in one of three environments:

| Environment | When | A question that depends on the sizes |
|---|---|---|
| `ShapeEnv` | a node is added | takes the answer that its caller assumes, or else is a guess |
| `CompileEnv` | a call is compiled | is answered from that call's sizes, and becomes a guard |
| `ExportEnv` | a graph is exported | must become arithmetic, since a file cannot recompile |

A guard on sizes that depend on data is checked while the program runs (`ir/size_statements.py`). A
size that changes in a loop has no hint, so `CompileEnv` first speculates on the likely answer, such
as that a slice lies within its array. If that fails, the call is compiled again with arithmetic.

Primitives reach the runtime and the exporters only through the two protocols below.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from samediff.core.contexts import scoped_value
from samediff.core.dtypes import Array
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol


@dataclass(frozen=True)
class Guard:
    """A fact about sizes that a compiled program relies on."""

    left: Size
    relation: Literal["==", "!=", "<=", ">"]
    right: Size
    # An overflow check holds for all but enormous sizes, so `explain` leaves it out.
    is_overflow_check: bool = field(default=False, compare=False)

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        gap = sizes.evaluate(self.left, values) - sizes.evaluate(self.right, values)
        return {"==": gap == 0, "!=": gap != 0, "<=": gap <= 0, ">": gap > 0}[self.relation]

    def negated(self) -> Guard:
        return Guard(self.left, "!=" if self.relation == "==" else ">", self.right)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


# What a failed guard leads to: another variant, one that does not speculate, or the user's error.
OnFailure: TypeAlias = Literal["recompile", "generalise", "raise"]


class GuardError(Exception):
    """A guard failed while the program ran. The runtime catches this, and runs another variant."""

    def __init__(self, *, is_speculation: bool) -> None:
        super().__init__("a guard on a size that depends on data has failed")
        self.is_speculation = is_speculation


class Evaluator(Protocol):
    """Computes values of the trace for the call that is being compiled. The runtime is one."""

    def specialise(self, value: Any) -> Array:
        """The value's elements in this call. The program is then valid only for those."""

    def read_feed(self, value: Any) -> list[Size] | None:
        """The elements of a fed integer tensor, as sizes. None for a computed one."""

    def hint(self, symbol: Symbol) -> int:
        """The value in this call of a symbol that is known "once"."""

    def require(self, guard: Guard, on_failure: OnFailure) -> None:
        """Have the program check a guard while it runs."""


class RuntimeSizes(Protocol):
    """Makes symbols for sizes that an exported file computes while it runs."""

    def broadcast(self, a: Size, b: Size) -> Size:
        """The size that a and b broadcast to, where either may turn out to be 1."""


class ShapeEnv:
    """The environment of type inference, in which no size has a value."""

    # The size hints: the value of each symbol in the call that is being compiled.
    hints: Mapping[Symbol, int] | None = None
    is_export = False

    def __init__(self, likely_axis: int = 0) -> None:
        # Whether any answer was a guess, so that the shapes of the results cannot be trusted.
        self.guessed = False
        # The axis to try first for an op whose axis is a tensor of unknown value.
        self.likely_axis = likely_axis
        # The size statements of the program and of the regions that are being traced.
        self.statements: list[Any] = []
        # Those of them that belong to the program, whichever region was being traced.
        self.outermost: set[Any] = set()
        # The parameters of those regions that change in each iteration.
        self.loop_variables: list[Any] = []
        # The memo of shape-value propagation: each value's elements as sizes, or None.
        self.shape_values: dict[Any, Array | None] = {}
        # Those of the values that a statement binds.
        self.bound: dict[Any, list[Size]] = {}
        # Counts the questions about a value's elements, whose answers its type does not decide.
        self.element_reads = 0

    @property
    def is_inferring(self) -> bool:
        return self.hints is None and not self.is_export

    def active(self) -> AbstractContextManager[None]:
        return scoped_value(_current, self)

    def has_no_guards(self, *asked: Size) -> bool:
        """Whether the program must be right for all values of these sizes, by arithmetic."""
        return self.is_export

    def decide(self, condition: Guard, assume: bool | None) -> bool:
        """Whether a condition on sizes holds. With nothing to `assume`, the answer is a guess."""
        self.guessed |= assume is None
        return bool(assume)

    def broadcast(self, a: Size, b: Size) -> Size:
        """The size that two symbolic sizes broadcast to, where neither has a value."""
        return sizes.unknown()


class CompileEnv(ShapeEnv):
    """The environment of one compile. It records a guard for each answer taken from the hints."""

    hints: dict[Symbol, int]

    def __init__(self, hints: dict[Symbol, int], evaluator: Evaluator, speculates: bool) -> None:
        super().__init__()
        self.hints, self.evaluator, self._speculates = hints, evaluator, speculates
        # Those that can be checked before the call.
        self.guards: dict[Guard, None] = {}
        self.has_speculated = False
        # While passes run, it is too late to add a statement.
        self.is_optimising = False

    def has_no_guards(self, *asked: Size) -> bool:
        return not self._speculates and sizes.when_known(*asked) == "per iteration"

    def value_of(self, size: Size) -> int:
        """The value in this call of a size that no loop changes."""
        for symbol in sizes.symbols_in(size) - self.hints.keys():
            self.hints[symbol] = self.evaluator.hint(symbol)
        return sizes.evaluate(size, self.hints)

    def decide(self, condition: Guard, assume: bool | None) -> bool:
        known = sizes.when_known(condition.left, condition.right)
        if known == "before":
            answer = condition.holds(self.hints)
            self.guards[condition if answer else condition.negated()] = None
            return answer
        if self.is_optimising:
            return bool(assume)
        on_failure: OnFailure = "recompile"
        if known == "per iteration" or (condition.is_overflow_check and self._speculates):
            answer = condition.relation == "<=" if assume is None else assume
            on_failure = "generalise" if self._speculates else "raise"
            self.has_speculated |= self._speculates
        else:
            self.value_of(condition.left), self.value_of(condition.right)
            answer = condition.holds(self.hints)
        self.evaluator.require(condition if answer else condition.negated(), on_failure)
        return answer

    def broadcast(self, a: Size, b: Size) -> Size:
        # b where a is 1, and otherwise a. `broadcast_to` checks that both fit that.
        return a + (b - a) * sizes.one_if_at_most(a, 1) * sizes.one_if_at_most(1, a)


class ExportEnv(ShapeEnv):
    """The environment of an export, whose file must be right for all sizes."""

    is_export = True

    def __init__(self, runtime_sizes: RuntimeSizes) -> None:
        super().__init__()
        self._runtime_sizes = runtime_sizes

    def broadcast(self, a: Size, b: Size) -> Size:
        return self._runtime_sizes.broadcast(a, b)


_current: ContextVar[ShapeEnv] = ContextVar("shape_env")


def current() -> ShapeEnv:
    return _current.get()


def compiling_env() -> CompileEnv | None:
    """The current environment, if a call is being compiled."""
    env = _current.get(None)
    return env if isinstance(env, CompileEnv) else None
