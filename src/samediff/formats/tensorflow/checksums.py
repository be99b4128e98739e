"""CRC-32C, as TensorFlow stores it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.core.dtypes import Array

# Castagnoli's polynomial, with its bits reversed.
_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_ONES = 0xFFFFFFFF
# A piece of 2**16 words stays in the cache.
_MOST_HALVINGS = 16


def _shifted(state: Any, bits: int) -> Any:
    for _ in range(bits):
        state = (state >> 1) ^ (state & 1) * _POLYNOMIAL
    return state


@functools.cache
def _tables(level: int) -> Array:
    """For each byte of a state, what it contributes after 2**level more words of zeros."""
    states = np.arange(256, dtype="<u4") << np.arange(0, 32, 8, dtype="<u4")[:, None]
    if level == 0:
        return _shifted(states, 32)  # type: ignore[no-any-return]
    return _advanced(_advanced(states.ravel(), level - 1), level - 1).reshape(4, 256)


def _advanced(states: Array, level: int) -> Array:
    columns = states.view(np.uint8).reshape(-1, 4).T
    parts = [table.take(column) for table, column in zip(_tables(level), columns, strict=True)]
    advanced: Array = parts[0] ^ parts[1] ^ parts[2] ^ parts[3]
    return advanced


def masked_crc(content: bytes | memoryview) -> int:
    """A CRC is linear, so one half of a piece folds into the other, all its words at once."""
    words, state = np.frombuffer(content, "<u4", len(content) // 4), _ONES
    while words.size:
        halvings = min(words.size.bit_length() - 1, _MOST_HALVINGS)
        piece, words = words[: 1 << halvings].copy(), words[1 << halvings :]
        piece[0] ^= state
        for level in reversed(range(halvings)):
            piece = _advanced(piece[: 1 << level], level) ^ piece[1 << level :]
        state = int(_advanced(piece, 0)[0])
    for byte in content[len(content) // 4 * 4 :]:
        state = _shifted(state ^ byte, 8)
    crc = state ^ _ONES
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & _ONES
