"""`Variable`: the user's handle on a tensor of a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from samediff.core.dtypes import FLOATS, STRING, Array, DType
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    FeedError,
    GraphError,
    ShapeError,
    suggestion,
)
from samediff.graph.graph import Graph, Kind, Tensor
from samediff.graph.lazy_arrays import materialise
from samediff.graph_api import hints
from samediff.runtime.arrays import convert, frozen
from samediff.runtime.function import evaluate
from samediff.tracing.infer import infer_readers_again

Axes = int | Sequence[int] | None

_OPEN_SIZE = "samediff.size_at(x, axis) gives a size that is not fixed"


def _call(op: str, *args: Any, **kwargs: Any) -> Variable:
    # Imported late, since the catalogue is built on this module.
    from samediff.graph_api.registry import execute

    result: Variable = execute(op, *args, **kwargs)
    return result


def _operator(op: str, *, reflected: bool = False) -> Callable[[Variable, Any], Variable]:
    def method(self: Variable, other: Any) -> Variable:
        if isinstance(other, str) and self.dtype != STRING:
            raise DTypeError(f"{op}: {other!r} is a string, not a number; {_OPEN_SIZE}")
        return _call(op, other, self) if reflected else _call(op, self, other)

    return method


def _reduction(op: str) -> Callable[..., Variable]:
    def method(self: Variable, axis: Axes = None, **options: Any) -> Variable:
        return _call(op, self, axis, **options)

    method.__doc__ = f"See `samediff.{op}`."
    return method


class DefinitionGraph(Graph):
    """The graph that the body of a user's op is traced into."""


class Variable:
    """A placeholder, trainable variable, constant or result in a graph.

    Operators, indexing and NumPy's common functions follow NumPy, and add nodes to the graph.
    """

    __slots__ = ("__weakref__", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return variable_of, (self.tensor,)

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def kind(self) -> Kind:
        """One of "placeholder", "variable", "constant" and "array", which is an op's result."""
        return self.tensor.kind

    @property
    def dtype(self) -> DType:
        return self.tensor.type.dtype

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """Each size is an int, a name or None. The shape is None if the rank is unknown.

        In the body of a user's op, a size that is not fixed is an int64 scalar Variable.
        """
        shape = self.tensor.type.declared_shape
        if shape is None or not isinstance(self.tensor.graph, DefinitionGraph):
            return shape
        return tuple(
            n if isinstance(n, int) else _call("size_at", self, i) for i, n in enumerate(shape)
        )

    @property
    def ndim(self) -> int | None:
        shape = self.tensor.type.shape
        return None if shape is None else len(shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None if it is not fixed. `samediff.size` computes it."""
        shape: Any = self.tensor.type.declared_shape
        is_fixed = shape is not None and all(isinstance(n, int) for n in shape)
        return math.prod(shape) if is_fixed else None

    @property
    def value(self) -> Array:
        """A read-only snapshot of a variable or constant. Assign an array to change it."""
        # A view, since the flag of an array that owns its memory could be switched back.
        return self._stored().view()

    @value.setter
    def value(self, data: Any) -> None:
        shape, what = self._stored().shape, f"{self.kind} {self.name!r}"
        array = convert(data, self.dtype, what)
        if array.shape != shape:
            raise ShapeError(f"{what} has shape {shape}, but got {array.shape}")
        if self.tensor.is_folded and not np.array_equal(array, self._stored()):
            self.tensor.require_changeable()
        self.tensor.graph.assign(self.tensor, frozen(array))
        infer_readers_again(self.tensor)

    def _stored(self) -> Array:
        with self.tensor.graph.lock:
            version = self.tensor.version
        if version is None:
            raise GraphError(f"{self.name!r} stores no value; use eval or output to compute it")
        return materialise(version)

    def rename(self, name: str) -> Variable:
        """Give this variable another name, and return it."""
        self.tensor.graph.rename(self.tensor, name)
        return self

    def mark_as_loss(self) -> Variable:
        """Add this variable to the graph's stored losses, and return it."""
        if self.dtype not in FLOATS:
            raise DTypeError(f"a loss must be floating, but {self.name!r} is {self.dtype}")
        if self.tensor not in self.tensor.graph.losses:
            self.tensor.graph.losses.append(self.tensor)
        return self

    def eval(self, feeds: Mapping[Any, Any] | None = None, *, backend: str | None = None) -> Array:
        """Compute this variable."""
        graph = self.tensor.graph
        return evaluate(graph, fed_tensors(graph, feeds), [self.tensor], backend)[0]

    def astype(self, dtype: Any, *, name: str | None = None) -> Variable:
        return _call("cast", self, dtype, name=name)

    def reshape(self, *shape: Any, name: str | None = None) -> Variable:
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape, name=name)

    def transpose(self, *axes: Any, name: str | None = None) -> Variable:
        return _call("transpose", self, axes[0] if len(axes) == 1 else axes or None, name=name)

    @property
    def T(self) -> Variable:  # noqa: N802
        return self.transpose()

    @property
    def mT(self) -> Variable:  # noqa: N802
        """The transpose of each matrix in the last two axes."""
        return self.swapaxes(-1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        return cast(Variable, np.swapaxes(self, axis1, axis2))

    def flatten(self, *, name: str | None = None) -> Variable:
        return self.reshape(-1, name=name)

    ravel = flatten

    def dot(self, other: Any) -> Variable:
        """NumPy's `dot`."""
        return cast(Variable, np.dot(self, other))

    def round(self, *, name: str | None = None) -> Variable:
        return _call("round", self, name=name)

    def clip(self, min: Any = None, max: Any = None, *, name: str | None = None) -> Variable:
        return _call("clip_by_value", self, min, max, name=name)

    sum = _reduction("sum")
    prod = _reduction("prod")
    cumsum = _reduction("cumsum")
    cumprod = _reduction("cumprod")
    mean = _reduction("mean")
    max = _reduction("max")
    min = _reduction("min")
    var = _reduction("variance")
    std = _reduction("standard_deviation")
    all = _reduction("all")
    any = _reduction("any")
    argmax = _reduction("argmax")
    argmin = _reduction("argmin")
    squeeze = _reduction("squeeze")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", reflected=True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", reflected=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", reflected=True)
    __lt__, __le__ = _operator("lt"), _operator("lte")
    __gt__, __ge__ = _operator("gt"), _operator("gte")

    def _is_incomparable(self, other: object) -> bool:
        return other is None or (isinstance(other, str) and self.dtype != STRING)

    def __eq__(self, other: object) -> Variable:  # type: ignore[override]
        return NotImplemented if self._is_incomparable(other) else _call("eq", self, other)

    def __ne__(self, other: object) -> Variable:  # type: ignore[override]
        return NotImplemented if self._is_incomparable(other) else _call("neq", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Variable:
        return _call("neg", self)

    def __pos__(self) -> Variable:
        return self

    def __abs__(self) -> Variable:
        return _call("abs", self)

    def __invert__(self) -> Variable:
        return _call("toggle_bits", self)

    def __getitem__(self, key: Any) -> Variable:
        from samediff.ops.indexing import encode_key

        return _call("get_item", self, *encode_key(key))

    def __setitem__(self, key: Any, item: Any) -> NoReturn:
        raise ArgumentError(
            f"{self!r} cannot be changed in place; use samediff.where or samediff.scatter_update, "
            "or assign a whole array to a weight's value"
        )

    def __len__(self) -> int:
        return self._length("take the length of")

    def __iter__(self) -> Iterator[Variable]:
        return (self[position] for position in range(self._length("iterate over")))

    def _length(self, use: str) -> int:
        shape = self.tensor.type.declared_shape
        if shape == ():
            raise ArgumentError(f"cannot {use} {self!r}: it is a scalar")
        if shape is None or not isinstance(shape[0], int):
            raise ArgumentError(f"cannot {use} {self!r}: its first size is open; {_OPEN_SIZE}")
        return shape[0]

    def __float__(self) -> NoReturn:
        raise ArgumentError(
            f"{self!r} is not a number until it is run; use eval, or NumPy's or samediff's "
            "functions in place of Python's"
        )

    __int__ = __float__

    def __bool__(self) -> NoReturn:
        raise ArgumentError(f"{self!r} has no truth value until it is run; use samediff.where")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(f"{self!r} is not an array; use eval, or samediff.stack to join some")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        from samediff.ops.numpy_functions import call_ufunc

        return call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        from samediff.ops.numpy_functions import call_function

        return call_function(function, args, kwargs)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.tensor.type}>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(hints.missing_from_variable)


def variable_of(tensor: Tensor) -> Variable:
    if tensor.handle is None:
        tensor.handle = Variable(tensor)
    handle: Variable = tensor.handle
    return handle


def tensor_of(graph: Graph, variable: Variable | str) -> Tensor:
    if isinstance(variable, str):
        return graph.find(variable)
    if not isinstance(variable, Variable):
        raise ArgumentError(f"expected a Variable or its name, got {type(variable).__name__}")
    if variable.tensor.graph is not graph:
        raise GraphError(f"{variable!r} belongs to another graph")
    return variable.tensor


def fed_tensors(graph: Graph, feeds: Mapping[Any, Any] | None) -> dict[Tensor, Any]:
    if feeds is None:
        return {}
    if not isinstance(feeds, Mapping):
        raise ArgumentError(f"feeds must map placeholders to arrays, got {type(feeds).__name__}")
    for key in feeds:
        if isinstance(key, str) and key not in graph.tensors:
            known = [name for name, x in graph.tensors.items() if x.kind == "placeholder"]
            hint = suggestion(key, known) or f"; the placeholders are {known}"
            raise FeedError(f"unknown feed {key!r}{hint}")
    fed = {tensor_of(graph, key): data for key, data in feeds.items()}
    if len(fed) < len(feeds):
        raise FeedError("a placeholder is fed twice, by name and as a Variable")
    return fed
