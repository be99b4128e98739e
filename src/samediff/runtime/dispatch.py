"""Finds, or compiles, the variant that fits a call."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from samediff import backends
from samediff.backends.executable import FastCall, compiling
from samediff.core import progress
from samediff.core.collector import rare_collections
from samediff.core.dtypes import UINT64, Array, DType
from samediff.core.errors import ExecutionError
from samediff.graph.graph import Graph
from samediff.ir.value import next_serial
from samediff.runtime.cache import Cache
from samediff.runtime.program_cache import SLOTS, StoredVariants
from samediff.runtime.snapshot import Snapshot
from samediff.runtime.variant import Build, Feed, Variant, compile_variant
from samediff.shapes.shape_env import GuardError
from samediff.shapes.sizes import Symbol, evaluate

_MAX_VARIANTS = 64
_MAX_SHAPES = 1024
_MAX_RECOMPILES = 4
_NO_KEY = np.zeros(2, UINT64)


class Call:
    """A variant bound to particular sizes and to one version of the weights."""

    def __init__(
        self, variant: Variant, sizes: dict[Symbol, int], snapshot: Snapshot, ignored_versions: int
    ) -> None:
        self.variant, self.assignments = variant, snapshot.assignments - ignored_versions
        self._resident = variant.loaded.resident(snapshot)
        self._bind(sizes)

    def _bind(self, sizes: dict[Symbol, int]) -> None:
        self.sizes, self.run = sizes, self.variant.loaded.at(sizes, self._resident)
        self._has_run = False
        self._fast_calls: dict[int, FastCall | None] = {}

    def resized(self, sizes: dict[Symbol, int]) -> Call:
        """The call at other sizes, without the work of reading each weight's version again."""
        call = copy.copy(self)
        call._bind(sizes)
        return call

    def fast_call(self, threads: int) -> FastCall | None:
        """The back end's native entry point for this call, built on the call's second run."""
        variant, is_repeated, self._has_run = self.variant, self._has_run, True
        if not is_repeated or variant.guards.fed_sizes or variant.uses_random_key:
            return None
        if threads not in self._fast_calls:
            self._fast_calls[threads] = variant.loaded.executable.bind_fast_call(
                self._resident, self.sizes
            )
        return self._fast_calls[threads]

    def result_types(self) -> list[tuple[DType, tuple[int, ...]]]:
        """Only for a program that has no size statements."""
        outputs = self.variant.loaded.program.results
        return [(x.dtype, tuple(evaluate(size, self.sizes) for size in x.shape)) for x in outputs]


class Dispatcher:
    """Holds the variants of one computation, and picks one for each call's feeds.

    `check` is given the feeds whenever a call is not in the cache, and may raise to reject them.
    Given a `key`, which is all that `build` depends on, variants are also cached on disk.
    """

    def __init__(
        self,
        build: Build,
        feeds: Sequence[Feed],
        backend: str,
        graph: Graph,
        check: Callable[[tuple[Array, ...]], None] = lambda arrays: None,
        key: object | None = None,
    ) -> None:
        self.device = backends.open_device(backend)
        self._build, self._graph, self._check, self._key = build, graph, check, key
        self._feeds = [*feeds, Feed("the random key", (2,))]
        self._uses_random_key = False
        self._speculates = True
        self.backend = backend
        self.compilations = 0
        # How many of the graph's assignments changed no array that these variants store.
        self.ignored_versions = 0
        self.latest: Call | None = None
        self._variants: list[Variant] = []
        self._by_shapes: Cache[tuple[tuple[int, ...], ...], Call] = Cache(_MAX_SHAPES)

    def forget_size_names(self) -> None:
        """Let later variants have a symbol for each open size, even where two have one name."""

        def unnamed(feed: Feed) -> Feed:
            shape = feed.shape and tuple(n if isinstance(n, int) else None for n in feed.shape)
            return dataclasses.replace(feed, shape=shape)

        self._feeds = list(map(unnamed, self._feeds))

    def find(self, feeds: tuple[Array, ...]) -> tuple[Call, tuple[Array, ...]]:
        """The call for these feeds, and the arrays to run it on: the feeds and the random key."""
        call = self._by_shapes[tuple([array.shape for array in feeds])]
        # Read after the lookup: another thread may just have compiled a call that needs a key.
        key = self._graph.random_state.next_key() if self._uses_random_key else _NO_KEY
        if call is None or call.assignments != self._graph.assignments - self.ignored_versions:
            return self._find(feeds, key, ())
        self.latest = call
        return call, (*feeds, key)

    def _find(
        self, feeds: tuple[Array, ...], key: Array, failed: Sequence[Variant]
    ) -> tuple[Call, tuple[Array, ...]]:
        call = self._find_or_compile((*feeds, key), failed)
        if call.variant.uses_random_key and key is _NO_KEY:
            self._uses_random_key = True
            return self._find(feeds, self._graph.random_state.next_key(), failed)
        # Calls from before an assignment would keep the old weights alive.
        if self.latest and self.latest.assignments != call.assignments:
            self._by_shapes.clear()
        if not call.variant.guards.fed_sizes:
            self._by_shapes.put(tuple([array.shape for array in feeds]), call)
        self.latest = call
        return call, (*feeds, key)

    def run(
        self, call: Call, arrays: tuple[Array, ...], out: Sequence[Array | None] = ()
    ) -> tuple[Array, ...]:
        """Run a call. If a guard on its data fails, run a variant whose guards hold."""
        failed: list[Variant] = []
        # Each variant may be tried, and then a few that are compiled for this very call.
        for _ in range(len(self._variants) + SLOTS + _MAX_RECOMPILES):
            try:
                return call.run(arrays, out)
            except GuardError as error:
                failed.append(call.variant)
                self._speculates &= not error.is_speculation
                # One that failed is tried last from now on, and one that speculated never again.
                others = [x for x in self._variants if x is not call.variant]
                self._variants = others + [call.variant] * (not error.is_speculation)
                self._by_shapes.clear()
            call, arrays = self._find(arrays[:-1], arrays[-1], failed)
        raise ExecutionError("the sizes that this call computes differ each time that it runs")

    def _find_or_compile(self, arrays: tuple[Array, ...], failed: Sequence[Variant]) -> Call:
        self._check(arrays[:-1])
        searched = self._variants
        if call := self._search([x for x in searched if x not in failed], arrays):
            return call
        with compiling, rare_collections(), progress.showing():
            # Another thread may have compiled it meanwhile.
            newer = [variant for variant in self._variants if variant not in searched]
            if call := self._search(newer, arrays):
                return call
            snapshot = Snapshot(self._graph, list(self._graph.tensors.values()))
            try:
                try:
                    variant = self._new_variant(arrays, snapshot, failed)
                except GuardError:
                    self._speculates = False
                    variant = self._new_variant(arrays, snapshot, failed)
                self.compilations += 1
                self._variants = [variant, *self._variants[: _MAX_VARIANTS - 1]]
                sizes = variant.guards.sizes_for(arrays)
                assert sizes is not None
                return Call(variant, sizes, snapshot, self.ignored_versions)
            finally:
                # The trace is in a reference cycle, and would keep old weights until the next GC.
                snapshot.clear()

    def _new_variant(
        self, arrays: tuple[Array, ...], snapshot: Snapshot, failed: Sequence[Variant]
    ) -> Variant:
        """A variant from the disk cache, or else a newly compiled one."""
        subject = None if self._key is None else (self._key, self._feeds, self._speculates)
        stored = StoredVariants(subject, self.backend, arrays, snapshot)
        if (variant := stored.find(failed)) is None:
            compiler, first = backends.compiler_for(self.backend), next_serial()
            variant = compile_variant(
                self._build, self._feeds, arrays, snapshot, compiler, self._speculates
            )
            stored.keep(variant, values=next_serial() - first)
        return variant

    def _search(self, variants: Sequence[Variant], arrays: tuple[Array, ...]) -> Call | None:
        latest, assignments = self.latest, self._graph.assignments - self.ignored_versions
        for variant in variants:
            if latest and latest.variant is variant and latest.assignments == assignments:
                if (sizes := variant.guards.sizes_for(arrays)) is not None:
                    return latest.resized(sizes)
                continue
            snapshot = Snapshot(self._graph, variant.tensors)
            if variant.is_outdated(snapshot):
                self._variants = [each for each in self._variants if each is not variant]
            elif (sizes := variant.guards.sizes_for(arrays)) is not None:
                return Call(variant, sizes, snapshot, self.ignored_versions)
        return None
