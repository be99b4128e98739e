"""A forked child has only the thread that forked, so it must inherit no lock that another holds."""

from __future__ import annotations

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Lock = TypeVar("Lock", bound=AbstractContextManager[Any])


# The order in which a fork takes locks. Whoever holds one may wait only for a later one.
OUTER, INNER, GRAPH_STATE, INNERMOST = range(4)

# By id, and weak, since each graph has a lock.
_locks: list[weakref.WeakValueDictionary[int, Any]] = [
    weakref.WeakValueDictionary() for _ in range(INNERMOST + 1)
]
_taken: defaultdict[int, list[Any]] = defaultdict(list)


def held_during_fork(lock: Lock, rank: int = INNER) -> Lock:
    _locks[rank][id(lock)] = lock
    return lock


def _take_all() -> None:
    taken = _taken[threading.get_ident()]
    for of_rank in _locks:
        # While this waits for one lock, its holder may import a module that adds another.
        while waiting := {x for ref in of_rank.valuerefs() if (x := ref())}.difference(taken):
            for lock in waiting:
                lock.__enter__()
                taken.append(lock)


def _release_all() -> None:
    for lock in reversed(_taken.pop(threading.get_ident(), [])):
        lock.__exit__(None, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


class cached_property(Generic[T]):  # noqa: N801
    """Unlike that of Python 3.11, it takes no lock. Threads that race all get the first value."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, kind: type) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value: T = vars(owner).setdefault(self._compute.__name__, self._compute(owner))
        return value
