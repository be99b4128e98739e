"""What the tables share: reading operands, which are Variables, arrays, lists or numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import DIFFERENTIABLE, FLOAT64, DType, as_dtype
from samediff.core.errors import DTypeError, UnsupportedError
from samediff.core.nesting import leaves
from samediff.graph_api.registry import execute, get_op
from samediff.graph_api.settings import read_axis
from samediff.graph_api.variable import LazyInt, Variable

Table: TypeAlias = dict[Any, Callable[..., Any]]


def forward_to(op: str, parameters: str) -> Callable[..., Any]:
    """A function with these NumPy parameters, which it passes to `op` in the same order.

    A parameter ending in `?` is optional, and those after `*` are passed by keyword.
    """
    leading, _, trailing = parameters.partition("*")
    kind = inspect.Parameter
    positional = [
        kind(x.rstrip("?"), kind.POSITIONAL_OR_KEYWORD, default=None if "?" in x else kind.empty)
        for x in leading.split()
    ]
    keywords = [kind(name, kind.KEYWORD_ONLY, default=None) for name in trailing.split()]
    signature = inspect.Signature(positional + keywords)

    def call(*args: Any, **kwargs: Any) -> Any:
        roles, arguments = get_op(op).parameters.roles, {}
        renamed = dict(zip((x.name for x in positional), roles, strict=False))
        for name, x in signature.bind(*args, **kwargs).arguments.items():
            own = renamed.get(name, name)
            arguments[own] = operand(x) if roles[own] == "operand" and x is not None else x
        return execute(op, **arguments)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def is_number(x: Any) -> bool:
    """Whether x is a Python number, which takes the dtype of the tensor that it meets."""
    return type(x) in (bool, int, float, complex) or isinstance(x, LazyInt)


def tensor(x: Any) -> Any:
    """x as a Variable or an array. Nested lists that hold Variables are stacked."""
    if isinstance(x, list | tuple) and any(isinstance(item, Variable) for item in leaves(x)):
        return execute("stack", list(map(operand, x)))
    return x if isinstance(x, Variable) else np.asarray(x)


def operand(x: Any) -> Any:
    """As `tensor`, but a Python number stays one."""
    return x if is_number(x) else tensor(x)


def is_inexact(x: Any) -> bool:
    return isinstance(x, float | complex) if is_number(x) else x.dtype in DIFFERENTIABLE


def floating(x: Any) -> Any:
    """As `operand`, with integers and bools in float64."""
    x = operand(x)
    return x if is_inexact(x) else float(x) if is_number(x) else x.astype(FLOAT64)


def common_float(*operands: Any) -> DType:
    """The dtype of a floating result: that of the floating tensors, or else float64."""
    found = [x.dtype for x in map(operand, operands) if not is_number(x) and is_inexact(x)]
    return np.result_type(*found) if found else FLOAT64


def with_dtype(x: Any, dtype: Any) -> Any:
    """x as a tensor of that dtype, or as it is for None."""
    if dtype is None:
        return operand(x)
    x = tensor(x)
    if x.dtype.kind == "c" and as_dtype(dtype).kind not in "bc":
        raise DTypeError(
            f"dtype={as_dtype(dtype)} would drop the imaginary part; take np.real first"
        )
    return x if x.dtype == dtype else x.astype(dtype)


def conjugate(x: Any) -> Any:
    return np.conj(x) if np.iscomplexobj(x) else x


def rank(x: Any) -> int:
    found: int | None = 0 if is_number(x) else tensor(x).ndim
    if found is None:
        raise UnsupportedError(f"the rank of {x!r} must be known for this NumPy function")
    return found


def size(x: Any, axis: int) -> Any:
    """The size of an axis: an int for an array, and an int64 scalar for a Variable."""
    x = tensor(x)
    return execute("size_at", x, axis) if isinstance(x, Variable) else x.shape[axis]


def shape(x: Any) -> list[Any]:
    return [size(x, axis) for axis in range(rank(x))]


def arange(*bounds: Any) -> Any:
    """`np.arange`, for bounds that may be Variables."""
    is_computed = any(isinstance(x, Variable) for x in bounds)
    return execute("range", *bounds) if is_computed else np.arange(*bounds)


def flat_along(x: Any, axis: int | None) -> tuple[Any, int]:
    """x and the axis, counted from the front. With no axis, x is flattened."""
    x = tensor(x)
    return (np.ravel(x), 0) if axis is None else (x, read_axis(int(axis), rank(x)))


def along(x: Any, axis: int, index: Any) -> Any:
    """x, indexed along one axis, which is counted from the front."""
    return x[*[slice(None)] * axis, index]


def at_least_rank(wanted: int, x: Any) -> Any:
    """x with new leading axes, if it has too few."""
    x = tensor(x)
    missing = wanted - rank(x)
    return np.expand_dims(x, tuple(range(missing))) if missing > 0 else x
