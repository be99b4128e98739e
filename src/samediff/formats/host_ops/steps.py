"""Declares ops that are Python functions of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array, DType
from samediff.graph.graph import Definition
from samediff.graph_api.op import Op
from samediff.ir.value import Unlisted, Value
from samediff.shapes.sizes import Size

Result = TypeVar("Result")


def unlisted_op(function: Callable[..., Result]) -> Op[Result]:
    return Op(Definition(function.__name__, function))


def on_host(
    name: str,
    function: Callable[..., Array],
    inputs: Sequence[Value],
    dtype: DType,
    shape: Sequence[Size | None],
) -> Value:
    """`function(*inputs)`. A size of None depends on the data, and costs a call of its own."""

    def step(label: str, reference: Callable[..., Array]) -> Unlisted:
        return Unlisted(label, "other", reference, None, carries=True)

    def measured(axis: int) -> Size:
        size = step(f"size of {name}", lambda *arrays: np.array(function(*arrays).shape[axis]))
        return p.size_from_data(size.apply(inputs, INT64, ()))

    known = tuple(measured(axis) if size is None else size for axis, size in enumerate(shape))
    return step(name, function).apply(inputs, dtype, known)
