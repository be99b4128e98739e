"""Functions that make an array from the shape of another, or from bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.graph_api.numpy_functions.operands import (
    Table,
    common_float,
    operand,
    rank,
    tensor,
    with_dtype,
)
from samediff.graph_api.registry import execute, get_op


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if shape is None:
        like = a if dtype is None else execute("zeros_like", a, dtype)
        return execute("scalar_set", like, operand(fill_value))
    dtype = a.dtype if dtype is None else dtype
    return get_op("fill").add_to(a.tensor.graph, shape, operand(fill_value), dtype)


def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return (
        execute("zeros_like", a, dtype) if shape is None else _full_like(a, 0, dtype, shape=shape)
    )


def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return execute("ones_like", a, dtype) if shape is None else _full_like(a, 1, dtype, shape=shape)


def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = operand(start), operand(stop)
    values = execute("linspace", start, stop, num, dtype, endpoint=endpoint)
    values = np.moveaxis(values, 0, axis) if axis else values
    return (values, (stop - start) / (num - 1 if endpoint else num)) if retstep else values


def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if rank(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
    return with_dtype(np.moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis), dtype)


def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = (with_dtype(x, common_float(start, stop)) for x in (start, stop))
    fraction, sign = _linspace(np.zeros_like(start * stop), 1, num, endpoint), np.sign(start)
    # This form gives both ends exactly.
    values = sign * (start / sign) ** (1 - fraction) * (stop / sign) ** fraction
    return with_dtype(np.moveaxis(values, 0, axis), dtype)


def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    vectors = list(map(tensor, xi))
    if not sparse:
        return tuple(execute("meshgrid", vectors, indexing=indexing))
    # NumPy shows where each vector goes.
    layouts = np.meshgrid(*[[0, 0]] * len(xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    shapes = [[1 if n == 1 else -1 for n in x.shape] for x in layouts]
    return tuple(map(np.reshape, vectors, shapes))


FUNCTIONS: Table = {
    np.zeros_like: _zeros_like,
    np.empty_like: _zeros_like,
    np.ones_like: _ones_like,
    np.full_like: _full_like,
    np.linspace: _linspace,
    np.logspace: _logspace,
    np.geomspace: _geomspace,
    np.meshgrid: _meshgrid,
}
