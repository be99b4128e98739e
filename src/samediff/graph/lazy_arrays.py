"""Lazy weights, kept only in the form that compiled code reads: prepacked, leased, or on a GPU."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, overload

from samediff.core.dtypes import Array


class LazyArray(ABC):
    """Replaces a stored array, and materialises it on demand."""

    @abstractmethod
    def represents(self, array: object) -> bool: ...

    @abstractmethod
    def array(self) -> Array: ...


class PrepackedArray(LazyArray):
    """An array that is rebuilt from its packed form. A weak reference caches the latest copy."""

    def __init__(self, array: Array, rebuild: Callable[[], Array]) -> None:
        self._latest, self._rebuild = weakref.ref(array), rebuild

    def represents(self, array: object) -> bool:
        return self._latest() is array

    def array(self) -> Array:
        array = self._latest()
        if array is None:
            array = self._rebuild()
            array.flags.writeable = False
            self._latest = weakref.ref(array)
        return array


def materialise(stored: Array | LazyArray) -> Array:
    return stored.array() if isinstance(stored, LazyArray) else stored


class LazyArrayDict(Mapping[str, Array]):
    """Arrays by name. An entry of `held` may be lazy, and is materialised when it is read."""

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
    """The descriptor of an `array` attribute, which materialises a lazy array when it is read."""

    @overload
    def __get__(self, owner: None, kind: type) -> None: ...
    @overload
    def __get__(self, owner: object, kind: type) -> Array | None: ...
    def __get__(self, owner: Any, kind: type) -> Array | None:
        stored = None if owner is None else owner.__dict__["array"]
        return None if stored is None else materialise(stored)

    def __set__(self, owner: object, array: Array | None) -> None:
        owner.__dict__["array"] = array
