"""Fork-safe locks.

A forked child has only the thread that forked, so a lock held by any other thread would never be
released there. Registered locks are therefore all acquired before a fork and released after it.
"""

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


# The lock order. A thread that holds a lock may only wait for one of a later rank.
OUTER, INNER, GRAPH_STATE, INNERMOST = range(4)

# For each rank, the locks by id. The references are weak, since every graph has a lock.
_locks: list[weakref.WeakValueDictionary[int, Any]] = [
    weakref.WeakValueDictionary() for _ in range(INNERMOST + 1)
]
_acquired: defaultdict[int, list[Any]] = defaultdict(list)


def held_during_fork(lock: Lock, rank: int = INNER) -> Lock:
    """Register a lock to be held across every fork, and return it."""
    _locks[rank][id(lock)] = lock
    return lock


def _acquire_all() -> None:
    acquired = _acquired[threading.get_ident()]
    for of_rank in _locks:
        # While we wait for one lock, its holder may import a module that registers another.
        while waiting := {x for ref in of_rank.valuerefs() if (x := ref())}.difference(acquired):
            for lock in waiting:
                lock.__enter__()
                acquired.append(lock)


def _release_all() -> None:
    for lock in reversed(_acquired.pop(threading.get_ident(), [])):
        lock.__exit__(None, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )


class cached_property(Generic[T]):  # noqa: N801
    """A cached property without Python 3.11's lock. Threads that race all get the first value."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, kind: type) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value: T = vars(owner).setdefault(self._compute.__name__, self._compute(owner))
        return value


def state_without(owner: object, *names: str) -> dict[str, object]:
    """An object's state for pickling, without cached properties that only this process can use."""
    return {name: value for name, value in vars(owner).items() if name not in names}
