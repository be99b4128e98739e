"""`jit`: traces a plain function into a graph of its own, once for each kind of arguments."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samediff import backends
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import INT64, DType, as_dtype
from samediff.core.errors import ArgumentError
from samediff.core.origin import current_origin
from samediff.graph.graph import StaticType, Tensor
from samediff.graph_api.control import as_variable
from samediff.graph_api.dispatch import dispatch
from samediff.graph_api.functions.captures import Captures
from samediff.graph_api.functions.traced_ints import TracedGraph, TracedInt
from samediff.graph_api.op import recording
from samediff.graph_api.structures import leaves, outline, unflatten
from samediff.graph_api.variable import Variable, variable_of
from samediff.graph_api.weak_variables import WeakVariable
from samediff.runtime.arrays import as_array
from samediff.runtime.cache import Cache
from samediff.runtime.eager import EAGER_GRAPH
from samediff.runtime.function import Function
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol

# The kinds of arguments that a function keeps traces for, and the traces that it keeps for each.
_MAX_KINDS, _MAX_TRACES = 64, 32
_NUMBERS = (int, float, complex)


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a function that is written with NumPy's or samediff's operations.

    The first call traces the function on Variables. Later calls run the compiled code, also for
    arrays of other sizes. It is traced again for other dtypes, ranks or settings, and for another
    size or int only if Python used its value, as `range` and `len` do.

    Args:
        function: It takes arrays and numbers, also in tuples, lists and dicts, and any hashable
            settings. It returns arrays in such a structure, and has no side effects.

    Returns:
        A function with the same arguments. Called on Variables, it adds to their graph.

    Examples:
        >>> norm = samediff.jit(lambda x: np.sqrt((x * x).sum()))
        >>> float(norm(np.array([3.0, 4.0]))), float(norm(np.ones(9)))
        (5.0, 3.0)
    """
    return Jitted(function)


class Jitted:
    """A function that `jit` or another transform returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"expected a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: Cache[Hashable, list[_Trace]] = Cache(_MAX_KINDS)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, items = (args, kwargs), list[Any]()
        layout = outline(arguments, items)
        graphs = [x.tensor.graph for x in items if isinstance(x, Variable)]
        if graph := graphs[0] if graphs else recording.get():
            with scoped_value(recording, graph):
                return self._function(*args, **kwargs)
        return self._trace(arguments, layout, items).run(items)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Describe the program that these arguments run, as `Function.explain` does."""
        arguments, items = (args, kwargs), list[Any]()
        trace = self._trace(arguments, outline(arguments, items), items)
        return trace.function.explain(*trace.feeds(items))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_decorated = getattr(self._function, "__globals__", {}).get(name) is self
        return name if is_decorated else (Jitted, (self._function,))

    def _trace(self, arguments: Any, layout: Hashable, items: Sequence[Any]) -> _Trace:
        key = layout, backends.resolve(None), *map(_kind, items)
        try:
            traces = self._traces[key] or []
        except TypeError as error:
            raise ArgumentError(
                f"an argument must be an array, a number, a hashable setting, or a tuple, list or "
                f"dict of them: {error}"
            ) from None
        for trace in traces:
            if trace.fits(items):
                return trace
        new = None
        with contextlib.suppress(Exception):
            new = _Trace(self._function, arguments, is_static=False)
        # What cannot work on symbolic sizes may on fixed ones. If not, its error shows those.
        new = new or _Trace(self._function, arguments, is_static=True)
        self._traces.put(key, [new, *traces[: _MAX_TRACES - 1]])
        return new


def transformed(function: Callable[..., Any], transform: Callable[..., Any]) -> Jitted:
    """`transform(graph, function, args, kwargs)` runs only where a graph is being built."""
    if not callable(function):
        raise ArgumentError(f"expected a function, got {type(function).__name__}")
    call = functools.partial(_in_graph, transform, function)
    return Jitted(functools.update_wrapper(call, function, updated=()))


def _in_graph(
    transform: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    return transform(recording.get(), function, args, kwargs)


def _is_array(item: Any) -> bool:
    return hasattr(type(item), "__array__") or hasattr(type(item), "__dlpack__")


def _kind(item: Any) -> Any:
    """What a trace depends on of an argument, besides its guards."""
    kind: Any = type(item)
    if kind is np.ndarray:
        return item.dtype, item.ndim
    if kind in _NUMBERS:
        return kind
    if _is_array(item):
        return _kind(as_array(item, "an argument"))
    return kind, item


class _Trace:
    """A graph for the calls that satisfy its guards."""

    def __init__(self, function: Callable[..., Any], arguments: Any, *, is_static: bool) -> None:
        graph = self._graph = TracedGraph(is_static=is_static)
        graph.random_state = EAGER_GRAPH.random_state
        # Each symbol, by the position of its argument and its axis. An int has no axis.
        self._places: dict[Symbol, tuple[int, int | None]] = {}
        self._inputs: dict[int, Tensor] = {}
        items = [as_array(x, "an argument") if _is_array(x) else x for x in leaves(arguments)]
        traced = [self._traced(position, x) for position, x in enumerate(items)]
        args, kwargs = unflatten(arguments, traced)
        self._captures = Captures([function, *(x for x in items if not _is_array(x))])
        with scoped_value(recording, graph):
            self._returned = function(*args, **kwargs)
            self._results = [
                as_variable(graph, x) if type(x) in _NUMBERS or _is_array(x) else x
                for x in leaves(self._returned)
            ]
        self._captures.ignore_changed()
        self._guards = list(graph.guards)
        self._fix_guarded_sizes()
        outputs = [x.tensor for x in self._results if isinstance(x, Variable)]
        if any(x.graph is not graph for x in outputs):
            raise ArgumentError(
                "the function returns a Variable of another graph; pass it as an argument"
            )
        self.function = Function(graph, list(self._inputs.values()), outputs, None)
        self._has_settings = len(outputs) < len(self._results)

    def _traced(self, position: int, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return self._placeholder(position, as_dtype(item.dtype), item.shape)
        if type(item) is int:
            fed = self._placeholder(position, INT64, ())
            size = self._size(position, None, item, lambda: fed)
            return size if isinstance(size, int) else TracedInt(self._graph, size)
        if type(item) in _NUMBERS:
            return WeakVariable(self._placeholder(position, as_dtype(type(item)), ()).tensor)
        return item

    def _placeholder(self, position: int, dtype: DType, shape: Sequence[int]) -> Variable:
        def size(axis: int, hint: int) -> Size:
            return self._size(position, axis, hint, lambda: dispatch.execute("size_at", fed, axis))

        static = StaticType(dtype, tuple(size(*each) for each in enumerate(shape)))
        tensor = self._inputs[position] = Tensor(
            self._graph, "", "placeholder", static, current_origin()
        )
        self._graph.register([tensor], f"argument{position}")
        fed = variable_of(tensor)
        return fed

    def _size(
        self, position: int, axis: int | None, hint: int, read: Callable[[], Variable]
    ) -> Size:
        name = f"argument{position}" + ("" if axis is None else f".shape[{axis}]")
        symbol = Symbol(name, is_signed=axis is None)
        self._places[symbol] = position, axis
        size = self._graph.new_symbol(symbol, hint, read)
        return int(TracedInt(self._graph, size)) if self._graph.is_static else size

    def _fix_guarded_sizes(self) -> None:
        """Let the compiler know each size that the trace holds for one value of."""
        fixed: dict[Symbol, Size] = {
            symbol: guard.right
            for guard in self._guards
            if guard.relation == "==" and isinstance(guard.right, int)
            if isinstance(symbol := sizes.as_atom(guard.left), Symbol)
        }
        for tensor in self._inputs.values():
            shape = tuple(sizes.substitute(size, fixed) for size in tensor.type.shape or ())
            tensor.type = replace(tensor.type, shape=shape)

    def fits(self, items: Sequence[Any]) -> bool:
        if self._guards:
            values = {
                symbol: items[position] if axis is None else np.shape(items[position])[axis]
                for symbol, (position, axis) in self._places.items()
            }
            if not all(guard.holds(values) for guard in self._guards):
                return False
        return self._captures.are_unchanged()

    def feeds(self, items: Sequence[Any]) -> list[Any]:
        return [items[position] for position in self._inputs]

    def run(self, items: Sequence[Any]) -> Any:
        arrays: Sequence[Any] = self.function(*self.feeds(items))
        if self._has_settings:
            each = iter(arrays)
            arrays = [next(each) if isinstance(x, Variable) else x for x in self._results]
        return unflatten(self._returned, arrays)
