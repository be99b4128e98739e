"""Liveness: after which steps a buffer's contents may still be read, on any path of the jumps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, LoopStart

# A set of steps, with one bit for each. A test against a long lifetime is then one `&`.
StepSet: TypeAlias = int


def live_after(
    steps: Sequence[Step],
    used: Sequence[Collection[Buffer]],
    started: Mapping[int, Collection[Buffer]],
    outputs: Collection[Buffer],
) -> dict[Buffer, StepSet]:
    """A step needs what the buffers that it `used` held before, unless it `started` them anew."""
    at_target: dict[Step, set[Buffer]] = {}
    while True:
        spans: list[tuple[Buffer, int, int]] = []
        # The buffers that are live here, each with the last step of its span.
        live = dict.fromkeys(outputs, len(steps) - 1)
        is_final = True
        for number in reversed(range(len(steps))):
            step = steps[number]
            if isinstance(step, Jump):
                there = at_target.get(step.target, set())
                if step.unless is None:
                    spans += [(x, number + 1, live.pop(x)) for x in live.keys() - there]
                live |= dict.fromkeys(there - live.keys(), number)
            for x in used[number]:
                live.setdefault(x, number - 1)
            spans += [(x, number, live.pop(x)) for x in started.get(number, ()) if x in live]
            if isinstance(step, JumpTarget):
                is_final &= not isinstance(step, LoopStart) or at_target.get(step) == live.keys()
                at_target[step] = set(live)
        if is_final:
            break
    found: defaultdict[Buffer, StepSet] = defaultdict(int)
    for x, first, last in [*spans, *((x, 0, last) for x, last in live.items())]:
        found[x] |= (1 << last + 1) - (1 << first)
    return found
