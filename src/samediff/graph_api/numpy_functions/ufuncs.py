"""NumPy's ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import double_type
from samediff.graph_api.numpy_functions.operands import (
    Table,
    conjugate,
    floating,
    is_inexact,
    is_number,
    tensor,
    with_dtype,
)
from samediff.graph_api.registry import execute

_SAME_NAME = (
    "add subtract multiply divide floor_divide power negative sign square reciprocal sqrt floor "
    "ceil exp expm1 log log1p sin cos tan sinh cosh tanh maximum minimum matmul equal not_equal "
    "less less_equal greater greater_equal isnan isinf isfinite logical_and logical_or "
    "logical_xor logical_not bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)
_WITH_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_OPS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in _WITH_INVERSES},
    "absolute": "abs",
    "conjugate": "conj",
    "fmod": "mod",
    "invert": "toggle_bits",
    "positive": "identity",
    "remainder": "floor_mod",
    "rint": "round",
}


def elementwise(op: str, *leading: Any, **settings: Any) -> Callable[..., Any]:
    """A function that passes its operands to an op, after `leading`."""
    return lambda *operands: execute(op, *leading, *operands, **settings)


def _in_double(x: Any) -> Any:
    return with_dtype(x, double_type(tensor(x).dtype))


def _hypot(x: Any, y: Any) -> Any:
    columns = (each if is_number(each) else each[..., None] for each in (x, y))
    length = execute("norm2", execute("where", np.array([True, False]), *columns), -1)
    return np.where(np.isinf(x) | np.isinf(y), math.inf, length)


def _log_of_sum(x: Any, y: Any, log_of_base: float = 1.0) -> Any:
    # `maximum` and `abs` would give wrong second derivatives where x equals y.
    greater, lesser = floating(np.where(x > y, x, y)), np.where(x > y, y, x)
    gap = np.where(np.isinf(greater) & (x == y), 0, lesser - greater)
    return greater + np.log1p(np.exp(gap * log_of_base)) / log_of_base


def _logarithm(x: Any, base: float) -> Any:
    """The logarithm, which is whole for a whole power of the base, so that `floor` is right."""
    result = execute("log", x, base)
    whole = np.rint(result)
    is_power = (base**whole == x) & np.isfinite(result)
    return result + execute("stop_gradient", np.where(is_power, whole - result, 0))


def _cbrt(x: Any) -> Any:
    x = floating(x)
    is_regular = np.isfinite(x) & (x != 0)
    magnitude = np.where(is_regular, abs(x), 1)
    root = magnitude ** (1 / 3)
    # One Newton step removes the error that comes from rounding 1 / 3.
    root = root + (magnitude / (root * root) - root) / 3
    return np.where(is_regular, np.sign(x) * root, x)


def _signbit(x: Any) -> Any:
    return execute("bitcast", x, f"int{8 * x.dtype.itemsize}") < 0 if is_inexact(x) else x < 0


def _copysign(x: Any, y: Any) -> Any:
    x = floating(x)
    if is_number(x):
        x = np.full_like(floating(y), x)
    return np.where(np.signbit(x) == np.signbit(y), x, -x)


def _heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, (np.sign(floating(x)) + 1) / 2)


def _modf(x: Any) -> tuple[Any, Any]:
    x = floating(x)
    return np.where(np.isinf(x), 0, x - np.trunc(x)), np.trunc(x)


def _vecdot(x: Any, y: Any, *, axis: int = -1) -> Any:
    x, y = np.moveaxis(conjugate(x), axis, -1), np.moveaxis(y, axis, -1)
    return (x[..., None, :] @ y[..., None])[..., 0, 0]


UFUNCS: Table = {
    **{getattr(np, name): elementwise(op) for name, op in _OPS.items()},
    np.cbrt: _cbrt,
    np.copysign: _copysign,
    np.divmod: lambda x, y: (x // y, x % y),
    np.exp2: elementwise("pow", 2.0),
    np.fabs: lambda x: abs(floating(x)),
    np.float_power: lambda x, y: _in_double(x) ** _in_double(y),
    np.fmax: lambda x, y: np.where((x >= y) | np.isnan(y), x, y),
    np.fmin: lambda x, y: np.where((x <= y) | np.isnan(y), x, y),
    np.heaviside: _heaviside,
    np.hypot: _hypot,
    np.log2: lambda x: _logarithm(x, 2.0),
    np.log10: lambda x: _logarithm(x, 10.0),
    np.logaddexp: lambda x, y: _log_of_sum(x, y),
    np.logaddexp2: lambda x, y: _log_of_sum(x, y, math.log(2)),
    np.modf: _modf,
    np.signbit: _signbit,
    np.trunc: lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.vecdot: _vecdot,
    np.matvec: lambda a, x: (a @ x[..., None])[..., 0],
    np.vecmat: lambda x, a: (conjugate(x)[..., None, :] @ a)[..., 0, :],
}
