"""Memory planning: temporaries whose lifetimes do not overlap share a slot of one arena."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.control_flow import Jump, LoopStart
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# A cache line, so that no two buffers share one and vectors do not straddle two.
ALIGNMENT = 64
# How many of the slots freed last are considered, which keeps planning linear.
_WINDOW = 32
# A smaller buffer never lies over several slots.
_SPANNING_FROM = 1 << 20
# Threads share out buffers of one size alike. In a slot of another size, a thread would write to
# what is in another's cache, so up to this much is spent on avoiding that.
_SPARE_BYTES = 1 << 24


@dataclass(frozen=True)
class MemoryPlan:
    """Slots lie one after another. A buffer starts at one, and ends within it or a later one."""

    # For each slot, the first slot and the bytes of every buffer that ends within it.
    slots: list[set[tuple[int, Size]]] = field(default_factory=list)
    slot_of: dict[Buffer, int] = field(default_factory=dict)

    def offsets(self, value_of: Callable[[Size], Size]) -> list[Size]:
        """Where each slot starts, and then where the arena ends."""
        offsets: list[Size] = [0]
        for slot in self.slots:
            ends = (
                offsets[first] + sizes.ceil_div(value_of(size), ALIGNMENT) * ALIGNMENT
                for first, size in slot
            )
            offsets.append(functools.reduce(sizes.maximum, ends, offsets[-1]))
        return offsets


def plan_memory(steps: Sequence[Step], external: Container[Buffer]) -> MemoryPlan:
    touched = [
        list(dict.fromkeys(a.buffer for a in step.accesses() if a.buffer not in external))
        for step in steps
    ]
    released = _release_points(steps, touched)
    plan, slots = MemoryPlan(), _Slots()
    taken: dict[Buffer, range] = {}
    for number, buffers in enumerate(touched):
        for buffer in (x for x in buffers if x not in taken):
            first, *_ = run = taken[buffer] = slots.take(buffer.bytes)
            plan.slots.extend(set() for _ in range(len(plan.slots), run.stop))
            plan.slots[run[-1]].add((first, buffer.bytes))
            plan.slot_of[buffer] = first
        slots.free += [slot for buffer in released[number] for slot in taken[buffer]]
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


class _Slots:
    def __init__(self) -> None:
        self.free: list[int] = []
        self._lengths: list[int] = []
        self._spare = _SPARE_BYTES

    def take(self, size: Size) -> range:
        """The free slot nearest in size, and among equals the warmest; or else a new one."""
        wanted = _typical(size)

        def misfit(slot: int) -> float:
            length = self._lengths[slot]
            # Growing a slot costs memory, while leaving part of one unused only may.
            return length / wanted if length >= wanted else 8 * wanted / length

        recent = self.free[-_WINDOW:]
        is_odd = wanted <= self._spare and all(self._lengths[slot] != wanted for slot in recent)
        if is_odd or not recent:
            self._spare -= wanted if recent else 0
            self._lengths.append(wanted)
            return range(len(self._lengths) - 1, len(self._lengths))
        slot = min(reversed(recent), key=misfit)
        run = range(slot, slot + 1)
        if isinstance(size, int) and size >= max(_SPANNING_FROM, self._lengths[slot] + 1):
            run = max(run, self._longest_run(), key=self._length_of)
            # Slots of open sizes may prove much shorter than they are taken to be.
            while self._length_of(run[:-1]) >= 16 * wanted:
                run = run[:-1]
        self._lengths[run[-1]] += max(wanted - self._length_of(run), 0)
        for slot in run:
            self.free.remove(slot)
        return run

    def _longest_run(self) -> range:
        """Such as the activations of a network leave, for the gradient of its embedding."""
        runs: list[range] = []
        for slot in sorted(self.free):
            first = runs.pop().start if runs and runs[-1].stop == slot else slot
            runs.append(range(first, slot + 1))
        return max(runs, key=self._length_of)

    def _length_of(self, run: range) -> int:
        return sum(self._lengths[run.start : run.stop])


@functools.lru_cache(maxsize=256)
def _typical(size: Size) -> int:
    """A size to plan by. It ignores the sizes seen, so that equal programs get equal plans."""
    return max(1, sizes.evaluate(size, dict.fromkeys(sizes.symbols_in(size), 64)))
