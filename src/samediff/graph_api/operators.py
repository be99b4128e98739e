"""Python's operators, for `Variable`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from samediff.core.dtypes import STRING, DType
from samediff.core.errors import DTypeError
from samediff.graph_api.array_methods import ArrayMethods
from samediff.graph_api.dispatch import call_op, dispatch
from samediff.graph_api.hints import SIZE_HINT

_V = TypeVar("_V", bound="Operators")


def _operator(op: str, *, reflected: bool = False) -> Callable[[_V, Any], _V]:
    def method(self: _V, other: Any) -> _V:
        if isinstance(other, str) and self.dtype != STRING:
            raise DTypeError(f"{op}: {other!r} is a string, not a number; {SIZE_HINT}")
        result: _V = dispatch.execute(op, *((other, self) if reflected else (self, other)))
        return result

    return method


class Operators(ArrayMethods):
    __slots__ = ()

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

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

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return NotImplemented if self._is_incomparable(other) else call_op(self, "eq", other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return NotImplemented if self._is_incomparable(other) else call_op(self, "neq", other)

    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return call_op(self, "neg")

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return call_op(self, "abs")

    def __round__(self, ndigits: int = 0) -> Self:
        return self.round(ndigits)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return other // self, other % self

    def __invert__(self) -> Self:
        return call_op(self, "toggle_bits")
