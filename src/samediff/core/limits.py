"""Resource limits for untrusted model files. Few of them apply to graphs built in code."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from numbers import Integral

from samediff.core.contexts import scoped_value
from samediff.core.errors import ArgumentError, LimitError

# No NumPy array has more axes.
_NUMPY_MAX_RANK = 64
# Low-bit types widen when they are read, and a weight in a loop is read more than once.
_ALLOWED_EXPANSION = 4
# A term of a symbolic size counts as this many nodes: every op that uses the size processes it.
_NODES_PER_TERM = 10


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on what is read from files. Going past one raises `LimitError`.

    Args:
        rank: The most axes that a tensor may have.
        nodes: The most nodes that a model may have once its functions are inlined. It also bounds
            the parts of a split, and the length of the formula of a symbolic size.
        depth: How deeply functions, branches and loops may be nested.
        tensor_bytes: The largest tensor, stored or computed, in bytes.
        unpacked_bytes: How many bytes of arrays reading may create, beyond four times the size of
            the files.
    """

    rank: int = 32
    nodes: int = 1_000_000
    depth: int = 64
    tensor_bytes: int = 2**40
    unpacked_bytes: int = 2**31


_configured: Limits | None = None


def set_limits(
    *,
    rank: int | None = None,
    nodes: int | None = None,
    depth: int | None = None,
    tensor_bytes: int | None = None,
    unpacked_bytes: int | None = None,
) -> None:
    """Set the limits on what is read from files, for the whole process.

    Each limit that is left out returns to its default, so `set_limits()` resets them all.

    Args:
        rank: The most axes that a tensor may have, up to 64.
        nodes: The most nodes that a model may have once its functions are inlined.
        depth: How deeply functions, branches and loops may be nested.
        tensor_bytes: The largest tensor, stored or computed, in bytes.
        unpacked_bytes: How many bytes of arrays reading may create, beyond four times the size of
            the files.

    Raises:
        ArgumentError: If a limit is not a positive integer, or is too large.

    Examples:
        >>> samediff.set_limits(nodes=10_000)
        >>> samediff.get_limits().nodes
        10000
        >>> samediff.set_limits()
    """
    global _configured
    given = zip(fields(Limits), (rank, nodes, depth, tensor_bytes, unpacked_bytes), strict=True)
    changes = {x.name: _checked(x.name, n, x.name) for x, n in given if n is not None}
    _configured = replace(_defaults(), **changes) if changes else None


def get_limits() -> Limits:
    """The limits on what is read from files.

    Returns:
        The limits given to `set_limits`, with defaults for the rest. Environment variables such as
        `SAMEDIFF_MAX_RANK` and `SAMEDIFF_MAX_NODES` change the defaults.
    """
    return _configured or _defaults()


def _env_name(name: str) -> str:
    return f"SAMEDIFF_MAX_{name.upper()}"


@functools.cache
def _defaults() -> Limits:
    changes = {}
    for name in (x.name for x in fields(Limits)):
        if text := os.environ.get(_env_name(name)):
            changes[name] = _checked(name, int(text) if text.isdecimal() else text, _env_name(name))
    return Limits(**changes)


def _checked(name: str, limit: object, what: str) -> int:
    highest = _NUMPY_MAX_RANK if name == "rank" else 2**62
    if not isinstance(limit, Integral) or not 1 <= int(limit) <= highest:
        raise ArgumentError(f"{what} must be an integer from 1 to {highest}, got {limit!r}")
    return int(limit)


def _limit_error(name: str, problem: str) -> LimitError:
    return LimitError(
        f"{problem}, and the limit is {getattr(get_limits(), name):,}; to raise it, call "
        f"samediff.set_limits({name}=...) or set {_env_name(name)}"
    )


def check_tensor(shape: Sequence[object], item_size: int, what: str) -> None:
    check_rank(len(shape), what)
    check_bytes(shape, item_size, what)


def check_rank(rank: int, what: str) -> None:
    if rank > get_limits().rank:
        raise _limit_error("rank", f"{what} has rank {rank:,}")


def check_bytes(shape: Sequence[object], item_size: int, what: str) -> None:
    """Check a tensor's size. A dynamic or zero dimension counts as 1: strides must still fit."""
    length = item_size
    for size in shape:
        if isinstance(size, int) and size > 1:
            length *= size
    if length > get_limits().tensor_bytes:
        shown = f"{length:,}" if length < 2**100 else "over 10**30"
        raise _limit_error("tensor_bytes", f"{what} would take {shown} bytes")


def check_depth(depth: int) -> None:
    if depth > get_limits().depth:
        raise _limit_error("depth", f"it is nested {depth} deep or more")


def check_parts(count: int) -> None:
    """Check how many values an op such as `split` makes. This applies to any graph."""
    if count > get_limits().nodes:
        raise _limit_error("nodes", f"it would make {count:,} parts")


def check_formula(length: int) -> None:
    if length * _NODES_PER_TERM > get_limits().nodes:
        problem = f"the formula of a size counts as {length * _NODES_PER_TERM:,} nodes"
        raise _limit_error("nodes", problem)


@dataclass
class Usage:
    """The nodes and bytes that reading one model, or one file of arrays, has created so far."""

    nodes: int = 0
    unpacked: int = 0
    file_sizes: dict[Hashable, int] = field(default_factory=dict)

    def expect_nodes(self, count: int) -> None:
        if self.nodes + count > get_limits().nodes:
            raise _limit_error("nodes", f"it expands to {self.nodes + count:,} nodes or more")

    def add_node(self) -> None:
        self.expect_nodes(1)
        self.nodes += 1

    def add_bytes(self, count: int) -> None:
        """Count bytes that are about to be allocated."""
        self.unpacked += count
        allowed = get_limits().unpacked_bytes
        if self.unpacked > allowed:
            file_bytes = sum(self.file_sizes.values())
            if self.unpacked > allowed + _ALLOWED_EXPANSION * file_bytes:
                problem = f"{file_bytes:,} bytes unpack to {self.unpacked:,} or more"
                raise _limit_error("unpacked_bytes", problem)


_usage: ContextVar[Usage | None] = ContextVar("usage", default=None)


def current_usage() -> Usage:
    """The usage of the file that is being read. Outside `tracking_usage`, a new empty one."""
    return _usage.get() or Usage()


def tracking_usage() -> AbstractContextManager[None]:
    return scoped_value(_usage, Usage())
