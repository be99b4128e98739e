"""The state that random ops draw from."""

from __future__ import annotations

import hashlib
import os
import threading
from numbers import Integral

import numpy as np

from samediff.core.dtypes import UINT64, Array
from samediff.core.errors import ArgumentError
from samediff.core.locks import held_during_fork

_counting = held_during_fork(threading.RLock())


class RandomState:
    """A seed, and the number of calls that have drawn from it. Unseeded, it differs in each run."""

    def __init__(self) -> None:
        self.reseed(None)

    def reseed(self, seed: int | None) -> None:
        if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**64):
            raise ArgumentError(f"a seed is an integer from 0 to 2**64 - 1, or None, got {seed!r}")
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else int(seed)
        self.calls = 0

    def next_key(self) -> Array:
        with _counting:
            self.calls += 1
            message = self.seed.to_bytes(8) + self.calls.to_bytes(8)
        return np.array(int.from_bytes(hashlib.blake2b(message, digest_size=8).digest()), UINT64)
