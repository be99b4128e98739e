"""Weights that are held only as compiled code reads them: packed, or on a GPU."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, overload

from samediff.core.dtypes import Array


class LazyArray(ABC):
    """Takes the place of a stored array, and gives it when asked."""

    @abstractmethod
    def stands_for(self, array: object) -> bool: ...

    @abstractmethod
    def array(self) -> Array: ...


class PrepackedArray(LazyArray):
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


def materialise(held: Array | LazyArray) -> Array:
    return held.array() if isinstance(held, LazyArray) else held


class HeldArrays(Mapping[str, Array]):
    """Arrays by name. Their entries in `held` may be stand-ins."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.held: dict[str, Array | LazyArray] = dict(arrays)

    def __getitem__(self, key: str) -> Array:
        return materialise(self.held[key])

    def __contains__(self, key: object) -> bool:
        return key in self.held

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)


class ArrayField:
    """An attribute called `array`, whose entry in its owner's dict may be a stand-in."""

    @overload
    def __get__(self, owner: None, kind: type) -> None: ...
    @overload
    def __get__(self, owner: object, kind: type) -> Array | None: ...
    def __get__(self, owner: Any, kind: type) -> Array | None:
        held = None if owner is None else owner.__dict__["array"]
        return None if held is None else materialise(held)

    def __set__(self, owner: object, array: Array | None) -> None:
        owner.__dict__["array"] = array
