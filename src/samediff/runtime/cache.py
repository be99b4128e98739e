"""The runtime's bounded cache."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import TypeVar

import cachetools

from samediff.core.locks import INNERMOST, held_during_fork

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")

# One lock for all caches. Removed entries are freed only after the lock is released, since freeing
# compiled code takes other locks.
_lock = held_during_fork(threading.RLock(), INNERMOST)


class Cache(dict[Key, Entry | None]):
    """A thread-safe LRU cache: `cache[key]` is the entry or None, and `put` adds an entry.

    `cachetools.LRUCache` holds the entries, and needs the lock even to read one. So the dict itself
    holds those that have been read since the last `put`: they already count as recently used, and
    reading one again is a plain dict lookup.
    """

    def __init__(self, capacity: int) -> None:
        self._entries: cachetools.LRUCache[Key, Entry] = cachetools.LRUCache(capacity)

    def __missing__(self, key: Key) -> Entry | None:
        with _lock:
            if (entry := self._entries.get(key)) is not None:
                self[key] = entry
        return entry

    def put(self, key: Key, entry: Entry) -> None:
        with _lock:
            super().clear()
            entries = self._entries
            try:
                is_full = len(entries) >= entries.maxsize and key not in entries
                _removed = entries.popitem() if is_full else entries.get(key)
                entries[key] = entry
            except BaseException:
                # Ctrl-C may have left the entries and their order inconsistent.
                self.clear()
                raise

    def clear(self) -> None:
        with _lock:
            super().clear()
            removed = self._entries
            self._entries = cachetools.LRUCache(removed.maxsize)
