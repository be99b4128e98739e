"""The steps that deal with sizes which are known only while a program runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.steps import Step
from samediff.shapes.shape_env import Guard
from samediff.shapes.sizes import Size, Symbol


@dataclass(frozen=True, eq=False)
class BindSize(Step):
    """Give a symbol the value of one element of an int64 buffer. No other step binds it.

    It comes before every step that uses the symbol, and in a loop it runs in each iteration.
    """

    symbol: Symbol
    source: Buffer
    position: int = 0

    def accesses(self) -> list[Access]:
        return [Access(self.source, Index(self.position))]

    def written(self) -> list[Buffer]:
        return []

    def describe(self) -> str:
        return f"bind {self.symbol}"


@dataclass(frozen=True, eq=False)
class CheckSizes(Step):
    """Stop the run, and raise what `failure` gives, unless the guard holds."""

    guard: Guard
    failure: Callable[[], Exception]
    # Whether the runtime then starts the call again, in another variant.
    restarts: bool

    def accesses(self) -> list[Access]:
        return []

    def written(self) -> list[Buffer]:
        return []

    def describe(self) -> str:
        return f"check {self.guard}"


@dataclass(frozen=True, eq=False)
class Reserve(Step):
    """Make room for `count` elements in a buffer outside the arena. It may move, with its contents.

    Room grows geometrically, so appending takes amortised constant time.
    """

    buffer: Buffer
    count: Size

    def accesses(self) -> list[Access]:
        return [Access(self.buffer, Index())]

    def written(self) -> list[Buffer]:
        return [self.buffer]

    def describe(self) -> str:
        return f"reserve {self.count}"
