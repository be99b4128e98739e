"""Polynomials, whose coefficients are vectors that start at the highest power."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.errors import ShapeError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    arange,
    floating,
    forward_to,
    rank,
    size,
    tensor,
)
from samediff.graph_api.registry import execute


def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:  # noqa: N803
    if rank(x) != 1:
        raise ShapeError(f"numpy.vander takes a vector, got rank {rank(x)}")
    powers = arange(size(x, 0) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


def _polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Any:
    design, y = np.vander(floating(x), deg + 1), floating(y)
    if w is not None:
        design, y = (design.T * tensor(w)).T, (y.T * tensor(w)).T
    # Columns of one length improve the condition number.
    lengths = np.linalg.norm(design, axis=0)
    return (execute("lstsq", design / lengths, y, rcond=rcond).T / lengths).T


def _polyder(p: Any, m: int = 1) -> Any:
    for _ in range(m):
        p = p[:-1] * arange(size(p, 0) - 1, 0, -1)
    return p


def _polyint(p: Any, m: int = 1, k: Any = 0) -> Any:
    for constant in np.broadcast_to(k, m).tolist():
        p = np.append(p / arange(size(p, 0), 0, -1), constant)
    return p


def _aligned(a1: Any, a2: Any) -> list[Any]:
    """Two polynomials, with leading zeros that give them one length."""
    pair = [np.atleast_1d(tensor(x)) for x in (a1, a2)]
    length = np.maximum(*(size(x, 0) for x in pair))
    return [execute("pad", x, [[length - size(x, 0), 0]]) for x in pair]


FUNCTIONS: Table = {
    np.polyval: forward_to("polyval", "p x"),
    np.vander: _vander,
    np.polyfit: _polyfit,
    np.polyder: _polyder,
    np.polyint: _polyint,
    np.polyadd: lambda a1, a2: np.add(*_aligned(a1, a2)),
    np.polysub: lambda a1, a2: np.subtract(*_aligned(a1, a2)),
}
