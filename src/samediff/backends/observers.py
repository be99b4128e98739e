"""Hooks through which the profiler and the debug mode observe the runs of their thread or task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.shapes.sizes import Symbol

if TYPE_CHECKING:
    from samediff.compiler.loop_ir.steps import Step

# Called after a run, with the program's steps, the indices of those that ran in order, and the
# clock in nanoseconds before each of those and after the last.
StepTimer: TypeAlias = Callable[[Sequence["Step"], Array, Array], None]
# Called before a run, with the program, its feeds followed by its stored arrays, and the sizes. It
# may raise.
PreRunHook: TypeAlias = Callable[[Program, Sequence[Array], Mapping[Symbol, int]], None]

step_timer: ContextVar[StepTimer | None] = ContextVar("timekeeper", default=None)
pre_run_hook: ContextVar[PreRunHook | None] = ContextVar("previewer", default=None)
