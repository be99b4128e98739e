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

_counting = held_during_fork(threading.RLock(), INNERMOST)


class Draws(NamedTuple):
    """All that decides the next draw."""

    seed: int
    # How many calls have drawn.
    calls: int
    # False if the seed came from the system's entropy, and not from the user.
    is_seeded: bool

    @classmethod
    def starting_at(cls, seed: int | None) -> Draws:
        if seed is None:
            return cls(int.from_bytes(os.urandom(8)), 0, False)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**64):
            raise ArgumentError(f"a seed is an integer from 0 to 2**64 - 1, or None, got {seed!r}")
        return cls(int(seed), 0, True)

    def forked(self) -> Draws:
        """The state for a copy in another process, which draws alike only if the user seeded it."""
        return self if self.is_seeded else self.starting_at(None)._replace(calls=self.calls)


class RandomState:
    """Hands out one key for each call that draws. Unseeded, the keys differ in each process."""

    def __init__(self) -> None:
        self.reseed(None)

    def reseed(self, seed: int | None) -> None:
        self.draws = Draws.starting_at(seed)

    @property
    def draws(self) -> Draws:
        with _counting:
            if self._process != getpid():
                self.draws = self._draws.forked()
            return self._draws

    @draws.setter
    def draws(self, draws: Draws) -> None:
        with _counting:
            self._draws, self._process = draws, getpid()
            # The thread that drew last, and the number of calls before its unbroken series.
            self._series: tuple[int | None, int] = None, draws.calls

    def next_key(self) -> Array:
        """A call's key, and its number for nodes with seeds of their own, which ignore entropy."""
        with _counting:
            seed, calls, is_seeded = self.draws
            if self._series[0] != (thread := threading.get_ident()):
                self._series = thread, calls
            self._draws = Draws(seed, calls + 1, is_seeded)
        message = seed.to_bytes(8) + (calls + 1).to_bytes(8)
        key = int.from_bytes(hashlib.blake2b(message, digest_size=8).digest())
        return np.array([key, key if is_seeded else calls], UINT64)

    def rewind(self, calls: int) -> None:
        """Take back the keys after the first `calls`, unless another thread has one of them."""
        with _counting:
            thread, before = self._series
            if thread == threading.get_ident() and before <= calls:
                self._draws = self._draws._replace(calls=calls)
