"""Compiled variants on disk, so that another process neither traces nor schedules them.

An entry is a pickled variant. It refers to the nodes and tensors of the graph by their positions in
its fingerprint, so a restored variant reads this process's weights and blames its lines.
"""

from __future__ import annotations

import contextlib
import copy
import pickle
from collections.abc import Collection, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from samediff import backends
from samediff.core import disk_cache, limits, settings
from samediff.core.dtypes import Array
from samediff.core.origin import Origin
from samediff.graph.graph import Node, Tensor
from samediff.ir.value import Blame, Value
from samediff.primitives.markers import CUSTOM_VJP
from samediff.runtime import pickling
from samediff.runtime.fingerprint import Fingerprint, UnkeyableError
from samediff.runtime.loaded import LoadedProgram
from samediff.runtime.snapshot import Snapshot
from samediff.runtime.variant import Variant

# How many variants of one computation are kept.
SLOTS = 8
# A compile that makes fewer primitive values takes a few hundredths of a second.
_LEAST_VALUES = 1000
# The largest entry, as a fraction of the cache.
_MOST_OF_CACHE = 1 / 8


class StoredVariants:
    """The entries for one computation. It has none if it cannot or must not be cached."""

    def __init__(
        self, subject: object | None, backend: str, arrays: Sequence[Array], snapshot: Snapshot
    ) -> None:
        self._arrays, self._snapshot = tuple(arrays), snapshot
        self._parts: Sequence[Node | Tensor] = ()
        # The keys of the entries, and of those that `find` has seen to be free.
        self._keys: list[str] = []
        self._free: list[str] = []
        # Dumping and verifying are requests to run the passes.
        is_inspected = settings.dump_directory() or settings.verifies_ir()
        if subject is None or is_inspected or settings.cache_directory() is None:
            return
        if (target := backends.cache_key(backend)) is None:
            return
        with contextlib.suppress(UnkeyableError, RecursionError):
            found = Fingerprint((subject, [x.dtype for x in arrays]), snapshot)
            key = f"{found.digest} {target} {environment()}"
            self._parts, self._keys = found.parts, [f"{key} {slot}" for slot in range(SLOTS)]

    def find(self, failed: Collection[Variant]) -> Variant | None:
        """A variant whose guards hold for the arrays, other than those that have failed on them."""
        for key in self._keys:
            if (entry := disk_cache.fetch(key, "program")) is None:
                self._free.append(key)
                continue
            if any(x.entry == hash(entry) for x in failed):
                continue
            try:
                variant = self._read(entry)
            except Exception:  # a pickle has many ways to fail
                self._free.append(key)
                continue
            if variant is not None:
                variant.entry = hash(entry)
                return variant
        return None

    def _read(self, entry: bytes) -> Variant | None:
        reader = pickling.Reader(entry, self._parts)
        guards = reader.read()
        if guards.sizes_for(self._arrays) is None:
            return None
        executable, program, tensors, inlined, uses_random_key = reader.read()
        loaded = LoadedProgram(executable, program, tensors)
        return Variant(guards, loaded, {x: self._snapshot[x] for x in inlined}, uses_random_key)

    def keep(self, variant: Variant, values: int) -> None:
        """Store a variant that has not run yet, and whose compile made this many values."""
        if not self._keys or values < _LEAST_VALUES:
            return
        writer = _Writer(self._parts, int(settings.cache_bytes() * _MOST_OF_CACHE))
        loaded = variant.loaded
        rest = loaded.executable, loaded.program, loaded.tensors, list(variant.inlined)
        try:
            writer.write(variant.guards)
            entry = writer.write((*rest, variant.uses_random_key))
        except Exception:  # it holds a callback, or is too large
            return
        variant.entry = hash(entry)
        disk_cache.keep(self._free[0] if self._free else self._keys[-1], "program", entry)


def environment() -> str:
    """All that is outside a graph, and can change what it is converted or compiled to."""
    libraries = np.__version__, ml_dtypes.__version__, disk_cache.library_version("scipy")
    chosen = limits.get_limits(), settings.compiler_variables()
    return f"{disk_cache.source_version()} {libraries} {chosen}"


class _Writer(pickling.Writer):
    def state_of(self, item: Any) -> object:
        if isinstance(item, Node | Tensor):
            raise pickle.PicklingError("a part of the graph is not in its fingerprint")
        if isinstance(item, Value) and item.primitive is CUSTOM_VJP:
            # Its rule is a closure, and a compiled program is never differentiated.
            item = copy.copy(item)
            item.attributes = {"rule": None}
        return super().state_of(item)

    def reduced(self, item: Any) -> Any:
        if isinstance(item, Blame) and item.node and item.origin is item.node.origin:
            return _blame, (item.op, item.node, item.forward)
        if isinstance(item, Origin):
            raise pickle.PicklingError("an origin would be out of date")
        return super().reduced(item)


def _blame(op: str, node: Node, forward: Blame | None) -> Blame:
    return Blame(op, node.origin, node, forward)
