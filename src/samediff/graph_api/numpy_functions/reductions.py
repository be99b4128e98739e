"""Reductions and running totals, with their masked and NaN-skipping forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    floating,
    forward_to,
    is_inexact,
    with_dtype,
)
from samediff.graph_api.registry import execute

_Function = Callable[..., Any]


def _masked(a: Any, where: Any, filler: Any) -> Any:
    return a if where is True else np.where(where, a, with_dtype(filler, a.dtype))


def _not_nan(a: Any) -> Any:
    """The mask that leaves out NaN."""
    return ~np.isnan(a) if is_inexact(a) else True


def _total(op: str, ufunc: np.ufunc, *, skips_nan: bool = False) -> _Function:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        terms = _masked(a, where & _not_nan(a) if skips_nan else where, ufunc.identity)
        result = execute(op, terms, axis, dtype=dtype, keepdims=keepdims)
        return result if initial is None else ufunc(result, with_dtype(initial, result.dtype))

    return total


def _extremum(op: str, ufunc: np.ufunc) -> _Function:
    def extremum(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if initial is None and where is not True:
            raise ArgumentError(f"numpy.{op} needs initial= to go with where=")
        result = execute(op, _masked(a, where, initial), axis, keepdims=keepdims)
        return result if initial is None else ufunc(result, with_dtype(initial, result.dtype))

    return extremum


def _truth(op: str, filler: bool) -> _Function:
    return lambda a, axis=None, *, keepdims=False, where=True: execute(
        op, _masked(a, where, filler), axis, keepdims=keepdims
    )


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    return np.sum(np.ones_like(a, bool) & where, axis, keepdims=keepdims)


def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    if where is True:
        return execute("mean", a, axis, dtype=dtype, keepdims=keepdims)
    terms = _masked(floating(with_dtype(a, dtype)), where, 0)
    total = terms.sum(axis, dtype=np.result_type(terms, np.float64), keepdims=keepdims)
    return (total / _count(a, axis, keepdims, where)).astype(terms.dtype)


def _nan_mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    return _mean(a, axis, dtype, keepdims=keepdims, where=where & _not_nan(a))


def _spread(op: str, *, skips_nan: bool = False) -> _Function:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: float | None = None,
    ) -> Any:
        a, ddof = with_dtype(a, dtype), ddof if correction is None else correction
        where = where & _not_nan(a) if skips_nan else where
        if where is True:
            return execute(op, a, axis, ddof=ddof, keepdims=keepdims)
        centred = _masked(a - _mean(a, axis, keepdims=True, where=where), where, 0)
        length = execute("norm2", centred, axis, keepdims=keepdims)
        count = _count(a, axis, keepdims, where).astype(length.dtype) - ddof
        count = np.where(count > 0, count, math.nan)
        if op == "std":
            return length / np.sqrt(count)
        return execute("squared_norm", centred, axis, keepdims=keepdims) / count

    return spread


def _nan_extremum(op: str, filler: float) -> _Function:
    def extremum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if not is_inexact(a):
            return execute(op, a, axis, keepdims=keepdims)
        result = execute(op, _masked(a, _not_nan(a), filler), axis, keepdims=keepdims)
        has_number = np.any(_not_nan(a), axis, keepdims=keepdims)
        if op.startswith("arg"):
            return execute("checked", result, has_number, f"numpy.nan{op}: a slice is all NaN")
        return np.where(has_number, result, math.nan)

    return extremum


def _running(op: str, filler: int, *, skips_nan: bool = False) -> _Function:
    return lambda a, axis=None, dtype=None: execute(
        op, _masked(a, _not_nan(a), filler) if skips_nan else a, axis, dtype=dtype
    )


def _running_from(op: str, first: int) -> _Function:
    def running(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        totals = execute(op, x, axis, dtype=dtype)
        padding = (int(include_initial), 0)
        return execute("pad", totals, padding, constant=first, axes=axis or 0)

    return running


FUNCTIONS: Table = {
    np.sum: _total("sum", np.add),
    np.prod: _total("prod", np.multiply),
    np.mean: _mean,
    np.var: _spread("var"),
    np.std: _spread("std"),
    **dict.fromkeys((np.max, np.amax), _extremum("max", np.maximum)),
    **dict.fromkeys((np.min, np.amin), _extremum("min", np.minimum)),
    np.ptp: lambda a, axis=None, *, keepdims=False: (
        a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
    ),
    np.all: _truth("all", True),
    np.any: _truth("any", False),
    np.argmax: forward_to("argmax", "a axis? * keepdims"),
    np.argmin: forward_to("argmin", "a axis? * keepdims"),
    np.count_nonzero: forward_to("count_nonzero", "a axis? * keepdims"),
    np.cumsum: _running("cumsum", 0),
    np.cumprod: _running("cumprod", 1),
    np.cumulative_sum: _running_from("cumsum", 0),
    np.cumulative_prod: _running_from("cumprod", 1),
    np.nansum: _total("sum", np.add, skips_nan=True),
    np.nanprod: _total("prod", np.multiply, skips_nan=True),
    np.nanmean: _nan_mean,
    np.nanvar: _spread("var", skips_nan=True),
    np.nanstd: _spread("std", skips_nan=True),
    np.nanmax: _nan_extremum("max", -math.inf),
    np.nanmin: _nan_extremum("min", math.inf),
    np.nanargmax: _nan_extremum("argmax", -math.inf),
    np.nanargmin: _nan_extremum("argmin", math.inf),
    np.nancumsum: _running("cumsum", 0, skips_nan=True),
    np.nancumprod: _running("cumprod", 1, skips_nan=True),
}
