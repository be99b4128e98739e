"""Weights that are held only in the form that compiled code reads, and so not twice."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, overload

from samediff.core.dtypes import Array


class Released:
    """Stands for an array. It gives the same object for as long as anything else holds that."""

    def __init__(self, array: Array, rebuild: Callable[[], Array]) -> None:
        self._latest, self._rebuild = weakref.ref(array), rebuild

    def stands_for(self, array: object) -> bool:
        return self._latest() is array

    def array(self) -> Array:
        array = self._latest()
        if array is None:
            array = self._rebuild()
            array.flags.writeable = False
            self._latest = weakref.ref(array)
        return array


class ArrayField:
    """An attribute called `array`, whose entry in its owner's dict may be a `Released`."""

    @overload
    def __get__(self, owner: None, kind: type) -> None: ...
    @overload
    def __get__(self, owner: object, kind: type) -> Array | None: ...
    def __get__(self, owner: Any, kind: type) -> Array | None:
        held: Array | Released | None = None if owner is None else owner.__dict__["array"]
        return held.array() if isinstance(held, Released) else held

    def __set__(self, owner: object, array: Array | None) -> None:
        owner.__dict__["array"] = array
