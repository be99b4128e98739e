"""How the profiler and the debug mode see the runs of their own thread or task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.shapes.sizes import Symbol

if TYPE_CHECKING:
    from samediff.compiler.loop_ir.steps import Step

# Is told of steps that ran: their positions among the given ones, in order, and the nanoseconds on
# the clock before each and after the last.
Timekeeper: TypeAlias = Callable[[Sequence["Step"], Array, Array], None]
# Is shown a program that is about to run, with its feeds and then its stored arrays. It may raise.
Previewer: TypeAlias = Callable[[Program, Sequence[Array], Mapping[Symbol, int]], None]

timekeeper: ContextVar[Timekeeper | None] = ContextVar("timekeeper", default=None)
previewer: ContextVar[Previewer | None] = ContextVar("previewer", default=None)
