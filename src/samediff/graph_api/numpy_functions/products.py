"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.graph_api.numpy_functions.operands import (
    Table,
    at_least_rank,
    conjugate,
    forward_to,
    operand,
    rank,
    shape,
    size,
    tensor,
)
from samediff.graph_api.numpy_functions.ufuncs import UFUNCS
from samediff.graph_api.registry import execute


def _dot(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    if 0 in (rank(a), rank(b)):
        return a * b
    return a @ b if rank(b) <= 2 else execute("tensordot", a, b, (-1, -2))


def _inner(a: Any, b: Any, /) -> Any:
    a, b = operand(a), operand(b)
    return a * b if 0 in (rank(a), rank(b)) else execute("tensordot", a, b, (-1, -1))


def _outer(a: Any, b: Any) -> Any:
    return execute("tensordot", np.ravel(tensor(a)), np.ravel(tensor(b)), 0)


def _einsum(*operands: Any) -> Any:
    if isinstance(operands[0], str):
        return execute("einsum", operands[0], *map(operand, operands[1:]))

    def letters(labels: Any) -> str:
        alphabet = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if x is Ellipsis else alphabet[x] for x in labels)

    # Each operand is followed by the numbers of its axes, and those of the result may come last.
    paired = len(operands) // 2 * 2
    result = "".join(f"->{letters(x)}" for x in operands[paired:])
    return _einsum(",".join(map(letters, operands[1::2])) + result, *operands[:paired:2])


def _kron(a: Any, b: Any) -> Any:
    count = max(rank(a), rank(b))
    a, b = at_least_rank(count, a), at_least_rank(count, b)
    odd, even = (tuple(range(first, 2 * count, 2)) for first in (1, 0))
    sizes = [m * n for m, n in zip(shape(a), shape(b), strict=True)]
    return np.reshape(np.expand_dims(a, odd) * np.expand_dims(b, even), sizes)


def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    if axisa == axisb == axisc == -1:
        return execute("cross", tensor(a), tensor(b))
    product = _cross(np.moveaxis(tensor(a), axisa, -1), np.moveaxis(tensor(b), axisb, -1))
    return np.moveaxis(product, -1, axisc)


def _multi_dot(arrays: Sequence[Any]) -> Any:
    # Starting from a vector keeps every product a vector.
    if rank(arrays[-1]) == 1:
        return functools.reduce(lambda right, left: _dot(left, right), reversed(arrays))
    return functools.reduce(_dot, arrays)


def _matrix_power(a: Any, n: int) -> Any:
    if n == 0:
        identity = execute("eye", size(a, -1), dtype=a.dtype)
        return execute("broadcast_to", identity, shape(a))
    result = a = np.linalg.inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


FUNCTIONS: Table = {
    np.dot: _dot,
    np.vdot: lambda a, b, /: np.ravel(conjugate(tensor(a))) @ np.ravel(tensor(b)),
    np.inner: _inner,
    np.outer: _outer,
    np.kron: _kron,
    np.cross: _cross,
    np.tensordot: forward_to("tensordot", "a b axes?"),
    np.einsum: _einsum,
    np.linalg.matmul: forward_to("matmul", "x1 x2"),
    np.linalg.outer: _outer,
    np.linalg.cross: lambda x1, x2, /, *, axis=-1: _cross(x1, x2, axis=axis),
    np.linalg.tensordot: forward_to("tensordot", "x1 x2 * axes"),
    np.linalg.vecdot: lambda x1, x2, /, *, axis=-1: UFUNCS[np.vecdot](
        *map(tensor, (x1, x2)), axis=axis
    ),
    np.linalg.multi_dot: _multi_dot,
    np.linalg.matrix_power: _matrix_power,
}
