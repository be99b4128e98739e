"""Reads the arrays that a step changes from the graph, and commits the changes all at once."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from samediff.backends.llvm.stacks import in_own_thread
from samediff.core.dtypes import Array
from samediff.graph.lazy_arrays import LazyArrayDict, materialise
from samediff.graph.leases import Lease, Locks, writable_copy
from samediff.training.finiteness import Bounds
from samediff.training.plan import Plan
from samediff.training.state import StateLayout
from samediff.training.writes import Writes

# A dict or an array, a key or an index, and what to put there.
Entry: TypeAlias = tuple[Any, Any, Any]


class StateRead(NamedTuple):
    """The state that a step starts from. The commit empties the lists."""

    assignments: int
    # What the graph held, and the same arrays in the form that the program takes.
    versions: list[Any]
    arrays: list[Array]
    bounds: Bounds


class Slots:
    """Where the graph keeps each array. `states` replace its updater state at the first commit."""

    def __init__(self, plan: Plan, states: list[LazyArrayDict], layout: StateLayout) -> None:
        self._graph, self._weights, self._states = plan.graph, plan.weights, states
        # Every array that a step replaces is an entry of a dict, even a tensor's attribute.
        places: list[tuple[dict[str, Any], str]] = []
        for weight, state, (keys, _) in zip(plan.weights, states, layout, strict=True):
            places += [(vars(weight), "array"), *((state.held, key) for key in keys)]
        places += [(vars(x), "array") for x in plan.statistics]
        self._holders, self._keys = [x for x, _ in places], [key for _, key in places]
        # The graph's count of assignments after our last commit.
        self._assignments: int | None = None
        self._bounds: Bounds = {}

    def are_the_graphs(self) -> bool:
        kept = map(self._graph.updater_state.get, self._weights)
        return all(map(operator.is_, kept, self._states))

    def read(self, readable: Callable[[Sequence[Any]], list[Array]]) -> StateRead:
        with self._graph.lock:
            assignments = self._graph.assignments
            versions = list(map(operator.getitem, self._holders, self._keys))
        arrays = [x.buffer if type(x) is Lease else x for x in versions]
        if assignments == self._assignments:
            return StateRead(assignments, versions, arrays, self._bounds)
        # An array may be held only in packed form, or on another back end's device.
        return StateRead(assignments, versions, readable(arrays), {})

    def commit(self, before: StateRead, writes: Writes, progress: Mapping[str, Any]) -> None:
        """Make all the writes, or else none if this raises before it has."""
        if writes.overwrite is None:
            self._commit(before, writes, progress)
            return
        # Overwriting takes a while. In another thread, no signal handler can split it, and one that
        # reads the graph waits for the lock.
        is_abandoned = False

        def commit_unless_abandoned() -> None:
            with self._graph.lock:
                if not is_abandoned:
                    self._commit(before, writes, progress)

        try:
            in_own_thread(commit_unless_abandoned)
        except BaseException:
            with self._graph.lock:
                is_abandoned = True
            raise

    def _commit(self, before: StateRead, writes: Writes, progress: Mapping[str, Any]) -> None:
        graph = self._graph
        with graph.lock:
            writing: Locks = [graph.lock]
            # An assignment that came during the step counts as made after it.
            assigned: dict[int, Any] = {}
            if graph.assignments != before.assignments:
                now = enumerate(map(operator.getitem, self._holders, self._keys))
                assigned = {i: before.versions[i] for i, x in now if x is not before.versions[i]}
            before.versions.clear()
            before.arrays.clear()

            entries: list[Entry] = [
                (self._holders[slot], self._keys[slot], _frozen(array))
                for slot, array in writes.fresh
                if slot not in assigned
            ]
            entries += [
                (self._claim(slot, writing).reshape(-1, rows.shape[1]), ids, rows)
                for slot, ids, rows in writes.rows
                if slot not in assigned
            ]
            buffers = [
                writable_copy(materialise(assigned[slot]))
                if slot in assigned
                else self._claim(slot, writing)
                for slot in writes.overwritten
            ]
            assignments = graph.assignments + 1
            entries.append((vars(graph), "assignments", assignments))
            entries += [(graph.training_progress, *x) for x in progress.items()]
            if self._assignments is None:
                for weight, state in zip(self._weights, self._states, strict=True):
                    weight.is_trained = True
                    entries.append((graph.updater_state, weight, state))

            if writes.overwrite is not None:
                writes.overwrite(buffers)
            _set_all(entries)
            writing.clear()
        self._bounds = {} if assigned else writes.bounds or {}
        self._assignments = assignments

    def _claim(self, slot: int, writing: Locks) -> Array:
        """The slot's buffer, to overwrite. If others can see it, the slot gets a copy first.

        That changes no element, and frees each old array before the next is copied.
        """
        holder, key = self._holders[slot], self._keys[slot]
        if type(holder[key]) is Lease:
            lease: Lease = holder[key].renewed(writing)
            holder[key] = lease
            if lease.is_sole:
                return lease.buffer
            buffer = writable_copy(lease.buffer)
        else:
            buffer = writable_copy(materialise(holder[key]))
        holder[key] = Lease(buffer, writing)
        return buffer


def _set_all(entries: Iterable[Entry]) -> None:
    """One call that runs no bytecode, so Ctrl-C cannot split it."""
    collections.deque(itertools.starmap(operator.setitem, entries), maxlen=0)


def _frozen(array: Array) -> Array:
    """A result, made read-only. An array on a device has no views, and so needs nothing."""
    if isinstance(array, np.ndarray):
        array.setflags(write=False)
        # A view can be made writable again for as long as its base is.
        if isinstance(array.base, np.ndarray):
            array.base.setflags(write=False)
    return array
