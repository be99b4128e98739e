"""The sizes and Python ints that a function sees while `jit` traces it.

They stay symbolic as long as they only reach ops. Where Python needs the number itself, as `range`
or `if` does, it gets that of the current call, and a guard limits the trace to calls that agree.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.graph_api.dispatch import dispatch
from samediff.graph_api.variable import LazyInt, SymbolicGraph, Variable
from samediff.shapes import sizes
from samediff.shapes.shape_env import Guard
from samediff.shapes.sizes import Atom, Size, Symbol

_OPAQUE_OPS = {"//": "floor_div", "min": "minimum", "max": "maximum"}


class UnknownSizeError(Exception):
    """The function asks for a size that only fixed shapes of its arguments would tell."""


class TracedGraph(SymbolicGraph):
    """The graph of one trace."""

    def __init__(self, *, is_static: bool) -> None:
        super().__init__()
        self.is_static = is_static
        self.guards: dict[Guard, None] = {}
        # Each symbol's value in this call, and what reads it in the graph.
        self.hints: dict[Symbol, int] = {}
        self._readers: dict[Symbol, Callable[[], Variable]] = {}

    def new_symbol(self, symbol: Symbol, hint: int, read: Callable[[], Variable]) -> Size:
        self.hints[symbol], self._readers[symbol] = hint, read
        return symbol.size

    def size_of(self, x: Variable, axis: int) -> Any:
        size = (x.tensor.type.shape or ())[axis]
        if sizes.symbols_in(size) <= self.hints.keys():
            return TracedInt(self, size)
        if self.is_static:
            return None
        raise UnknownSizeError

    def holds(self, guard: Guard) -> bool:
        answer = guard.holds(self.hints)
        self.guards[guard if answer else guard.negated()] = None
        return answer

    def variable(self, size: Size) -> Any:
        """The size as an int64 scalar, or as an int if it is fixed."""
        terms = (
            functools.reduce(
                operator.mul, [*map(self._atom, atoms), *[factor][: factor != 1 or not atoms]]
            )
            for atoms, factor in sizes.terms_of(size)
        )
        return functools.reduce(operator.add, terms)

    def _atom(self, atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return self._readers[atom]()
        return dispatch.execute(
            _OPAQUE_OPS[atom.kind], *map(self.variable, (atom.left, atom.right))
        )


def _on_numbers(function: Callable[[Any, Any], Any]) -> Callable[[TracedInt, Any], Any]:
    def method(self: TracedInt, other: Any) -> Any:
        if isinstance(other, Variable):
            return function(self.operand_beside([other]), other)
        return function(int(self), int(other) if isinstance(other, TracedInt) else other)

    return method


def _on_sizes(
    function: Callable[[Any, Any], Any], symbolic: Callable[[TracedGraph, Size, Size], Any]
) -> Callable[[TracedInt, Any], Any]:
    def method(self: TracedInt, other: Any) -> Any:
        if type(other) is int:
            return symbolic(self.graph, self.size, other)
        if isinstance(other, TracedInt) and other.graph is self.graph:
            return symbolic(self.graph, self.size, other.size)
        return _on_numbers(function)(self, other)

    return method


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[TracedInt, Any], Any]:
    def symbolic(graph: TracedGraph, a: Size, b: Size) -> Any:
        size = function(a, b)
        return size if isinstance(size, int) else TracedInt(graph, size)

    return _on_sizes(function, symbolic)


def _division(function: Callable[[Any, Any], Any]) -> Callable[[TracedInt, Any], Any]:
    """Symbolic sizes are divided only by positive numbers."""

    def method(self: TracedInt, other: Any) -> Any:
        is_positive = type(other) is int and other > 0
        return (_arithmetic if is_positive else _on_numbers)(function)(self, other)

    return method


def _comparison(
    function: Callable[[Any, Any], Any], guard: Callable[[Size, Size], Guard]
) -> Callable[[TracedInt, Any], Any]:
    return _on_sizes(function, lambda graph, a, b: graph.holds(guard(a, b)))


class TracedInt(LazyInt):
    """It acts as the int that it is in the call that is being traced."""

    def __init__(self, graph: TracedGraph, size: Size) -> None:
        self.graph, self.size = graph, size

    def variable(self) -> Variable:
        found: Variable = self.graph.variable(self.size)
        return found

    def __index__(self) -> int:
        value = sizes.evaluate(self.size, self.graph.hints)
        self.graph.holds(Guard(self.size, "==", value))
        return value

    def __bool__(self) -> bool:
        return not self.graph.holds(Guard(self.size, "==", 0))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(int(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """As a Python int, it leaves the other operand's dtype as it is."""
        numbers = (int(x) if isinstance(x, TracedInt) else x for x in inputs)
        return getattr(ufunc, method)(*numbers, **options)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __neg__(self) -> Any:
        return TracedInt(self.graph, -self.size)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(_swapped(operator.sub))
    __floordiv__, __mod__ = _division(operator.floordiv), _division(operator.mod)
    __eq__ = _comparison(operator.eq, lambda a, b: Guard(a, "==", b))
    __lt__ = _comparison(operator.lt, lambda a, b: Guard(b, ">", a))
    __le__ = _comparison(operator.le, lambda a, b: Guard(a, "<=", b))
    __gt__ = _comparison(operator.gt, lambda a, b: Guard(a, ">", b))
    __ge__ = _comparison(operator.ge, lambda a, b: Guard(b, "<=", a))
    __ne__ = _on_sizes(operator.ne, lambda graph, a, b: not graph.holds(Guard(a, "==", b)))


for _name in ("floordiv", "mod", "truediv", "pow", "lshift", "rshift", "and", "or", "xor"):
    _function = getattr(operator, f"__{_name}__")
    setattr(TracedInt, f"__r{_name}__", _on_numbers(_swapped(_function)))
    if _name not in ("floordiv", "mod"):
        setattr(TracedInt, f"__{_name}__", _on_numbers(_function))
