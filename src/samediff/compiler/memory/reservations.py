"""Decides which buffers get their memory while a program runs, and reserves it before their use.

Such a buffer lies in a block of its own, outside the arena. That is so if it can grow, if its size
has a late symbol (one that a step binds), or if only a branch needs it.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence

from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.sizing import BindSize, Reserve
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.control_flow import Jump, LoopStart
from samediff.shapes import sizes
from samediff.shapes.sizes import Symbol

# A branch's buffer of at most this size stays in the arena, which saves a step.
_MAX_SMALL_BYTES = 1 << 16


def late_symbols(steps: Sequence[Step]) -> set[Symbol]:
    return {step.symbol for step in steps if isinstance(step, BindSize)}


def dynamic_buffers(steps: Sequence[Step], external: Container[Buffer]) -> set[Buffer]:
    """The buffers of the steps that cannot lie in the arena, except for the `external` ones."""
    late = late_symbols(steps)
    if not late and not any(isinstance(step, Jump | Reserve) for step in steps):
        return set()
    in_branch: dict[Buffer, bool] = {}
    for step, is_in_branch in zip(steps, _are_in_branches(steps), strict=True):
        for buffer in (x.buffer for x in step.accesses() if x.buffer not in external):
            in_branch[buffer] = is_in_branch and in_branch.get(buffer, True)
    return {
        x
        for x, is_in_branch in in_branch.items()
        if x.is_growable
        or not late.isdisjoint(sizes.symbols_in(x.count))
        or (is_in_branch and sizes.bounds(x.bytes)[1] > _MAX_SMALL_BYTES)
    }


def with_reservations(steps: Sequence[Step], dynamic: Container[Buffer]) -> list[Step]:
    """The steps, with a `Reserve` on every path to a use of a dynamic buffer.

    Lowering has already made room in the growable ones.
    """
    if not dynamic:
        return list(steps)
    positions = {step: number for number, step in enumerate(steps)}
    unbound = late_symbols(steps)
    # A reservation holds until the first place that a jump from before it leads to.
    holds_until: dict[Buffer, int] = {}
    targets = {len(steps)}
    result: list[Step] = []
    for number, step in enumerate(steps):
        targets.discard(number)
        for buffer in (x.buffer for x in step.accesses()):
            is_due = buffer in dynamic and holds_until.get(buffer, 0) <= number
            if is_due and not buffer.is_growable and not unbound & sizes.symbols_in(buffer.count):
                result.append(Reserve(step.ops, buffer, buffer.count))
                holds_until[buffer] = min(targets)
        result.append(step)
        if isinstance(step, BindSize):
            unbound.discard(step.symbol)
        elif isinstance(step, Jump) and positions[step.target] > number:
            targets.add(positions[step.target])
    return result


def _are_in_branches(steps: Sequence[Step]) -> Iterator[bool]:
    loop_ends = {
        after
        for step, after in itertools.pairwise(steps)
        if isinstance(step, Jump) and isinstance(step.target, LoopStart)
    }
    ahead: set[Step] = set()
    for step in steps:
        ahead.discard(step)
        yield bool(ahead)
        is_forward = isinstance(step, Jump) and not isinstance(step.target, LoopStart)
        if isinstance(step, Jump) and is_forward and step.target not in loop_ends:
            ahead.add(step.target)
