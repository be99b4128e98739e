"""The primitive IR: each `Value` is one primitive applied to other values, or is a leaf."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias

import numpy as np

from samediff.core.contexts import scoped_value
from samediff.core.dtypes import (
    FLOATS,
    INT64,
    INTEGERS,
    STORAGE_ONLY,
    UINT64,
    Array,
    DType,
    Scalar,
    storage_only_error,
)
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    ExecutionError,
    SameDiffError,
    ShapeError,
)
from samediff.core.locks import cached_property
from samediff.core.memory import require_addressable
from samediff.core.origin import Origin
from samediff.graph.graph import Node, Tensor
from samediff.ir.batching import ELEMENTWISE, BatchRule
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Shape, Size, SymbolicSize

# Constant folding and shape-value propagation apply to tensors of up to this many elements.
MAX_FOLDED_ELEMENTS = 64

# How a primitive is lowered. A source has no inputs, a view only changes which element is read,
# a custom lowering writes its result by its own loops, and a control primitive holds regions.
Role: TypeAlias = Literal["source", "elementwise", "view", "custom_lowering", "control", "other"]
Gradients: TypeAlias = Sequence["Value | None"]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(eq=False)
class Primitive:
    """An operation that back ends implement. The function that calls `apply` is its type rule.

    `reference(*arrays, **attributes)` computes it with NumPy. `vjp(grad, out, *inputs,
    **attributes)` takes the cotangent of `out`, and returns one for each input, or None for zero.
    `symbolic_eval` is like `reference` for object arrays of symbolic sizes, and returns None if
    the result cannot be determined.

    `jvp(tangents, out, *inputs, **attributes)` takes a tangent or None for each input, and returns
    that of `out`. It is "linear" if the primitive itself does that. Left out, it follows from
    `vjp`, which is its transpose (`transforms/autodiff/forward.py`).
    """

    name: str
    role: Role
    reference: Callable[..., Any]
    vjp: Callable[..., Gradients] | None
    symbolic_eval: Callable[..., Any] | None = None
    # The position of the input that holds indices into the first.
    indexed_by: int | None = None
    # Whether it accepts storage-only dtypes. Views always do; elementwise ones check their own.
    accepts_storage_only: bool = False
    # The position of the input that the result starts as, and whose memory it may therefore take.
    overwrites: int | None = None
    jvp: Callable[..., Value] | Literal["linear"] | None = None
    # Without one, `vmap` runs the primitive in a loop.
    batching: BatchRule | None = None
    # Rewrites a value with complex operands on their parts (`primitives/complex_rules/`).
    complex_rule: Callable[[Value], Value] | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self
        if self.role == "view":
            self.jvp = "linear"
        if self.role == "elementwise":
            self.batching = ELEMENTWISE

    def apply(
        self, inputs: Sequence[Value], dtype: DType, shape: Shape, /, **attributes: Any
    ) -> Value:
        """A new value. A small integer or bool result of known inputs is constant-folded at once.

        Floats are left for `simplify`: folding one here could cut the path of a gradient.
        """
        if self.role in ("custom_lowering", "other") and not self.accepts_storage_only:
            for x in inputs:
                if x.dtype in STORAGE_ONLY:
                    raise storage_only_error(x.dtype)
        value = Value(self, tuple(inputs), dtype, shape, attributes)
        if dtype.kind == "c" or any(x.dtype.kind == "c" for x in inputs):
            if self.complex_rule is None:
                raise DTypeError(f"{self.name} is not defined for complex numbers")
            return self.complex_rule(value)
        return value if dtype in FLOATS else value.folded()


def unexpanded(value: Value) -> Value:
    """The complex rule of a primitive that takes complex arrays whole: a marker or a host step."""
    return value


class UnregisteredPrimitive(Primitive):
    """A primitive that is not registered in `PRIMITIVES`, such as a user's host callback."""

    def __post_init__(self) -> None:
        self.complex_rule = unexpanded


@dataclass(frozen=True, eq=False)
class Blame:
    """The user's op that a value was decomposed from, for error messages and profiles."""

    op: str
    origin: Origin | None
    # None in an eager call.
    node: Node | None = None
    # For a value of the backward pass: the blame of the forward op.
    forward: Blame | None = None

    @property
    def name(self) -> str:
        """The name of the op's first result, or else of the op."""
        return self.node.outputs[0].name if self.node and self.node.outputs else self.op

    @cached_property
    def backward(self) -> Blame:
        return self if self.forward else Blame(self.op, self.origin, self.node, self)

    def annotate(self, error: SameDiffError) -> None:
        """Add this op's name and origin to an error that was raised at run time."""
        error.blame(self.op, self.origin)
        if self.node:
            error.cause += f" (in {'the gradient of ' if self.forward else ''}{self.name!r})"

    def active(self) -> AbstractContextManager[None]:
        return scoped_value(_blame, self)


_blame: ContextVar[Blame | None] = ContextVar("blame", default=None)
_serials = itertools.count()
_serial_of = operator.attrgetter("serial")


class Value:
    """A tensor of known dtype and rank. Its operators broadcast, but do not promote."""

    __slots__ = (
        "attributes",
        "blame",
        "dtype",
        "inputs",
        "primitive",
        "serial",
        "shape",
        "tensor",
        "weak",
    )
    __array_ufunc__ = None

    # The operators apply primitives, so `primitives/elementwise.py` attaches them.
    __neg__: ClassVar[Callable[[Value], Value]]
    __invert__: ClassVar[Callable[[Value], Value]]
    __add__: ClassVar[Callable[[Value, Operand], Value]]
    __radd__: ClassVar[Callable[[Value, Scalar], Value]]
    __sub__: ClassVar[Callable[[Value, Operand], Value]]
    __rsub__: ClassVar[Callable[[Value, Scalar], Value]]
    __mul__: ClassVar[Callable[[Value, Operand], Value]]
    __rmul__: ClassVar[Callable[[Value, Scalar], Value]]
    __truediv__: ClassVar[Callable[[Value, Operand], Value]]
    __rtruediv__: ClassVar[Callable[[Value, Scalar], Value]]
    __lt__: ClassVar[Callable[[Value, Operand], Value]]
    __le__: ClassVar[Callable[[Value, Operand], Value]]
    __gt__: ClassVar[Callable[[Value, Operand], Value]]
    __ge__: ClassVar[Callable[[Value, Operand], Value]]
    __and__: ClassVar[Callable[[Value, Operand], Value]]
    __or__: ClassVar[Callable[[Value, Operand], Value]]

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Value, ...],
        dtype: DType,
        shape: Shape,
        attributes: Mapping[str, Any],
        *,
        weak: bool = False,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.dtype = dtype
        self.shape = shape
        self.attributes = attributes
        # A weak value came from a Python number: in promotion it takes the other operand's dtype.
        self.weak = weak
        self.blame = _blame.get()
        # The tensor of the user's graph that this value computes, or None if it is internal.
        self.tensor: Tensor | None = None
        self.serial = next(_serials)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def known_value(self) -> Array | None:
        """The elements, if known: an array of this dtype, or an object array of sizes."""
        return self.attributes.get("known_value")

    @property
    def regions(self) -> tuple[Region, ...]:
        """The bodies of a branch, a loop or a tiled region. Other values have none."""
        regions: tuple[Region, ...] = self.attributes.get("regions", ())
        return regions

    def with_regions(
        self, regions: Iterable[Region], inputs: Sequence[Value] | None = None
    ) -> Value:
        """The same operation with other bodies, and perhaps other inputs of the same types."""
        value = self.with_inputs(self.inputs if inputs is None else inputs)
        value.attributes = {**self.attributes, "regions": tuple(regions)}
        return value

    def with_inputs(self, inputs: Sequence[Value]) -> Value:
        """The same operation on other inputs of the same types."""
        value = Value(self.primitive, tuple(inputs), self.dtype, self.shape, self.attributes)
        value.blame, value.tensor = self.blame, self.tensor
        return value

    def folded(self) -> Value:
        """This value as a constant or a tensor of sizes, if its inputs are known; else itself."""
        known = []
        for x in self.inputs:
            if (contents := x.attributes.get("known_value")) is None:
                return self
            known.append(contents)
        if not known or not is_foldable(self.shape):
            return self
        if self.primitive.role == "control" or any(map(_has_symbols, self.attributes.values())):
            return self
        if 0 in self.shape:
            require_addressable([sizes.evaluate(n, {}) for n in self.shape], self.dtype.itemsize)
        try:
            if all(array.dtype != object for array in known):
                return constant(self.compute(known, self.attributes))
            if self.primitive.symbolic_eval is None or self.dtype in FLOATS:
                return self
            result = self.primitive.symbolic_eval(
                *(a.astype(object) for a in known), **self.attributes
            )
        except ExecutionError:  # it is an error only if this value is ever needed
            return self
        if result is None:
            return self
        # Sizes never wrap around, so a result that overflows is left to a kernel.
        may_overflow = self.primitive.role != "view" and self.dtype in INTEGERS
        if may_overflow and not all(
            guards.fits(n, self.dtype) for n in np.asarray(result, object).flat
        ):
            return self
        return from_sizes(result, self.dtype)

    def compute(self, arrays: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
        """Run the NumPy reference, given attributes without symbols."""
        with np.errstate(all="ignore"):
            result = np.asarray(self.primitive.reference(*arrays, **attributes))
            return result.astype(self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"{self.primitive.name}: {self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise ArgumentError("a tensor was given where a fixed setting or a truth value is needed")


Operand: TypeAlias = Value | Scalar
# A kind and a number, such as ("carry", 0). Unlike a position, it survives removing others.
Label: TypeAlias = tuple[str, int]
Labelled: TypeAlias = dict[Label, Value]


@dataclass(frozen=True, eq=False)
class Region:
    """A closed graph, which reads only its own parameters: the body of a branch or a loop."""

    parameters: Labelled
    results: Labelled

    def inline(self, arguments: Mapping[Label, Value]) -> Labelled:
        """The results, computed from these arguments in place of the parameters."""
        replaced = {x: arguments[label] for label, x in self.parameters.items()}
        return replay(self.results, toposort(self.results.values()), replaced)


def _unbound() -> NoReturn:
    raise AssertionError("a parameter has no value of its own")


PARAMETER = Primitive("parameter", "source", _unbound, None)
CONSTANT = Primitive("constant", "source", lambda known_value: known_value, None)
SIZES = Primitive("sizes", "source", lambda known_value: known_value.astype(np.int64), None)


def parameter(dtype: DType, shape: Shape, *, weak: bool = False) -> Value:
    """An input of a program or a region."""
    return Value(PARAMETER, (), dtype, shape, {}, weak=weak)


def constant(elements: Array | complex, dtype: DType | None = None) -> Value:
    """A value whose elements are fixed."""
    if dtype is not None and dtype in STORAGE_ONLY and not isinstance(elements, np.ndarray):
        # Ops use 0 as a fill value. For strings, that means the empty string.
        if elements != 0:
            raise storage_only_error(dtype)
        elements = np.zeros((), dtype)
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(elements, dtype)
    except OverflowError:
        raise DTypeError(f"{dtype} cannot hold {elements}") from None
    return Value(CONSTANT, (), array.dtype, array.shape, {"known_value": array})


def from_sizes(elements: Any, dtype: DType = INT64) -> Value:
    """An integer tensor whose elements are sizes: one size, or an array or list of them."""
    array = np.asarray(elements, object)
    if any(isinstance(size, SymbolicSize) for size in array.flat):
        return Value(SIZES, (), dtype, array.shape, {"known_value": array})
    try:
        return constant(array.astype(dtype if dtype == UINT64 else INT64).astype(dtype))
    except OverflowError:
        raise ShapeError(f"{array.tolist()} does not fit 64 bits") from None


def current_blame() -> Blame | None:
    """The op that new values belong to."""
    return _blame.get()


def next_serial() -> int:
    """Less than the serial number of every value that is made from now on."""
    return next(_serials)


def is_foldable(shape: Shape) -> bool:
    """Whether the shape is static, and small enough for constant folding."""
    static = [size for size in shape if isinstance(size, int)]
    return len(static) == len(shape) and math.prod(static) <= MAX_FOLDED_ELEMENTS


def toposort(outputs: Iterable[Value], *, since: int = 0) -> list[Value]:
    """The outputs and their ancestors with serial numbers from `since` on, inputs first."""
    found: set[Value] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in found and value.serial >= since:
            found.add(value)
            pending.extend(value.inputs)
    return sorted(found, key=_serial_of)


def ancestors(values: Iterable[Value], is_end: Callable[[Value], bool]) -> list[Value]:
    """Like `toposort`, but it does not go on to the inputs of a value that `is_end`."""
    found: set[Value] = set()
    pending = list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if not is_end(value):
                pending += value.inputs
    return sorted(found, key=_serial_of)


def replay(results: Labelled, order: Sequence[Value], replaced: dict[Value, Value]) -> Labelled:
    """The results, after copying each value in `order` onto the `replaced` operands."""
    for value in order:
        if value not in replaced:
            inputs = [replaced.get(x, x) for x in value.inputs]
            replaced[value] = value.with_inputs(inputs) if inputs else value
    return {label: replaced.get(x, x) for label, x in results.items()}


def _has_symbols(attribute: object) -> bool:
    if isinstance(attribute, tuple):
        return any(map(_has_symbols, attribute))
    return isinstance(attribute, SymbolicSize)
