"""Puts fused groups in the order in which they run."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from samediff.compiler.fusion.grouping import Group
from samediff.compiler.fusion.overwrites import Overwrites
from samediff.compiler.loop_ir.indexing import under_prefixes
from samediff.ir.value import Value


def in_running_order(groups: Sequence[Group], overwrites: Overwrites) -> list[Group]:
    order = _in_program_order(groups)
    return _with_writers_delayed(order, overwrites) if overwrites else order


def _in_program_order(groups: Sequence[Group]) -> list[Group]:
    """Sort topologically, staying close to program order, which tends to keep lifetimes short."""
    number = {group: position for position, group in enumerate(groups)}
    order: dict[Group, None] = {}
    # If a group needs a later one, move that one forward: waiting would keep the inputs alive.
    pending = list(reversed(groups))
    while pending:
        missing = [group for group in pending[-1].needs if group not in order]
        assert all(group.level < pending[-1].level for group in missing), "fusion made a cycle"
        if missing:
            pending += sorted(missing, key=number.__getitem__, reverse=True)
        else:
            order[pending.pop()] = None
    return list(order)


def _with_writers_delayed(groups: Sequence[Group], overwrites: Overwrites) -> list[Group]:
    """Hold back a group that overwrites an array while others that read it can still go first."""
    number = {group: position for position, group in enumerate(groups)}
    reads = {g: {under_prefixes(x) for s in g.statements for x, _ in s.reads} for g in groups}
    bases = {g: {x for s in g.statements for x in overwrites.get(s.root, ())} for g in groups}
    readers: dict[Value, set[Group]] = {x: set() for each in bases.values() for x in each}
    for group in groups:
        for x in reads[group] & readers.keys():
            readers[x].add(group)
    missing = {group: len(group.needs) for group in groups}
    # Heaps of the groups whose inputs are there, and what each of the held ones waits for.
    ready, held = [number[x] for x in groups if not x.needs], list[int]()
    waiting: defaultdict[Value, list[int]] = defaultdict(list)
    order: dict[Group, None] = {}
    while len(order) < len(groups):
        is_forced = not ready
        position = heapq.heappop(ready or held)
        if (group := groups[position]) in order:
            continue
        busy = [x for x in bases[group] if len(readers[x]) > (group in readers[x])]
        if busy and not is_forced:
            heapq.heappush(held, position)
            for x in busy:
                waiting[x].append(position)
            continue
        order[group] = None
        for x in reads[group] & readers.keys():
            readers[x].remove(group)
            for writer in waiting.pop(x, ()) if len(readers[x]) <= 1 else ():
                heapq.heappush(ready, writer)

        for user in group.needed_by:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, number[user])
    return list(order)
