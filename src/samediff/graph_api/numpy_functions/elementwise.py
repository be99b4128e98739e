"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import limits_of
from samediff.core.errors import ArgumentError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    floating,
    forward_to,
    is_inexact,
    operand,
    rank,
    tensor,
)
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable

# sin(t) / t has these Taylor coefficients in t**2, enough for |t| < 1.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)]


def _where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ArgumentError("numpy.where takes both of x and y, or neither")
    return execute("where", *map(operand, (condition, x, y)))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ArgumentError("numpy.select takes as many choices as conditions")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return execute("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(a: Any, decimals: int = 0) -> Any:
    if np.iscomplexobj(a):
        return execute("complex", _round(a.real, decimals), _round(a.imag, decimals))
    if decimals == 0 or (decimals > 0 and not is_inexact(a)):
        return execute("round", a)
    scale = 10.0 ** abs(int(decimals))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return rounded if is_inexact(a) else rounded.astype(a.dtype)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_inexact(x):
        return x
    if np.iscomplexobj(x):
        parts = (_nan_to_num(y, nan=nan, posinf=posinf, neginf=neginf) for y in (x.real, x.imag))
        return execute("complex", *parts)
    largest = float(limits_of(x.dtype).max)
    replacements = [
        nan,
        largest if posinf is None else posinf,
        -largest if neginf is None else neginf,
    ]
    return _select([np.isnan(x), x == math.inf, x == -math.inf], replacements, x).astype(x.dtype)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = floating(a), floating(b)
    is_close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(_isclose(a, b, rtol, atol, equal_nan))


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if rank(a1) != rank(a2):
        return False
    a1, a2 = tensor(a1), tensor(a2)
    same_shape = np.all(execute("shape_of", a1) == execute("shape_of", a2))
    # Cut to one length, since shapes that differ are an answer and not an error.
    count = np.minimum(execute("size", a1), execute("size", a2))
    first, second = (execute("slice", np.ravel(x), [0], [count]) for x in (a1, a2))
    is_equal = (first == second) | (np.isnan(first) & np.isnan(second) & equal_nan)
    return same_shape & np.all(is_equal)


def _sinc(x: Any) -> Any:
    angle = floating(x) * math.pi
    # The quotient's derivatives cancel near 0.
    is_small = abs(angle) < 1
    near, far = np.where(is_small, angle, 0), np.where(is_small, 1, angle)
    series = np.polyval(np.array(_SINC_SERIES, angle.dtype), near * near)
    return np.where(is_small, series, np.sin(far) / far)


def _result_type(*operands: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, Variable) else x for x in operands))


FUNCTIONS: Table = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.fix: lambda x: np.trunc(x),
    np.nan_to_num: _nan_to_num,
    np.isposinf: lambda x: x == math.inf,
    np.isneginf: lambda x: x == -math.inf,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.array_equal: _array_equal,
    np.sinc: _sinc,
    np.i0: lambda x: execute("bessel_i", 0, x),
    np.astype: lambda x, dtype, /, *, copy=True: execute("cast", x, dtype),
    np.copy: forward_to("identity", "a"),
    np.result_type: _result_type,
    np.real: forward_to("real", "val"),
    np.imag: forward_to("imag", "val"),
    np.angle: lambda z, deg=False: np.degrees(execute("angle", z)) if deg else execute("angle", z),
    np.isreal: lambda x: x.imag == 0,
    np.iscomplex: lambda x: x.imag != 0,
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
}
