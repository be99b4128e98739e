"""What each word of a program's frame holds.

After the header come the addresses of the caller's arrays and of rows, the address and capacity of
each block, the address of each slot of the arena, and the words of the size table.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime.driver import make_plan
from samediff.backends.cpu.runtime.size_table import (
    ADD,
    DIVIDE,
    MAXIMUM,
    MULTIPLY,
    Evaluator,
    SizeTable,
)
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.sizing import BindSize
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.memory.planning import ALIGNMENT, MemoryPlan, plan_memory
from samediff.core import memory
from samediff.core.dtypes import Array
from samediff.core.locks import cached_property, state_without
from samediff.shapes.sizes import Size, Symbol


class Plan(NamedTuple):
    """How to fill the frame at particular sizes."""

    words: Array
    arena_bytes: int
    # The exact value of each size, if any overflowed.
    exact: list[int] | None


class FrameLayout:
    """Sizes may be added to the layout until `bytes` or `plan` is first used."""

    def __init__(
        self,
        steps: Sequence[Step],
        passed: Sequence[Sequence[Buffer]],
        rows: Sequence[Buffer],
        dynamic: Collection[Buffer],
    ) -> None:
        self._array_counts = [len(x) for x in passed]
        external = [*(x for each in passed for x in each), *rows]
        self.memory_plan = plan = plan_memory(steps, set(external), dynamic)
        self.first_block = abi.HEADER_WORDS + len(external)
        self.first_slot = self.first_block + 2 * plan.block_count
        self.first_size = self.first_slot + len(plan.slots)
        self._addresses = (
            {x: number for number, x in enumerate(external, abi.HEADER_WORDS)}
            | {x: self.first_block + 2 * block for x, block in plan.block_of.items()}
            | {x: self.first_slot + slot for x, slot in plan.slot_of.items()}
        )
        self.sizes = SizeTable([x.symbol for x in steps if isinstance(x, BindSize)])

    def entry(self, item: Buffer | Size) -> int:
        """The word that holds a buffer's address, or a size."""
        if isinstance(item, Buffer):
            return self._addresses[item]
        return self.first_size + self.sizes.word(item)

    @cached_property
    def bytes(self) -> int:
        return -(-8 * (self.first_size + len(self.sizes)) // ALIGNMENT) * ALIGNMENT

    @cached_property
    def _offsets(self) -> tuple[SizeTable, Array]:
        # The offsets have a table of their own, so that a run does not copy their partial results.
        table = SizeTable()
        return table, np.array(_slot_offsets(self.memory_plan, table, self.bytes))

    def __getstate__(self) -> dict[str, object]:
        return state_without(self, "_evaluators") | {"_offsets": self._offsets}

    @cached_property
    def _evaluators(self) -> tuple[Evaluator, Evaluator, Array]:
        table, offsets = self._offsets
        return self.sizes.evaluator(driver().evaluate), table.evaluator(driver().evaluate), offsets

    def plan(self, sizes: Mapping[Symbol, int]) -> Plan:
        sizes_for, offsets_for, offset_words = self._evaluators
        words, exact = offsets_for(sizes)
        if exact:
            memory.require_addressable([exact[offset_words[-1]]], 1)
        offsets = words[offset_words]
        words, exact = sizes_for(sizes)
        filled = make_plan(self._array_counts, self.first_slot, offsets[:-1], words)
        return Plan(filled, offsets.item(-1), exact)


def _slot_offsets(plan: MemoryPlan, table: SizeTable, start: int) -> list[int]:
    """`MemoryPlan.offsets`, as words of the table."""

    @functools.cache
    def aligned(size: Size) -> int:
        padded = table.apply(ADD, table.word(size), table.word(ALIGNMENT - 1))
        lines = table.apply(DIVIDE, padded, table.word(ALIGNMENT))
        return table.apply(MULTIPLY, lines, table.word(ALIGNMENT))

    offsets = [table.word(start)]
    for slot in plan.slots:
        ends = (table.apply(ADD, offsets[first], aligned(size)) for first, size in slot)
        offsets.append(functools.reduce(functools.partial(table.apply, MAXIMUM), ends, offsets[-1]))
    return offsets
