"""A step writes the new state over that of the step before last, where nobody still holds it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import Array


class Recycler:
    def __init__(self) -> None:
        # What the last two steps made, with None for an array that cannot be used again.
        self._older: list[Array | None] = []
        self._newer: list[Array | None] = []

    def take(self) -> list[Array | None]:
        """None stands for an array that something else refers to, be it only a view."""
        arrays, self._older = self._older, []
        *counts, unshared = map(sys.getrefcount, [*arrays, object()])
        # Unlike the object, the arrays are in two lists.
        return [
            x if count == unshared + 1 else None for x, count in zip(arrays, counts, strict=True)
        ]

    def seal(self, state: Sequence[Array], offered: Sequence[Array | None]) -> None:
        """Make a step's results read-only, and note them."""
        made: list[Array | None] = list(state)
        for number, array in enumerate(state):
            if (not offered or array is not offered[number]) and isinstance(array, np.ndarray):
                array.setflags(write=False)
                # A view can be made writable again for as long as its base is. And its own views
                # refer to that base, so they would not be counted.
                if isinstance(array.base, np.ndarray):
                    array.base.setflags(write=False)
                    made[number] = None
        self._older, self._newer = self._newer, made
