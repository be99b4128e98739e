"""Finds, or compiles, the variant that fits a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from samediff import backends
from samediff.backends.executable import FastCall, compiling
from samediff.core.dtypes import UINT64, Array, DType
from samediff.graph.graph import Graph
from samediff.runtime.snapshot import Snapshot
from samediff.runtime.variant import Build, Feed, Variant
from samediff.shapes.sizes import Symbol, evaluate

_MAX_VARIANTS = 64
_MAX_SHAPES = 1024
_NO_KEY = np.zeros(2, UINT64)


class Call:
    """A variant at particular sizes, with one version of the weights."""

    def __init__(
        self, variant: Variant, sizes: dict[Symbol, int], snapshot: Snapshot, excused: int
    ) -> None:
        self.variant, self.sizes, self.assignments = variant, sizes, snapshot.assignments - excused
        self._resident = variant.loaded.resident(snapshot)
        self.run = variant.loaded.at(sizes, self._resident)
        self._has_run = False
        self._shortcuts: dict[int, FastCall | None] = {}

    def shortcut(self, threads: int) -> FastCall | None:
        """One is made only for a call that comes again."""
        variant, is_repeated, self._has_run = self.variant, self._has_run, True
        if not is_repeated or variant.probes or variant.draws or variant.loaded.capacities:
            return None
        if threads not in self._shortcuts:
            self._shortcuts[threads] = variant.loaded.executable.shortcut(
                self._resident, self.sizes
            )
        return self._shortcuts[threads]

    @property
    def result_count(self) -> int:
        return len(self.variant.loaded.program.outputs)

    def result_types(self) -> list[tuple[DType, tuple[int, ...]]]:
        outputs = self.variant.loaded.program.outputs
        return [(x.dtype, tuple(evaluate(size, self.sizes) for size in x.shape)) for x in outputs]


class Dispatcher:
    """`check` sees the feeds of each call with new shapes, and may reject them."""

    def __init__(
        self,
        build: Build,
        feeds: Sequence[Feed],
        backend: str,
        graph: Graph,
        check: Callable[[tuple[Array, ...]], None] = lambda arrays: None,
    ) -> None:
        backends.require(backend)
        self._build, self._graph, self._check = build, graph, check
        self._feeds = [*feeds, Feed("the random key", (2,))]
        self._draws = False
        self.backend = backend
        self.compilations = 0
        # How many of the graph's assignments are known to concern no array that is stored here.
        self.excused = 0
        self.latest: Call | None = None
        self._variants: list[Variant] = []
        self._by_shapes: dict[tuple[tuple[int, ...], ...], Call] = {}

    def find(self, feeds: tuple[Array, ...]) -> tuple[Call, tuple[Array, ...]]:
        """The call for these feeds, and the arrays to run it on."""
        shapes = tuple([array.shape for array in feeds])
        call = self._by_shapes.get(shapes)
        # Asked only now, since another thread may just have compiled a call that draws.
        arrays = (*feeds, self._graph.random_state.next_key() if self._draws else _NO_KEY)
        if call is None or call.assignments != self._graph.assignments - self.excused:
            call = self._find_again(arrays)
            if call.variant.draws and arrays[-1] is _NO_KEY:
                self._draws = True
                return self.find(feeds)
            # Calls from before an assignment would keep the old weights alive.
            is_stale = self.latest and self.latest.assignments != call.assignments
            if is_stale or len(self._by_shapes) >= _MAX_SHAPES:
                self._by_shapes.clear()
            if not call.variant.probes:
                self._by_shapes[shapes] = call
        self.latest = call
        return call, arrays

    def _find_again(self, arrays: tuple[Array, ...]) -> Call:
        self._check(arrays[:-1])
        searched = self._variants
        if call := self._search(searched, arrays):
            return call
        with compiling:
            # Another thread may have compiled it meanwhile.
            newer = [variant for variant in self._variants if variant not in searched]
            if call := self._search(newer, arrays):
                return call
            compiler = backends.compiler_for(self.backend)
            snapshot = Snapshot(self._graph, list(self._graph.tensors.values()))
            try:
                variant = Variant(self._build, self._feeds, arrays, snapshot, compiler)
                self.compilations += 1
                self._variants = [variant, *self._variants[: _MAX_VARIANTS - 1]]
                return Call(variant, variant.first_sizes, snapshot, self.excused)
            finally:
                # The trace is in a cycle, and would keep old weights until the next collection.
                snapshot.clear()

    def _search(self, variants: Sequence[Variant], arrays: tuple[Array, ...]) -> Call | None:
        for variant in variants:
            snapshot = Snapshot(self._graph, variant.tensors)
            if variant.is_outdated(snapshot):
                self._variants = [each for each in self._variants if each is not variant]
            elif (sizes := variant.sizes_for(arrays, snapshot)) is not None:
                return Call(variant, sizes, snapshot, self.excused)
        return None
