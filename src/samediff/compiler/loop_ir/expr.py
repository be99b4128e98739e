"""The loop IR: what one element of a kernel computes, as an expression of its index.

An expression says nothing about vectors or threads. A back end may evaluate many indices side by
side, as lanes. Half floats appear only as their uint16 bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from samediff.core.dtypes import BOOL, HALVES, INT64, UINT16, DType, Scalar
from samediff.core.errors import ExecutionError, Failure
from samediff.ir.value import Blame
from samediff.shapes.sizes import Size


class Expr:
    """One scalar operation.

    Integers wrap, floats follow IEEE 754, and `>>` follows the dtype.
    """

    __slots__ = ("args", "detail", "dtype", "op")

    def __init__(
        self, op: str, dtype: DType, args: Sequence[Expr] = (), detail: Any = None
    ) -> None:
        self.op, self.dtype, self.args, self.detail = op, dtype, tuple(args), detail

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no truth value; use select")

    def __neg__(self) -> Expr:
        return operation("neg", self)

    def __abs__(self) -> Expr:
        return operation("abs", self)

    def __invert__(self) -> Expr:
        return self ^ -1

    def __add__(self, other: Term) -> Expr:
        return operation("add", self, other)

    def __sub__(self, other: Term) -> Expr:
        return operation("sub", self, other)

    def __rsub__(self, other: Scalar) -> Expr:
        return operation("sub", other, self)

    def __mul__(self, other: Term) -> Expr:
        return operation("mul", self, other)

    def __truediv__(self, other: Term) -> Expr:
        return operation("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Expr:
        return operation("div", other, self)

    def __and__(self, other: Term) -> Expr:
        return operation("and", self, other)

    def __or__(self, other: Term) -> Expr:
        return operation("or", self, other)

    def __xor__(self, other: Term) -> Expr:
        return operation("xor", self, other)

    def __lshift__(self, other: Term) -> Expr:
        return operation("shl", self, other)

    def __rshift__(self, other: Term) -> Expr:
        return operation("shr", self, other)

    def __lt__(self, other: Term) -> Expr:
        return operation("lt", self, other, result=BOOL)

    def __le__(self, other: Term) -> Expr:
        return operation("le", self, other, result=BOOL)

    def __gt__(self, other: Term) -> Expr:
        return operation("lt", other, self, result=BOOL)

    def __ge__(self, other: Term) -> Expr:
        return operation("le", other, self, result=BOOL)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Term) -> Expr:
        return operation("eq", self, other, result=BOOL)

    def is_nan(self) -> Expr:
        return ~self.equals(self)

    def to(self, dtype: DType) -> Expr:
        """The same number in another type. From float to integer, it must be in range."""
        return self if dtype == self.dtype else Expr("convert", dtype, (self,))

    def bits_as(self, dtype: DType) -> Expr:
        return Expr("bitcast", dtype, (self,))


Term: TypeAlias = Expr | Scalar


def storage_type(dtype: DType) -> DType:
    """The type of the expression for an element of `dtype`."""
    return UINT16 if dtype in HALVES else dtype


def literal(value: Scalar, dtype: DType) -> Expr:
    return Expr("literal", dtype, detail=value)


def _of_one_type(terms: Sequence[Term]) -> list[Expr]:
    (dtype,) = {term.dtype for term in terms if isinstance(term, Expr)}
    return [term if isinstance(term, Expr) else literal(term, dtype) for term in terms]


def operation(op: str, *terms: Term, result: DType | None = None) -> Expr:
    args = _of_one_type(terms)
    return Expr(op, args[0].dtype if result is None else result, args)


def select(condition: Expr, x: Term, y: Term) -> Expr:
    first, second = _of_one_type((x, y))
    return Expr("select", first.dtype, (condition, first, second))


def fma(a: Term, b: Term, c: Term) -> Expr:
    """a * b + c with one rounding."""
    return operation("fma", a, b, c)


def mad(a: Term, b: Term, c: Term) -> Expr:
    """a * b + c, fused if the machine can."""
    return operation("mad", a, b, c)


def copysign(size: Term, sign: Expr) -> Expr:
    return operation("copysign", size, sign)


def sqrt(x: Expr) -> Expr:
    return operation("sqrt", x)


def floor(x: Expr) -> Expr:
    return operation("floor", x)


def rint(x: Expr) -> Expr:
    return operation("rint", x)


def when(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    """Like `select`, but skips the work that only `value` needs if no lane selects it."""
    return Expr("when", value.dtype, (condition, otherwise), value)


@dataclass(frozen=True, eq=False)
class Loop:
    """The detail of a `loop` expression: its state, its condition and its next state."""

    state: tuple[Expr, ...]
    condition: Expr
    next_state: tuple[Expr, ...]


def iterate(
    initial: Sequence[Expr], condition: Callable[..., Expr], step: Callable[..., Sequence[Expr]]
) -> list[Expr]:
    """`while condition(*state): state = step(*state)`, in each lane. It must end on any input.

    Both functions may use only the state. `step` may load from positions that it computes.
    """
    state = tuple(Expr("argument", x.dtype) for x in initial)
    loop = Expr("loop", BOOL, initial, Loop(state, condition(*state), tuple(step(*state))))
    return [Expr("loop_result", x.dtype, (loop,), i) for i, x in enumerate(initial)]


@dataclass(frozen=True, eq=False)
class Routine:
    """A function of the maths library. `when` may appear only inside one."""

    name: str
    arguments: tuple[Expr, ...]
    result: Expr
    cost: int


def call(function: Callable[..., Expr], *args: Expr, **options: Any) -> Expr:
    """Call `function` as a `Routine`, which is traced once for each set of dtypes and options."""
    routine = _trace(function, tuple(x.dtype for x in args), tuple(options.items()))
    return Expr("call", routine.result.dtype, args, routine)


@functools.cache
def _trace(
    function: Callable[..., Expr], dtypes: tuple[DType, ...], options: tuple[tuple[str, Any], ...]
) -> Routine:
    arguments = tuple(Expr("argument", dtype) for dtype in dtypes)
    result = function(*arguments, **dict(options))
    name = f"{function.__module__}.{function.__name__}{options}"
    return Routine(name, arguments, result, cost([result]))


@dataclass(eq=False)
class Buffer:
    """Memory for `count` elements, or if it `is_growable`, for as many as `Reserve` steps ask."""

    dtype: DType
    count: Size
    is_growable: bool = False

    @staticmethod
    def growable(dtype: DType) -> Buffer:
        return Buffer(dtype, 0, is_growable=True)

    @property
    def bytes(self) -> Size:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class Index:
    """offset + the sum of stride * position; a position is a loop axis or a computed int64."""

    offset: Size = 0
    strides: frozenset[tuple[int, Size]] = frozenset()
    computed: tuple[tuple[Expr, Size], ...] = ()

    @staticmethod
    def along(axis: int) -> Index:
        return Index(strides=frozenset({(axis, 1)}))

    def stride(self, axis: int) -> Size:
        return dict(self.strides).get(axis, 0)

    def __add__(self, other: Index) -> Index:
        strides = dict(self.strides)
        for axis, stride in other.strides:
            strides[axis] = strides.get(axis, 0) + stride
        kept = frozenset(item for item in strides.items() if item[1] != 0)
        return Index(self.offset + other.offset, kept, self.computed + other.computed)

    def __mul__(self, scale: Size) -> Index:
        if scale == 1 or scale == 0:
            return self if scale == 1 else Index()
        return Index(
            self.offset * scale,
            frozenset((axis, stride * scale) for axis, stride in self.strides),
            tuple((position, stride * scale) for position, stride in self.computed),
        )

    @property
    def positions(self) -> tuple[Expr, ...]:
        return tuple(position for position, _ in self.computed)


@dataclass(frozen=True)
class Access:
    """An element of a buffer, which is loaded or stored."""

    buffer: Buffer
    index: Index


def load(access: Access) -> Expr:
    return Expr("load", storage_type(access.buffer.dtype), access.index.positions, access)


def index_value(index: Index) -> Expr:
    return Expr("index", INT64, index.positions, index)


@dataclass(frozen=True)
class Check:
    """A run-time check: the error that it raises, and the user's op to name in that error."""

    failure: Failure
    blame: Blame | None

    def error(self, value: object) -> ExecutionError:
        error = self.failure.error(value)
        if self.blame:
            self.blame.annotate(error)
        return error


def check(x: Expr, valid: Expr, failure: Failure, blame: Blame | None) -> Expr:
    """The integer x. If `valid` is false, the kernel stops before anything uses it."""
    return Expr("check", x.dtype, (x, valid), Check(failure, blame))


def postorder(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """The expressions under `roots`, arguments first, without those that `stop` accepts.

    The search does not go below an expression that `stop` accepts.
    """
    order = []
    seen: set[Expr] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        expr, is_expanded = pending.pop()
        if is_expanded:
            order.append(expr)
        elif expr not in seen and not stop(expr):
            seen.add(expr)
            pending.append((expr, True))
            pending.extend((arg, False) for arg in reversed(expr.args))
    return order


_COSTS = {"literal": 0, "argument": 0, "div": 4, "sqrt": 4, "quotient": 40, "remainder": 40}
_TYPICAL_TRIPS = 8


def cost(roots: Iterable[Expr]) -> int:
    """Estimate the simple operations per element, counting reductions as already computed."""
    total = 0
    for expr in postorder(roots, lambda expr: expr.op == "reduce"):
        if expr.op == "call":
            total += expr.detail.cost
        elif expr.op == "loop":
            total += _TYPICAL_TRIPS * cost(expr.detail.next_state)
        else:
            total += _COSTS.get(expr.op, 1)
    return total
