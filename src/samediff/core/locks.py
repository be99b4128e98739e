"""A forked child has only the thread that forked, so it must inherit no lock that another holds."""

from __future__ import annotations

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Lock = TypeVar("Lock", bound=AbstractContextManager[Any])


# The order in which a fork takes locks. Whoever holds one may wait only for a later one.
OUTER, INNER, INNERMOST = range(3)

_locks: tuple[list[Any], ...] = ([], [], [])
_taken: defaultdict[int, list[Any]] = defaultdict(list)


def held_during_fork(lock: Lock, rank: int = INNER) -> Lock:
    _locks[rank].append(lock)
    return lock


def _take_all() -> None:
    # While this waits for one lock, its holder may import a module that adds another.
    for lock in itertools.chain.from_iterable(_locks):
        lock.__enter__()
        _taken[threading.get_ident()].append(lock)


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
