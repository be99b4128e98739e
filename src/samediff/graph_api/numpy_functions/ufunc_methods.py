"""The methods of ufuncs with two operands, such as `np.add.reduce` and `np.subtract.outer`."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.errors import UnsupportedError
from samediff.graph_api.control import scan
from samediff.graph_api.numpy_functions.operands import Table, operand, rank, with_dtype
from samediff.graph_api.registry import execute

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_and: "all",
    np.logical_or: "any",
    np.logaddexp: "reduce_logsumexp",
    np.hypot: "norm2",
}
_CUMULATIONS: dict[np.ufunc, str] = {np.add: "cumsum", np.multiply: "cumprod"}


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    array = with_dtype(array, dtype)
    if ufunc in _REDUCTIONS:
        result = execute(_REDUCTIONS[ufunc], array, axis, keepdims=keepdims)
        return with_dtype(result if initial is None else ufunc(initial, result), dtype)
    if initial is not None or not isinstance(axis, int):
        raise UnsupportedError(
            f"{ufunc.__name__}.reduce on Variables takes one axis and no initial=; "
            "reshape the array, or use samediff.scan"
        )
    return np.take(_accumulate(ufunc, array, axis), [-1] if keepdims else -1, axis)


def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc in _CUMULATIONS:
        return execute(_CUMULATIONS[ufunc], array, axis, dtype=dtype)
    rows = np.moveaxis(with_dtype(array, dtype), axis, 0)
    rows = with_dtype(rows, ufunc(rows, rows).dtype)
    _, later = scan(lambda total, row: (ufunc(total, row),) * 2, rows[0], rows[1:])
    return np.moveaxis(np.concatenate([rows[:1], later]), 0, axis)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    spread = operand(a)[..., *[None] * rank(b)] if rank(a) else a
    return ufunc(spread, b)


METHODS: Table = {"reduce": _reduce, "accumulate": _accumulate, "outer": _outer}
