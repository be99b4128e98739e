"""`Variable`: the user's handle on a tensor of a graph."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from samediff.core.dtypes import BOOL, DIFFERENTIABLE, FLOATS, INT64, Array, DType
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
from samediff.graph_api import hints, numpy_hints
from samediff.graph_api.dispatch import call_op, dispatch
from samediff.graph_api.hints import SIZE_HINT
from samediff.graph_api.operators import Operators
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.function import evaluate
from samediff.tracing.infer import reinfer_consumers


class SymbolicGraph(Graph):
    """A graph that a user's function is traced into, where shapes hold sizes to compute with."""

    def size_of(self, x: Variable, axis: int) -> Any:
        """What stands for a size that is not fixed."""
        return call_op(x, "size_at", axis)


class DefinitionGraph(SymbolicGraph):
    """The graph that the body of a user's op is traced into."""


class LazyInt(abc.ABC):
    """An int that differs between the calls of a traced function, unless its value is asked for."""

    @abc.abstractmethod
    def __index__(self) -> int: ...

    @abc.abstractmethod
    def variable(self) -> Variable:
        """The int as an int64 scalar."""

    def operand_beside(self, others: Sequence[Any]) -> Variable | int:
        """A Variable if that promotes as an int would, beside these operands of an op."""
        dtypes = [x.dtype for x in others if isinstance(x, Variable)]
        is_alike = dtypes and all(x in DIFFERENTIABLE or x == INT64 for x in dtypes)
        return self.variable() if is_alike else int(self)


class Variable(Operators):
    """A placeholder, trainable variable, constant or op result in a graph.

    Operators, indexing and NumPy's common functions follow NumPy, and add nodes to the graph.
    Variables come from the methods of `SameDiff` and from ops; do not construct one directly.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.placeholder("x", "float32", ("batch", 2))
        >>> y = (x * 2).sum(axis=1)
        >>> y.shape
        ('batch',)
        >>> y.eval({"x": [[1, 2], [3, 4]]})
        array([ 6., 14.], dtype=float32)
    """

    __slots__ = ("__weakref__", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return variable_of, (self.tensor,)

    @property
    def name(self) -> str:
        """The name, which is unique in the graph."""
        return self.tensor.name

    @property
    def kind(self) -> Kind:
        """One of "placeholder", "variable", "constant" and "array", which is an op's result."""
        return self.tensor.kind

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self.tensor.type.dtype

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """Each size is an int, a name or None. The shape is None if the rank is unknown.

        In the body of a user's op, a size that is not fixed is an int64 scalar Variable. Under
        `samediff.jit`, it acts as an int.
        """
        shape, graph = self.tensor.type.declared_shape, self.tensor.graph
        if shape is None or not isinstance(graph, SymbolicGraph):
            return shape
        return tuple(
            n if isinstance(n, int) else graph.size_of(self, i) for i, n in enumerate(shape)
        )

    @property
    def ndim(self) -> int | None:
        """The number of axes, or None if it is unknown."""
        shape = self.tensor.type.shape
        return None if shape is None else len(shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None if it is not fixed. `samediff.size` computes it."""
        shape: Any = self.shape
        is_fixed = shape is not None and all(isinstance(n, int | LazyInt) for n in shape)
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
        reinfer_consumers(self.tensor)

    def _stored(self) -> Array:
        with self.tensor.graph.lock:
            version = self.tensor.version
        if version is None:
            raise GraphError(f"{self.name!r} stores no value; use eval or output to compute it")
        return materialise(version)

    def rename(self, name: str) -> Variable:
        """Give this variable another name.

        Args:
            name: The new name, which no other variable of the graph may have.

        Returns:
            This variable.
        """
        self.tensor.graph.rename(self.tensor, name)
        return self

    def mark_as_loss(self) -> Variable:
        """Add this variable to the graph's stored losses.

        Returns:
            This variable.

        Raises:
            DTypeError: If the variable is not floating.
        """
        if self.dtype not in FLOATS:
            raise DTypeError(f"a loss must be floating, but {self.name!r} is {self.dtype}")
        if self.tensor not in self.tensor.graph.losses:
            self.tensor.graph.losses.append(self.tensor)
        return self

    def eval(self, feeds: Mapping[Any, Any] | None = None, *, backend: str | None = None) -> Array:
        """Compute this variable.

        Args:
            feeds: An array for each placeholder that is needed, keyed by the placeholder or its
                name.
            backend: The back end to run on; by default the graph's.

        Returns:
            The value, as a NumPy array.
        """
        graph = self.tensor.graph
        return evaluate(graph, fed_tensors(graph, feeds), [self.tensor], backend)[0]

    def __getitem__(self, key: Any) -> Variable:
        return call_op(self, "get_item", *_encode_key(key))

    @property
    def at(self) -> Indexer:
        """Updates of the elements that an index selects, each of which gives a new Variable.

        `x.at[index]` takes any index that `x[index]` does, and has the methods `set`, `add`,
        `multiply`, `min` and `max`. Each takes values that broadcast to the shape of `x[index]`,
        and converts them to x's dtype. If an index repeats, the last value wins in `set`, and all
        count in the others. x itself never changes, but its memory is reused where that is safe.

        Examples:
            >>> x = samediff.SameDiff().constant("x", np.zeros(4))
            >>> x.at[1:3].set(5).at[[0, 0]].add(1).eval()
            array([2., 5., 5., 0.])
        """
        return Indexer(self)

    def __setitem__(self, key: Any, item: Any) -> NoReturn:
        raise ArgumentError(
            f"{self!r} cannot be changed in place; use x = x.at[index].set(values), "
            "or assign a whole array to a weight's value"
        )

    def __len__(self) -> int:
        return self._length("take the length of")

    def __iter__(self) -> Iterator[Variable]:
        return (self[position] for position in range(self._length("iterate over")))

    def _length(self, use: str) -> int:
        shape = self.shape
        if shape == ():
            raise ArgumentError(f"cannot {use} {self!r}: it is a scalar")
        if shape is None or not isinstance(shape[0], int | LazyInt):
            raise ArgumentError(f"cannot {use} {self!r}: its first size is dynamic; {SIZE_HINT}")
        return int(shape[0])

    def __float__(self) -> NoReturn:
        raise ArgumentError(
            f"{self!r} is not a number until it is run; use eval, or NumPy's or samediff's "
            "functions in place of Python's"
        )

    __int__ = __float__

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no truth value until it is run; use samediff.where or samediff.cond in "
            "place of `if`, samediff.while_loop in place of `while`, and & | ~ for and, or, not"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(f"{self!r} is not an array; {numpy_hints.instead_of_conversion()}")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return dispatch.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return dispatch.call_function(function, args, kwargs)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.tensor.type}>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(hints.missing_from_variable)


class Indexer:
    """`x.at`, which awaits an index."""

    def __init__(self, x: Variable) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Updates:
        return Updates(self._x, *_encode_key(key))

    # Python would otherwise iterate by indexing, without end.
    __iter__ = None


def _update_method(mode: str, summary: str) -> Callable[..., Variable]:
    def method(self: Updates, values: Any, *, name: str | None = None) -> Variable:
        return call_op(self.x, "update_item", values, self.key, self.arrays, mode=mode, name=name)

    method.__doc__ = f"""{summary}

    Args:
        values: What broadcasts to the shape of the selected elements.
        name: The name of the result.

    Returns:
        A new Variable of the shape and dtype of x.
    """
    return method


@dataclass(frozen=True, eq=False)
class Updates:
    """`x.at[index]`: the ways to update the selected elements."""

    x: Variable
    key: list[Any]
    arrays: list[Any]

    set = _update_method("set", "Replace the elements. If an index repeats, the last value wins.")
    add = _update_method("add", "Add to the elements, as `np.add.at` does.")
    multiply = _update_method("multiply", "Multiply the elements, as `np.multiply.at` does.")
    min = _update_method("min", "Keep the lesser of each element and its values.")
    max = _update_method("max", "Keep the greater of each element and its values.")


def _encode_key(key: Any) -> tuple[list[Any], list[Any]]:
    """Encode a Python index as the `key` and `arrays` arguments of the op `get_item`."""
    items: list[Any] = []
    arrays: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is Ellipsis:
            items.append("newaxis" if item is None else "...")
        elif isinstance(item, slice):
            bounds = (
                x.variable() if isinstance(x, LazyInt) else x for x in (item.start, item.stop)
            )
            items.append(("slice", *bounds, item.step))
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(operator.index(item))
        else:
            for array, masked in _index_arrays(item):
                items.append(("array", len(arrays), masked))
                arrays.append(array)
    return items, arrays


def _index_arrays(item: Any) -> list[tuple[Any, int | None]]:
    """The index arrays for one item of a key, each with the size of its mask's axis or None.

    A constant mask is converted to positions now, so that the result has a fixed shape.
    """
    if isinstance(item, Variable | LazyInt):
        return [(item.variable() if isinstance(item, LazyInt) else item, None)]
    array = as_array(item, "an index")
    if array.dtype != BOOL:
        return [(array.astype(INT64) if array.size == 0 else array, None)]
    if array.ndim == 0:
        return [(array, None)]
    return list(zip(np.nonzero(array), array.shape, strict=True))


def variable_of(tensor: Tensor) -> Variable:
    """The one Variable that wraps this tensor."""
    if tensor.handle is None:
        tensor.handle = Variable(tensor)
    handle: Variable = tensor.handle
    return handle


def tensor_of(graph: Graph, variable: Variable | str) -> Tensor:
    """The tensor of `graph` that a Variable or a name refers to."""
    if isinstance(variable, str):
        return graph.find(variable)
    if not isinstance(variable, Variable):
        raise ArgumentError(f"expected a Variable or its name, got {type(variable).__name__}")
    if variable.tensor.graph is not graph:
        raise GraphError(f"{variable!r} belongs to another graph")
    return variable.tensor


def fed_tensors(graph: Graph, feeds: Mapping[Any, Any] | None) -> dict[Tensor, Any]:
    """A user's feeds, keyed by tensor."""
    if feeds is None:
        return {}
    if not isinstance(feeds, Mapping):
        raise ArgumentError(f"feeds must map placeholders to arrays, got {type(feeds).__name__}")
    for key in feeds:
        if isinstance(key, str) and key not in graph.tensors:
            known = graph.feedable()
            hint = suggestion(key, known) or f"; the placeholders are {known}"
            raise FeedError(f"unknown feed {key!r}{hint}")
    fed = {tensor_of(graph, key): data for key, data in feeds.items()}
    if len(fed) < len(feeds):
        raise FeedError("a placeholder is fed twice, by name and as a Variable")
    return fed
