"""Where the time of compiled code goes, in terms of the user's ops."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samediff.backends.observers import step_timer
from samediff.compiler.loop_ir.steps import Step
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import Array
from samediff.core.text import printable
from samediff.inspection.reports import write_text
from samediff.ir.value import Blame

# Further steps still count towards the totals, but are left out of the trace.
_MAX_TRACED_STEPS = 200_000
_MAX_LISTED = 2


@dataclass(frozen=True)
class OpTime:
    """The time of one op's forward or backward pass, per run.

    Attributes:
        name: The name of the op's result.
        op: The type of the op, such as "matmul".
        backward: Whether this is the backward pass.
        seconds: The time.
        shared_seconds: The part of `seconds` that is an estimate: this op's portion of fused
            kernels.
        shared_with: The other ops in those kernels.
        steps: How many kernels and host steps ran for the op, counting each iteration of a loop.
        origin: The line of code or imported node that made the op, if it is known.
    """

    name: str
    op: str
    backward: bool
    seconds: float
    shared_seconds: float
    shared_with: tuple[str, ...]
    steps: float
    origin: str | None


@dataclass(frozen=True)
class OpTypeTime:
    """The total time of all ops of one type, per run.

    Attributes:
        op: The type, such as "matmul".
        count: The number of such ops.
        forward_seconds: The time of their forward passes.
        backward_seconds: The time of their backward passes.
    """

    op: str
    count: int
    forward_seconds: float
    backward_seconds: float

    @property
    def seconds(self) -> float:
        """The time of the forward and backward passes together."""
        return self.forward_seconds + self.backward_seconds


class _OpPass(NamedTuple):
    name: str
    op: str
    backward: bool
    origin: str | None

    @classmethod
    def of(cls, blame: Blame | None) -> _OpPass:
        if blame is None:
            return cls("(no op)", "(no op)", False, None)
        origin = None if blame.origin is None else str(blame.origin)
        return cls(blame.name, blame.op, blame.forward is not None, origin)

    def __str__(self) -> str:
        return f"{self.name} (backward)" if self.backward else self.name


def _fractions(step: Step) -> dict[_OpPass, float]:
    """The fraction of a step's time that each op is charged, the largest first."""
    work = step.ops or {None: 1}
    total = sum(work.values())
    fractions: defaultdict[_OpPass, float] = defaultdict(float)
    for blame, weight in work.items():
        fractions[_OpPass.of(blame)] += weight / total if total else 1 / len(work)
    return dict(sorted(fractions.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class _Totals:
    """For each step of one program: how often it ran, and for how many nanoseconds."""

    steps: Sequence[Step]
    counts: Array
    nanoseconds: Array


class Profile:
    """The measured times of compiled code, from `SameDiff.profile` or `profiling`.

    Print it for a table.

    Args:
        runs: The number of runs that are recorded. All times are means over them.
    """

    def __init__(self, runs: int = 1) -> None:
        self.runs = runs
        self._totals: dict[int, _Totals] = {}
        self._timeline: list[tuple[Sequence[Step], Array, Array]] = []
        self._traced = self._untraced = 0

    def _record(self, steps: Sequence[Step], numbers: Array, times: Array) -> None:
        if id(steps) not in self._totals:
            self._totals[id(steps)] = _Totals(steps, np.zeros(len(steps)), np.zeros(len(steps)))
        totals = self._totals[id(steps)]
        times = np.maximum.accumulate(times)  # the clock may be set back
        np.add.at(totals.counts, numbers, 1)
        np.add.at(totals.nanoseconds, numbers, np.diff(times).astype(float))
        kept = min(len(numbers), _MAX_TRACED_STEPS - self._traced)
        if kept:
            self._timeline.append((steps, numbers[:kept], times[: kept + 1]))
        self._traced += kept
        self._untraced += len(numbers) - kept

    @property
    def seconds(self) -> float:
        """The time in compiled steps and host steps. Compiling and Python's calls are left out."""
        return float(sum(x.nanoseconds.sum() for x in self._totals.values())) / 1e9 / self.runs

    @property
    def ops(self) -> list[OpTime]:
        """The time of each op, slowest first. An op that was optimised away has no entry."""
        charges: defaultdict[_OpPass, list[tuple[float, float, dict[_OpPass, float]]]]
        charges = defaultdict(list)
        for totals in self._totals.values():
            for number in np.flatnonzero(totals.counts).tolist():
                fractions = _fractions(totals.steps[number])
                seconds = float(totals.nanoseconds[number]) / 1e9 / self.runs
                count = float(totals.counts[number]) / self.runs
                for each, fraction in fractions.items():
                    charges[each].append((seconds * fraction, count, fractions))
        ops = [
            OpTime(
                each.name,
                each.op,
                each.backward,
                sum(seconds for seconds, _, _ in own),
                sum((seconds for seconds, _, fractions in own if len(fractions) > 1), 0.0),
                tuple({str(x): None for _, _, fractions in own for x in fractions if x != each}),
                sum(count for _, count, _ in own),
                each.origin,
            )
            for each, own in charges.items()
        ]
        return sorted(ops, key=lambda x: -x.seconds)

    @property
    def op_types(self) -> list[OpTypeTime]:
        """The time of each type of op, slowest first."""
        by_type: defaultdict[str, list[OpTime]] = defaultdict(list)
        for each in self.ops:
            by_type[each.op].append(each)
        types = [
            OpTypeTime(
                op,
                len({x.name for x in ops}),
                sum((x.seconds for x in ops if not x.backward), 0.0),
                sum((x.seconds for x in ops if x.backward), 0.0),
            )
            for op, ops in by_type.items()
        ]
        return sorted(types, key=lambda x: -x.seconds)

    def table(self, limit: int | None = 20) -> str:
        """Format the slowest ops, and the slowest types of op.

        Args:
            limit: The most rows in each of the two tables, or None for all.

        Returns:
            The tables as text.
        """
        total, ops = self.seconds, self.ops
        if not ops:
            return "no compiled code ran"

        def cost(seconds: float) -> list[str]:
            return [_duration(seconds), f"{seconds / (total or 1):.1%}"]

        op_rows = [
            [*cost(x.seconds), x.name, x.op, "backward" if x.backward else "forward", _fused(x)]
            for x in ops
        ]
        type_rows = [
            [
                *cost(x.seconds),
                x.op,
                str(x.count),
                *map(_duration, (x.forward_seconds, x.backward_seconds)),
            ]
            for x in self.op_types
        ]
        mean = f", the mean of {self.runs} runs" if self.runs > 1 else ""
        lines = [
            f"{_duration(total)} in compiled code{mean}",
            "",
            *_columns(["time", "share", "name", "op", "pass", "fused with"], op_rows, limit),
            "",
            *_columns(["time", "share", "op", "count", "forward", "backward"], type_rows, limit),
        ]
        if any(x.shared_with for x in ops):
            lines += ["", "A fused kernel's time is measured; its split among ops is an estimate."]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    __repr__ = __str__

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace with an event for each step that ran, for chrome://tracing or Perfetto.

        Args:
            path: The JSON file to write.
        """
        described: dict[Step, dict[str, Any]] = {}
        events = []
        zero = self._timeline[0][2][0] if self._timeline else 0
        for steps, numbers, times in self._timeline:
            starts, lengths = ((times[:-1] - zero) / 1e3).tolist(), (np.diff(times) / 1e3).tolist()
            for number, start, length in zip(numbers, starts, lengths, strict=True):
                step = steps[number]
                if step not in described:
                    described[step] = _event(step)
                events.append({**described[step], "ts": start, "dur": length})
        notes = {"runs": self.runs, "steps left out": self._untraced}
        trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": notes}
        write_text(path, json.dumps(trace))


@contextmanager
def profiling() -> Iterator[Profile]:
    """Time all compiled code that this thread runs in a `with` block, training steps included.

    Yields:
        The `Profile`, which fills as the code runs.

    Examples:
        >>> sd = samediff.SameDiff(backend="cpu")
        >>> y = sd.math.exp(sd.placeholder("x", "float32"), name="y")
        >>> with samediff.inspection.profiling() as profile:
        ...     results = sd.output({"x": np.ones(100, "float32")})
        >>> [op.name for op in profile.ops]
        ['y']
    """
    profile, outer = Profile(), step_timer.get()

    def record(steps: Sequence[Step], numbers: Array, times: Array) -> None:
        profile._record(steps, numbers, times)
        if outer:
            outer(steps, numbers, times)

    with scoped_value(step_timer, record):
        yield profile


def _event(step: Step) -> dict[str, Any]:
    main, *others = _fractions(step)
    return {
        "name": f"{main} + {len(others)} fused" if others else str(main),
        "cat": "backward" if main.backward else "forward",
        "ph": "X",
        "pid": 1,
        "tid": 1,
        "args": {
            "step": step.describe(),
            "ops": [f"{x}: {x.op}" for x in (main, *others)],
            "origin": main.origin,
        },
    }


def _fused(op: OpTime) -> str:
    listed, more = op.shared_with[:_MAX_LISTED], len(op.shared_with) - _MAX_LISTED
    return ", ".join(printable(x, 32) for x in listed) + (f" and {more} more" if more > 0 else "")


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.2f} us" if seconds else "-"


def _columns(heading: list[str], rows: list[list[str]], limit: int | None) -> list[str]:
    """The lines of a table, whose first two columns are numbers and are aligned right."""
    shown = [[printable(cell, 80) for cell in row] for row in (heading, *rows[:limit])]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if column < 2 else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in shown
    ]
    left_out = len(rows) + 1 - len(shown)
    return [*lines, f"... and {left_out} more"] if left_out else lines
