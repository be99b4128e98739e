"""Finds, or compiles, the variant that fits a call."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence

import numpy as np

from samediff import backends
from samediff.backends.executable import Run
from samediff.core.dtypes import UINT64, Array, DType
from samediff.core.graph import Graph
from samediff.core.sizes import Symbol, evaluate
from samediff.runtime.variant import Build, Feed, Loaded, Variant

_MAX_VARIANTS = 64
_MAX_SHAPES = 1024
_NO_KEY = np.zeros((), UINT64)

# Compiling is serial; running is not.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class Call:
    """A variant at particular sizes."""

    def __init__(self, variant: Variant, sizes: dict[Symbol, int], assignments: int) -> None:
        self.variant, self.sizes, self.assignments = variant, sizes, assignments
        self.run = variant.loaded.executable.at(sizes)
        self._probes: list[tuple[Run | int, bytes]] = [
            (
                x.source.executable.at(sizes) if isinstance(x.source, Loaded) else x.source,
                x.expected.tobytes(),
            )
            for x in variant.value_guards
        ]

    def fits(self, arrays: tuple[Array, ...]) -> bool:
        # In order, since a later probe may rely on what an earlier one has checked.
        for probe, expected in self._probes:
            if (
                arrays[probe] if isinstance(probe, int) else probe(arrays)[0]
            ).tobytes() != expected:
                return False
        return True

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
        self._build, self._graph, self._check = build, graph, check
        self._feeds = [*feeds, Feed("the random key", ())]
        self._draws = False
        self.backend = backend
        self.compilations = 0
        self.latest: Call | None = None
        self._variants: list[Variant] = []
        self._by_shapes: dict[tuple[tuple[int, ...], ...], Call] = {}

    def find(self, feeds: tuple[Array, ...]) -> tuple[Call, tuple[Array, ...]]:
        """The call for these feeds, and the arrays to run it on."""
        arrays = (*feeds, self._graph.random_state.next_key() if self._draws else _NO_KEY)
        shapes = tuple([array.shape for array in arrays])
        call = self._by_shapes.get(shapes)
        if call is None or call.assignments != self._graph.assignments or not call.fits(arrays):
            with _compiling:
                call = self._find_again(arrays, shapes, call)
            if call.variant.draws and arrays[-1] is _NO_KEY:
                self._draws = True
                return self.find(feeds)
        self.latest = call
        return call, arrays

    def _find_again(
        self, arrays: tuple[Array, ...], shapes: tuple[tuple[int, ...], ...], last: Call | None
    ) -> Call:
        assignments = self._graph.assignments
        if last is not None and last.variant.refresh() and last.fits(arrays):
            last.assignments = assignments
            return last
        self._check(arrays[:-1])
        call = self._search(arrays, shapes, assignments)
        if call is None:
            variant = Variant(self._build, self._feeds, arrays, backends.compiler_for(self.backend))
            self.compilations += 1
            self._variants = [variant, *self._variants[: _MAX_VARIANTS - 1]]
            sizes = variant.sizes_for(shapes)
            assert sizes is not None, "a variant fits the call that it was made for"
            call = Call(variant, sizes, assignments)
        if len(self._by_shapes) >= _MAX_SHAPES:
            self._by_shapes.clear()
        self._by_shapes[shapes] = call
        return call

    def _search(
        self, arrays: tuple[Array, ...], shapes: Sequence[tuple[int, ...]], assignments: int
    ) -> Call | None:
        for variant in list(self._variants):
            sizes = variant.sizes_for(shapes)
            if sizes is None:
                continue
            if not variant.refresh():
                self._variants.remove(variant)
            elif (call := Call(variant, sizes, assignments)).fits(arrays):
                return call
        return None
