"""Resource variables, which are followed while the file is read.

A graph keeps nothing from one call to the next. So a variable may hold what the file's initialiser
gave it, or what the same call has assigned; but not what an earlier call has.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from samediff.core.errors import UnsupportedError
from samediff.formats.dataflow import Opaque
from samediff.graph_api.variable import Variable


class Resources:
    def __init__(self) -> None:
        self._handles: dict[tuple[str, str], Opaque] = {}
        self._values: dict[Opaque, Variable] = {}
        self._assigned: set[Opaque] = set()
        # Those that a call reads before it assigns them.
        self._inherited: set[Opaque] = set()
        self._is_initialising, self._region_depth = False, 0

    def handle(self, container: str, name: str) -> Opaque:
        return self._handles.setdefault((container, name), Opaque(f"the variable {name!r}"))

    def read(self, handle: Opaque) -> Variable:
        if handle not in self._values:
            raise UnsupportedError(f"{handle} is read before this signature gives it a value")
        if not self._is_initialising and handle not in self._assigned:
            self._inherited.add(handle)
        return self._values[handle]

    def assign(self, handle: Opaque, value: Variable) -> None:
        if self._region_depth:
            raise UnsupportedError(f"{handle} is assigned within a branch or a loop")
        if handle in self._inherited:
            raise UnsupportedError(
                f"{handle} carries state from one call to the next; "
                "convert the model with its state as inputs and outputs"
            )
        self._values[handle] = value
        if not self._is_initialising:
            self._assigned.add(handle)

    @contextmanager
    def initialising(self) -> Iterator[None]:
        self._is_initialising = True
        yield
        self._is_initialising = False

    @contextmanager
    def in_region(self) -> Iterator[None]:
        """Within a branch or a loop."""
        self._region_depth += 1
        try:
            yield
        finally:
            self._region_depth -= 1
