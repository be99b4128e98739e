"""Lazy weights, kept only in the form that compiled code reads: prepacked, leased, or on a GPU."""

from __future__ import annotations

import functools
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
        self._latest, self._shape, self.rebuild = weakref.ref(array), array.shape, rebuild
        self.identity = identity_of(array)

    def represents(self, array: object) -> bool:
        return self._latest() is array

    def array(self) -> Array:
        array = self._latest()
        if array is None:
            elements = self.rebuild()
            elements.flags.writeable = False
            array = elements.reshape(self._shape)
            _identify(array, self.identity)
            self._latest = weakref.ref(array)
        return array


# By id, for as long as the version lives. No bytecode runs when one ends.
_identities: dict[int, tuple[object, weakref.ref[Any]]] = {}


def identity_of(version: object) -> object:
    """A token for the elements of a stored array, which neither keeps them alive nor is reused."""
    if isinstance(version, PrepackedArray):
        return version.identity
    known = _identities.get(id(version))
    return _identify(version, object()) if known is None else known[0]


def _identify(version: object, identity: object) -> object:
    forget = functools.partial(_identities.pop, id(version))
    return _identities.setdefault(id(version), (identity, weakref.ref(version, forget)))[0]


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
