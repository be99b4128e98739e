"""The state that random ops draw from."""

from __future__ import annotations

import hashlib
import os
import threading
from numbers import Integral
from os import getpid
from typing import NamedTuple

import numpy as np

from samediff.core.dtypes import UINT64, Array
from samediff.core.errors import ArgumentError
from samediff.core.locks import INNERMOST, held_during_fork

_lock = held_during_fork(threading.RLock(), INNERMOST)


class RandomSnapshot(NamedTuple):
    """A snapshot of the generator, which determines the next key."""

    seed: int
    # How many calls have taken a key.
    calls: int
    # False if the seed came from the system's entropy, and not from the user.
    is_seeded: bool

    @classmethod
    def starting_at(cls, seed: int | None) -> RandomSnapshot:
        if seed is None:
            return cls(int.from_bytes(os.urandom(8)), 0, False)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**64):
            raise ArgumentError(f"a seed is an integer from 0 to 2**64 - 1, or None, got {seed!r}")
        return cls(int(seed), 0, True)

    def forked(self) -> RandomSnapshot:
        """The state for another process: the same if the user gave a seed, or else reseeded."""
        return self if self.is_seeded else self.starting_at(None)._replace(calls=self.calls)


class RandomState:
    """Gives one key to each call that uses random ops. Without a seed, each process differs."""

    def __init__(self) -> None:
        self.reseed(None)

    def reseed(self, seed: int | None) -> None:
        self.draws = RandomSnapshot.starting_at(seed)

    @property
    def draws(self) -> RandomSnapshot:
        with _lock:
            if self._process != getpid():
                self.draws = self._draws.forked()
            return self._draws

    @draws.setter
    def draws(self, draws: RandomSnapshot) -> None:
        with _lock:
            self._draws, self._process = draws, getpid()
            # The thread that took the last key, and the call count when its unbroken run began.
            self._last_run: tuple[int | None, int] = None, draws.calls

    def next_key(self) -> Array:
        """The next call's key, and a counter for nodes that have seeds of their own.

        The counter is the key if the user seeded the graph, or else the call's number, so it never
        depends on system entropy.
        """
        with _lock:
            seed, calls, is_seeded = self.draws
            if self._last_run[0] != (thread := threading.get_ident()):
                self._last_run = thread, calls
            self._draws = RandomSnapshot(seed, calls + 1, is_seeded)
        message = seed.to_bytes(8) + (calls + 1).to_bytes(8)
        key = int.from_bytes(hashlib.blake2b(message, digest_size=8).digest())
        return np.array([key, key if is_seeded else calls], UINT64)

    def rewind(self, calls: int) -> None:
        """Reset the call count to `calls`, unless another thread has taken a key since then."""
        with _lock:
            thread, before = self._last_run
            if thread == threading.get_ident() and before <= calls:
                self._draws = self._draws._replace(calls=calls)
