"""How much a file may ask for. Graphs that a program builds are held to few of these."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from numbers import Integral

from samediff.core.contexts import holding
from samediff.core.errors import ArgumentError, LimitError

# No NumPy array has more axes.
_HIGHEST_RANK = 64
# Narrow types widen when they are read, and a weight in a loop is read more than once.
_USUAL_GROWTH = 4
# A formula is worked on by every op that uses its size.
_NODES_PER_TERM = 10


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on what is read from files."""

    rank: int = 32
    nodes: int = 1_000_000
    depth: int = 64
    tensor_bytes: int = 2**40
    unpacked_bytes: int = 2**31


_chosen: Limits | None = None


def set_limits(
    *,
    rank: int | None = None,
    nodes: int | None = None,
    depth: int | None = None,
    tensor_bytes: int | None = None,
    unpacked_bytes: int | None = None,
) -> None:
    """Set the limits on what is read from files. Each that is left out returns to its default."""
    global _chosen
    given = zip(fields(Limits), (rank, nodes, depth, tensor_bytes, unpacked_bytes), strict=True)
    changes = {x.name: _checked(x.name, n, x.name) for x, n in given if n is not None}
    _chosen = replace(_defaults(), **changes) if changes else None


def get_limits() -> Limits:
    """The limits in force. The defaults come from `SAMEDIFF_MAX_RANK` and the like."""
    return _chosen or _defaults()


def _variable(name: str) -> str:
    return f"SAMEDIFF_MAX_{name.upper()}"


@functools.cache
def _defaults() -> Limits:
    changes = {}
    for name in (x.name for x in fields(Limits)):
        if text := os.environ.get(_variable(name)):
            changes[name] = _checked(name, int(text) if text.isdecimal() else text, _variable(name))
    return Limits(**changes)


def _checked(name: str, limit: object, what: str) -> int:
    highest = _HIGHEST_RANK if name == "rank" else 2**62
    if not isinstance(limit, Integral) or not 1 <= int(limit) <= highest:
        raise ArgumentError(f"{what} must be an integer from 1 to {highest}, got {limit!r}")
    return int(limit)


def exceeded(name: str, finding: str) -> LimitError:
    return LimitError(
        f"{finding}, and the limit is {getattr(get_limits(), name):,}; to raise it, call "
        f"samediff.set_limits({name}=...) or set {_variable(name)}"
    )


def check_tensor(shape: Sequence[object], item_size: int, what: str) -> None:
    check_rank(len(shape), what)
    check_bytes(shape, item_size, what)


def check_rank(rank: int, what: str) -> None:
    if rank > get_limits().rank:
        raise exceeded("rank", f"{what} has rank {rank:,}")


def check_bytes(shape: Sequence[object], item_size: int, what: str) -> None:
    """Sizes that are 0 or open count as 1, since the strides of the others must still fit."""
    length = item_size
    for size in shape:
        if isinstance(size, int) and size > 1:
            length *= size
    if length > get_limits().tensor_bytes:
        shown = f"{length:,}" if length < 2**100 else "over 10**30"
        raise exceeded("tensor_bytes", f"{what} would take {shown} bytes")


def check_depth(depth: int) -> None:
    if depth > get_limits().depth:
        raise exceeded("depth", f"it is nested {depth} deep or more")


def check_parts(count: int) -> None:
    """For an op that makes a value for each part, whether or not it came from a file."""
    if count > get_limits().nodes:
        raise exceeded("nodes", f"it would make {count:,} parts")


def check_formula(length: int) -> None:
    if length * _NODES_PER_TERM > get_limits().nodes:
        finding = f"the formula of a size counts as {length * _NODES_PER_TERM:,} nodes"
        raise exceeded("nodes", finding)


@dataclass
class Tally:
    """What reading one model, or one file of arrays, has cost so far."""

    nodes: int = 0
    unpacked: int = 0
    file_sizes: dict[Hashable, int] = field(default_factory=dict)

    def expect_nodes(self, count: int) -> None:
        if self.nodes + count > get_limits().nodes:
            raise exceeded("nodes", f"it expands to {self.nodes + count:,} nodes or more")

    def add_node(self) -> None:
        self.expect_nodes(1)
        self.nodes += 1

    def add_bytes(self, count: int) -> None:
        """Call it before they are allocated."""
        self.unpacked += count
        allowed = get_limits().unpacked_bytes
        if self.unpacked > allowed:
            held = sum(self.file_sizes.values())
            if self.unpacked > allowed + _USUAL_GROWTH * held:
                finding = f"{held:,} bytes unpack to {self.unpacked:,} or more"
                raise exceeded("unpacked_bytes", finding)


_tally: ContextVar[Tally | None] = ContextVar("tally", default=None)


def tally() -> Tally:
    """That of the current reading. Outside of one, each request stands alone."""
    return _tally.get() or Tally()


def tallying() -> AbstractContextManager[None]:
    return holding(_tally, Tally())
