"""Memory planning: temporaries whose lifetimes do not overlap share a slot of one arena."""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from samediff.compiler.flow import Jump, LoopStart
from samediff.compiler.kernels import Step
from samediff.compiler.loop_ir import Buffer
from samediff.core import sizes
from samediff.core.sizes import Size, Symbol

# A cache line, so that no two buffers share one and vectors do not straddle two.
ALIGNMENT = 64
# How many of the slots freed last are considered, which keeps planning linear.
_WINDOW = 32


@dataclass(frozen=True)
class MemoryPlan:
    """Slots lie one after another. Each is as long as the largest of its sizes in bytes."""

    slots: list[set[Size]] = field(default_factory=list)
    slot_of: dict[Buffer, int] = field(default_factory=dict)

    def offsets(self, values: Mapping[Symbol, int]) -> list[int]:
        """Where each slot starts, and then where the arena ends."""
        offsets = [0]
        for slot in self.slots:
            length = max(sizes.evaluate(size, values) for size in slot)
            offsets.append(offsets[-1] + -(-length // ALIGNMENT) * ALIGNMENT)
        return offsets


def plan_memory(steps: Sequence[Step], external: Container[Buffer]) -> MemoryPlan:
    touched = [
        list(dict.fromkeys(a.buffer for a in step.accesses() if a.buffer not in external))
        for step in steps
    ]
    released = _release_points(steps, touched)
    plan = MemoryPlan()
    free: list[int] = []
    for number, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in plan.slot_of:
                plan.slot_of[buffer] = _take_slot(plan, free, buffer.bytes)
        free += [plan.slot_of[buffer] for buffer in released[number]]
    return plan


def _release_points(steps: Sequence[Step], touched: Sequence[list[Buffer]]) -> list[list[Buffer]]:
    """For each step, the buffers that are not needed after it."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    loop_starts: dict[Step, int] = {}
    for number, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        if isinstance(step, LoopStart):
            loop_starts[step] = number
        if isinstance(step, Jump) and step.target in loop_starts:
            # The next iteration needs again whatever this one took from before the loop.
            start = loop_starts[step.target]
            buffers = [x for each in touched[start:number] for x in each if first_use[x] <= start]
        for buffer in buffers:
            first_use.setdefault(buffer, number)
            last_use[buffer] = number
    released: list[list[Buffer]] = [[] for _ in steps]
    for buffer, number in last_use.items():
        released[number].append(buffer)
    return released


def _take_slot(plan: MemoryPlan, free: list[int], size: Size) -> int:
    """The free slot nearest in size, and among equals the warmest; or else a new one."""
    wanted = _typical(size)

    def misfit(slot: int) -> float:
        length = max(map(_typical, plan.slots[slot]))
        # Growing a slot costs memory, while leaving part of one unused only may.
        return length / wanted if length >= wanted else 8 * wanted / length

    if not free:
        plan.slots.append({size})
        return len(plan.slots) - 1
    slot = min(reversed(free[-_WINDOW:]), key=misfit)
    free.remove(slot)
    plan.slots[slot].add(size)
    return slot


@functools.lru_cache(maxsize=256)
def _typical(size: Size) -> int:
    """A size to plan by. It ignores the sizes seen, so that equal programs get equal plans."""
    return max(1, sizes.evaluate(size, dict.fromkeys(sizes.symbols_in(size), 64)))
