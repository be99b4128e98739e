"""Helpers for defining ops whose kernels are Python functions of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array, DType
from samediff.graph.graph import Definition
from samediff.graph_api.op import Op
from samediff.ir.value import UnregisteredPrimitive, Value
from samediff.shapes.sizes import Size

Result = TypeVar("Result")


def unlisted_op(function: Callable[..., Result]) -> Op[Result]:
    """Make an op that is not registered in the catalogue."""
    return Op(Definition(function.__name__, function))


def on_host(
    name: str,
    function: Callable[..., Array],
    inputs: Sequence[Value],
    dtype: DType,
    shape: Sequence[Size | None],
) -> Value:
    """Apply a Python function to the inputs at run time.

    None in `shape` marks a data-dependent size. Finding each such size costs one more call of the
    function.
    """

    def step(label: str, reference: Callable[..., Array]) -> UnregisteredPrimitive:
        return UnregisteredPrimitive(label, "other", reference, None, accepts_storage_only=True)

    def data_dependent_size(axis: int) -> Size:
        size = step(f"size of {name}", lambda *arrays: np.array(function(*arrays).shape[axis]))
        return p.size_from_data(size.apply(inputs, INT64, ()))

    known = tuple(
        data_dependent_size(axis) if size is None else size for axis, size in enumerate(shape)
    )
    return step(name, function).apply(inputs, dtype, known)
