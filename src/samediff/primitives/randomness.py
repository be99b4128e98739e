"""Counter-based random bits: a draw is a pure function of a key and a position.

Each call of a function has one key. A node's key is derived from that, the node's number and the
iterations of the loops around it, so the forward and the backward pass see the same draw.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from samediff import primitives as p
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import UINT32, UINT64, Array
from samediff.ir.value import Value
from samediff.primitives.elementwise import Elementwise, zero_vjp

Word = TypeVar("Word")


def threefry_rounds(key: tuple[Word, Word], counter: tuple[Word, Word]) -> tuple[Word, Word]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on any type that acts as uint32."""
    keys: list[Any] = [*key]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = keys[0] + counter[0], keys[1] + counter[1]
    for block in range(5):
        for rotation in ((13, 15, 26, 6), (17, 29, 16, 24))[block % 2]:
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[(block + 1) % 3], b + keys[(block + 2) % 3] + (block + 1)
    return a, b


def _random_bits_reference(key: Array, counter: Array) -> Array:
    def words(x: Array) -> tuple[Array, Array]:
        return x.astype(UINT32), (x >> 32).astype(UINT32)

    low, high = threefry_rounds(words(key), words(counter))
    return np.asarray(low.astype(UINT64) | (high.astype(UINT64) << 32))


# 64 random bits from a uint64 key and a uint64 counter.
random_bits = Elementwise("random_bits", {UINT64}, _random_bits_reference, zero_vjp)


@dataclass
class _Stream:
    # Lazy, so that a program without random ops does not read its key.
    key: Callable[[], Value]
    drawn: int = 0


_stream: ContextVar[_Stream | None] = ContextVar("stream", default=None)
# The number of the call, mixed with the iterations of the loops around the node.
_call_counter: ContextVar[Callable[[], Value] | None] = ContextVar("call_counter", default=None)


def keyed_by(key: Callable[[], Value]) -> AbstractContextManager[None]:
    """Within this context, `fresh_key` derives its keys from `key`."""
    return scoped_value(_stream, _Stream(key))


@contextmanager
def in_call(key: Callable[[], Value], number: Callable[[], Value]) -> Iterator[None]:
    """Within this context, random ops derive their keys from the call's `key`.

    A node with a seed of its own combines that seed with the call's `number` instead.
    """
    with keyed_by(key), scoped_value(_call_counter, number):
        yield


def in_iteration(
    key: Callable[[], Value], index: Callable[[], Value]
) -> AbstractContextManager[None]:
    """Within this context, random keys belong to one iteration of the loop that reserved `key`."""
    outer = _call_counter.get() or key
    return in_call(lambda: random_bits(key(), index()), lambda: random_bits(outer(), index()))


def call_counter() -> Value:
    """A uint64 scalar that differs in each call and iteration, but not between nodes."""
    return (_call_counter.get() or current_key())()


def current_key() -> Callable[[], Value]:
    stream = _stream.get()
    return stream.key if stream else lambda: p.parameter(UINT64, ())


def reserve_key() -> Callable[[], Value]:
    """A lazy `fresh_key`: its place in the stream is fixed now, and its value on demand."""
    stream = _stream.get() or _Stream(current_key())
    stream.drawn += 1
    number = stream.drawn
    return lambda: random_bits(stream.key(), number)


def fresh_key() -> Value:
    """A uint64 scalar that differs in each call, node, loop iteration and use."""
    return reserve_key()()
