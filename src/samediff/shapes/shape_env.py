"""The shape environment: what a trace may ask about symbolic sizes, and who answers.

An op's definition is traced in one of three environments:

| Environment | When | A question that depends on the sizes |
|---|---|---|
| `ShapeEnv` | a node is added | takes the answer that its caller assumes, or else is a guess |
| `CompileEnv` | a call is compiled | is answered from that call's sizes, and becomes a guard |
| `ExportEnv` | a graph is exported | must become arithmetic, since a file cannot recompile |

Primitives reach the runtime and the exporters only through the two protocols below.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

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


class Evaluator(Protocol):
    """Computes a value of the trace for the call that is being compiled. The runtime is one."""

    def specialise(self, value: Any) -> Array:
        """The value's elements in this call. The program is then valid only for those."""

    def bind_symbol(self, count: Any) -> Size:
        """A symbol that takes the value of an integer scalar anew in each call."""


class RuntimeSizes(Protocol):
    """Makes symbols for sizes that an exported file computes while it runs."""

    def bind_symbol(self, count: Any) -> Size:
        """A symbol for the value of an integer scalar."""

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
        # The lengths of while loops' residuals; see `capacity.py`.
        self.capacities: list[Symbol] = []

    def active(self) -> AbstractContextManager[None]:
        return scoped_value(_current, self)

    def new_capacity(self) -> Symbol:
        self.capacities.append(Symbol(f"capacity{len(self.capacities)}"))
        return self.capacities[-1]

    def decide(self, condition: Guard, assume: bool | None) -> bool:
        """Whether a condition on sizes holds. With nothing to `assume`, the answer is a guess."""
        self.guessed |= assume is None
        return bool(assume)

    def broadcast(self, a: Size, b: Size) -> Size:
        """The size that two symbolic sizes broadcast to, where neither has a value."""
        return sizes.unknown()

    def bind_symbol(self, count: Any) -> Size:
        """A size that is the value of an integer scalar, which depends on data."""
        return sizes.unknown()


class CompileEnv(ShapeEnv):
    """The environment of one compile. It records a guard for each answer taken from the hints."""

    hints: Mapping[Symbol, int]

    def __init__(self, hints: Mapping[Symbol, int], evaluator: Evaluator) -> None:
        super().__init__()
        self.hints, self.evaluator = hints, evaluator
        self.guards: dict[Guard, None] = {}
        # The memo of shape-value propagation: each value's elements as sizes, or None.
        self.shape_values: dict[Any, Array | None] = {}

    def decide(self, condition: Guard, assume: bool | None) -> bool:
        answer = condition.holds(self.hints)
        self.guards[condition if answer else condition.negated()] = None
        return answer

    def bind_symbol(self, count: Any) -> Size:
        return self.evaluator.bind_symbol(count)


class ExportEnv(ShapeEnv):
    """The environment of an export, whose file must be right for all sizes."""

    is_export = True

    def __init__(self, runtime_sizes: RuntimeSizes) -> None:
        super().__init__()
        self._runtime_sizes = runtime_sizes

    def broadcast(self, a: Size, b: Size) -> Size:
        return self._runtime_sizes.broadcast(a, b)

    def bind_symbol(self, count: Any) -> Size:
        return self._runtime_sizes.bind_symbol(count)


_current: ContextVar[ShapeEnv] = ContextVar("shape_env")


def current() -> ShapeEnv:
    return _current.get()


def compiling_env() -> CompileEnv | None:
    """The current environment, if a call is being compiled."""
    env = _current.get(None)
    return env if isinstance(env, CompileEnv) else None
