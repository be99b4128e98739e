"""Memory planning: temporaries whose lifetimes do not overlap share a slot of one arena.

In a chain of kernels `x -> a -> b -> c -> y`, `a` is dead by the time that `c` is written, so `a`
and `c` share a slot if they have the same size.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.control_flow import Jump, LoopStart
from samediff.core.cpus import CACHE_LINE
from samediff.core.locks import cached_property
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# No two buffers share a cache line, and no vector straddles two.
ALIGNMENT = CACHE_LINE
# How many of the slots freed last are considered, which keeps planning linear.
_WINDOW = 32
# A smaller buffer never spans several slots.
_MIN_SPANNING_BYTES = 1 << 20
# Threads divide buffers of equal size in the same way. Reusing a slot of another size would make a
# thread write to lines in another's cache, so up to this many bytes go on new slots instead.
_EXACT_FIT_BUDGET = 1 << 24


@dataclass(frozen=True)
class MemoryPlan:
    """Slots lie one after another. A buffer starts at one, and ends within it or a later one."""

    # For each slot, the first slot and the bytes of every buffer that ends within it.
    slots: list[set[tuple[int, Size]]] = field(default_factory=list)
    slot_of: dict[Buffer, int] = field(default_factory=dict)
    # The dynamic buffers share blocks instead, which are allocated while the program runs.
    block_of: dict[Buffer, int] = field(default_factory=dict)

    @cached_property
    def block_count(self) -> int:
        return max(self.block_of.values(), default=-1) + 1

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


def plan_memory(
    steps: Sequence[Step], external: Container[Buffer], dynamic: Container[Buffer] = ()
) -> MemoryPlan:
    """Assign a block to each `dynamic` buffer, and a slot to each other that is not `external`."""
    used = [
        list(dict.fromkeys(a.buffer for a in step.accesses() if a.buffer not in external))
        for step in steps
    ]
    released = _release_points(steps, used)
    plan, slots, blocks = MemoryPlan(), _SlotAllocator(), _SlotAllocator()
    taken: dict[Buffer, range] = {}
    for number, buffers in enumerate(used):
        for buffer in (x for x in buffers if x not in taken):
            if buffer in dynamic:
                taken[buffer] = blocks.take(buffer.bytes, may_span=False)
                plan.block_of[buffer] = taken[buffer][0]
                continue
            first, *_ = span = taken[buffer] = slots.take(buffer.bytes)
            plan.slots.extend(set() for _ in range(len(plan.slots), span.stop))
            plan.slots[span[-1]].add((first, buffer.bytes))
            plan.slot_of[buffer] = first
        for buffer in released[number]:
            (blocks if buffer in dynamic else slots).free += taken[buffer]
    return plan


def _release_points(steps: Sequence[Step], used: Sequence[list[Buffer]]) -> list[list[Buffer]]:
    """For each step, the buffers that are not needed after it."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    loop_starts: dict[Step, int] = {}
    for number, (step, buffers) in enumerate(zip(steps, used, strict=True)):
        if isinstance(step, LoopStart):
            loop_starts[step] = number
        if isinstance(step, Jump) and step.target in loop_starts:
            # Buffers from before the loop stay alive for the next iteration.
            start = loop_starts[step.target]
            buffers = [x for each in used[start:number] for x in each if first_use[x] <= start]
        for buffer in buffers:
            first_use.setdefault(buffer, number)
            last_use[buffer] = number
    released: list[list[Buffer]] = [[] for _ in steps]
    for buffer, number in last_use.items():
        released[number].append(buffer)
    return released


class _SlotAllocator:
    def __init__(self) -> None:
        self.free: list[int] = []
        self._lengths: list[int] = []
        self._budget = _EXACT_FIT_BUDGET

    def take(self, size: Size, *, may_span: bool = True) -> range:
        """Take the free slot nearest in size, most recently freed first; or else a new slot."""
        wanted = _nominal_size(size)

        def fit_cost(slot: int) -> float:
            length = self._lengths[slot]
            # Growing a slot always costs memory, while leaving part of one unused may not.
            return length / wanted if length >= wanted else 8 * wanted / length

        recent = self.free[-_WINDOW:]
        is_new = wanted <= self._budget and all(self._lengths[slot] != wanted for slot in recent)
        if is_new or not recent:
            self._budget -= wanted if recent else 0
            self._lengths.append(wanted)
            return range(len(self._lengths) - 1, len(self._lengths))
        slot = min(reversed(recent), key=fit_cost)
        span = range(slot, slot + 1)
        is_large = wanted >= max(_MIN_SPANNING_BYTES, self._lengths[slot] + 1)
        if may_span and isinstance(size, int) and is_large:
            span = max(span, self._longest_free_span(), key=self._length_of)
            # Slots of dynamic size may turn out much shorter than their nominal size.
            while self._length_of(span[:-1]) >= 16 * wanted:
                span = span[:-1]
        self._lengths[span[-1]] += max(wanted - self._length_of(span), 0)
        for slot in span:
            self.free.remove(slot)
        return span

    def _longest_free_span(self) -> range:
        """The longest span of free slots, such as dead activations leave for a large gradient."""
        spans: list[range] = []
        for slot in sorted(self.free):
            first = spans.pop().start if spans and spans[-1].stop == slot else slot
            spans.append(range(first, slot + 1))
        return max(spans, key=self._length_of)

    def _length_of(self, span: range) -> int:
        return sum(self._lengths[span.start : span.stop])


@functools.lru_cache(maxsize=256)
def _nominal_size(size: Size) -> int:
    """The size to plan with. It ignores size hints, so that equal programs get equal plans."""
    return max(1, sizes.evaluate(size, dict.fromkeys(sizes.symbols_in(size), 64)))
