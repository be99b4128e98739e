"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    along,
    conjugate,
    flat_along,
    floating,
    is_inexact,
    operand,
    rank,
    shape,
    size,
    tensor,
)
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import read_axes


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ArgumentError(f"numpy.diff: n must not be negative, got {n}")
    a, axis = flat_along(a, axis)
    if n and (prepend is not None or append is not None):
        parts = [operand(x) for x in (prepend, a, append) if x is not None]
        face = [1 if i == axis else each for i, each in enumerate(shape(a))]
        dtype = np.result_type(*parts)
        a = np.concatenate([x if rank(x) else execute("fill", face, x, dtype) for x in parts], axis)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = _diff(np.ravel(ary))
    parts = [x for x in (to_begin, steps, to_end) if x is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """The derivative along the last axis, from the parabola through each three neighbours."""
    if rank(spacing):
        steps = np.diff(floating(spacing))
    else:
        steps = execute("broadcast_to", floating(spacing), [size(f, -1) - 1])
    chords = np.diff(f) / steps
    # Half of each parabola's second derivative.
    bends = np.diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., 0], chords[..., -1]
    if edge_order == 2:
        first, last = first - bends[..., 0] * steps[0], last + bends[..., -1] * steps[-1]
    if rank(spacing):
        inside = chords[..., :-1] + bends * steps[:-1]
    else:
        inside = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    return np.concatenate([first[..., None], inside, last[..., None]], -1, dtype=f.dtype)


def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = floating(f)
    axes, spacings = read_axes(axis, rank(f)), list(map(operand, varargs)) or [1.0]
    if len(spacings) == 1 and not rank(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError("numpy.gradient takes a spacing for each axis, and edge_order 1 or 2")
    results = [
        np.moveaxis(_slopes(np.moveaxis(f, each, -1), spacing, edge_order), -1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(tensor(y), axis, -1)
    if x is not None:
        dx = np.diff(tensor(x) if rank(x) == 1 else np.moveaxis(tensor(x), axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    steps = _diff(p, axis=axis, prepend=np.take(p, [0], axis))
    half = period / 2 if is_inexact(p) or is_inexact(period) else period // 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    return p + np.cumsum(jumps, axis)


def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = operand(x), tensor(xp), tensor(fp)
    if np.iscomplexobj(fp):

        def of_part(part: Any) -> Any:
            values, first, last = (y if y is None else part(y) for y in (fp, left, right))
            return _interp(x, xp, values, first, last, period)

        return execute("complex", of_part(np.real), of_part(np.imag))
    if period is None:
        return execute("interp", x, xp, fp, left, right)
    x, xp = x % abs(period), xp % abs(period)
    order = np.argsort(xp)
    xp, fp = execute("gather", xp, order), execute("gather", fp, order)
    xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
    return execute("interp", x, xp, np.concatenate([fp[-1:], fp, fp[:1]]))


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return execute("convolve", np.atleast_1d(tensor(a)), np.atleast_1d(tensor(v)), mode)


def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = tensor(a), conjugate(tensor(v))
    if mode != "same":
        return _convolve(a, v[::-1], mode)
    # NumPy centres an even number of terms the other way if v is the longer.
    n, m = size(a, 0), size(v, 0)
    start = (np.minimum(n, m) - (n >= m)) // 2
    return execute("slice", _convolve(a, v[::-1]), [start], [np.maximum(n, m)])


FUNCTIONS: Table = {
    np.diff: _diff,
    np.ediff1d: _ediff1d,
    np.gradient: _gradient,
    np.trapezoid: _trapezoid,
    np.unwrap: _unwrap,
    np.interp: _interp,
    np.convolve: _convolve,
    np.correlate: _correlate,
}
