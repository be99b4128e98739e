"""A user's NumPy function as a host step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import STRING, UINT8, Array, DType, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.core.nesting import map_leaves
from samediff.graph_api.settings import read_shape
from samediff.ir.value import UnregisteredPrimitive, Value
from samediff.runtime.arrays import as_array
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

# Types with the sizes of one call.
_ConcreteTypes = Sequence[tuple[DType, tuple[int, ...]]]


class TensorType(NamedTuple):
    """What a type rule sees of a tensor. A size that is not fixed supports `+`, `-`, `*`, `//`."""

    dtype: DType
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Callback:
    """Calls a NumPy function on the host. `function` and `result_type` take the tensor inputs."""

    def __init__(
        self, name: str, function: Callable[..., Any], result_type: Callable[..., Any]
    ) -> None:
        self._function, self._result_type = function, result_type
        label = f"the callback {name!r}"
        self._single = UnregisteredPrimitive(label, "other", self._run_single, None)
        self._packed = UnregisteredPrimitive(label, "other", self._run_packed, None)
        self._unpacked = UnregisteredPrimitive(label, "other", _unpack, None)

    def __call__(self, inputs: Sequence[Value]) -> Value | tuple[Value, ...]:
        declared = self._result_type(*(TensorType(x.dtype, x.shape) for x in inputs))
        if not _lists_types(declared):
            dtype, shape = _read_type(declared)
            return Value(self._single, tuple(inputs), dtype, shape, {"types": ((dtype, shape),)})
        # A primitive has one result, so several travel as the bytes of one.
        types = tuple(map(_read_type, declared))
        if any(dtype == STRING for dtype, _ in types):
            raise DTypeError("a callback that gives strings must have one result")
        length = sum(sizes.product(shape) * dtype.itemsize for dtype, shape in types)
        packed = Value(self._packed, tuple(inputs), UINT8, (length,), {"types": types})
        # Each part reads the inputs too, or differentiation would take it for a constant.
        return tuple(
            Value(self._unpacked, (packed, *inputs), dtype, shape, {"types": types[: position + 1]})
            for position, (dtype, shape) in enumerate(types)
        )

    def _run(self, arrays: Sequence[Array]) -> Any:
        # Copies, since the function may keep or change memory that the program uses again.
        return self._function(*map(np.array, arrays))

    def _run_single(self, *arrays: Array, types: _ConcreteTypes) -> Array:
        return _checked(self._run(arrays), *types[0], "the result")

    def _run_packed(self, *arrays: Array, types: _ConcreteTypes) -> Array:
        results = self._run(arrays)
        if not isinstance(results, list | tuple) or len(results) != len(types):
            raise ArgumentError(f"the callback must return a tuple of {len(types)} arrays")
        parts = (_checked(x, *types[i], f"result {i}") for i, x in enumerate(results))
        return np.frombuffer(b"".join(part.tobytes() for part in parts), UINT8)


def with_tensors(function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[..., Any]:
    """`function` as a function of only the Values in `args` and `kwargs`, in their order."""

    def call(*tensors: Any) -> Any:
        remaining = iter(tensors)
        fill = functools.partial(
            map_leaves, lambda item: next(remaining) if isinstance(item, Value) else item
        )
        return function(*fill(args), **{name: fill(item) for name, item in kwargs.items()})

    return call


def _lists_types(declared: Any) -> bool:
    return (
        isinstance(declared, list | tuple)
        and len(declared) > 0
        and isinstance(declared[0], list | tuple)
    )


def _read_type(declared: Any) -> tuple[DType, Shape]:
    match declared:
        case (dtype, [*shape]):
            plain = [int(n) if isinstance(n, np.integer) else n for n in shape]
            return as_dtype(dtype), tuple(read_shape(plain))
    raise ArgumentError(f"result_type must give (dtype, shape) or a list of them, got {declared!r}")


def _checked(result: Any, dtype: DType, shape: tuple[int, ...], what: str) -> Array:
    array = as_array(result, what)
    if as_dtype(array.dtype) != dtype:
        raise DTypeError(f"{what} is {array.dtype}, but result_type declares {dtype}")
    if array.shape != shape:
        raise ShapeError(f"{what} has shape {array.shape}, but result_type declares {shape}")
    return array.astype(dtype, copy=False)


def _unpack(packed: Array, *inputs: Array, types: _ConcreteTypes) -> Array:
    """Extract the result whose type is the last of `types`. The earlier types give its offset."""
    *before, length = (math.prod(shape) * dtype.itemsize for dtype, shape in types)
    dtype, shape = types[-1]
    return packed[sum(before) :][:length].copy().view(dtype).reshape(shape)
