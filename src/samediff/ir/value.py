"""The primitive graph: each `Value` is one primitive applied to other values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.contexts import holding
from samediff.core.dtypes import FLOATS, INTEGERS, STORAGE_ONLY, Array, DType, Scalar, refusal
from samediff.core.errors import ArgumentError, ExecutionError, SameDiffError
from samediff.core.locks import cached_property
from samediff.core.memory import require_addressable
from samediff.core.origin import Origin
from samediff.graph.graph import Node, Tensor
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Shape, Size, SymbolicSize

# Tensors up to this many elements have their contents followed at compile time.
MAX_TRACKED_ELEMENTS = 64

Role: TypeAlias = Literal["source", "elementwise", "view", "assembled", "control", "other"]
Gradients: TypeAlias = Sequence["Value | None"]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that back ends implement. The function that applies it is its type rule.

    `reference(*arrays, **attributes)` computes it with NumPy. `vjp(grad, out, *inputs,
    **attributes)` gives one gradient per input, None for zero. `on_sizes` is like `reference`
    for object arrays of sizes, and returns None if it cannot tell.
    """

    name: str
    role: Role
    reference: Callable[..., Any]
    vjp: Callable[..., Gradients] | None
    on_sizes: Callable[..., Any] | None = None
    # The position of the input that holds indices into the first.
    indexed_by: int | None = None
    # Whether it takes strings and the narrow types. Views do, and elementwise ones have own rules.
    carries: bool = False

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def apply(
        self, inputs: Sequence[Value], dtype: DType, shape: Shape, /, **attributes: Any
    ) -> Value:
        """A new value, already computed if it is small, discrete and made of known inputs.

        Floats are left for `simplify`: folding one here could cut the path of a gradient.
        """
        if self.role in ("assembled", "other") and not self.carries:
            for x in inputs:
                if x.dtype in STORAGE_ONLY:
                    raise refusal(x.dtype)
        value = Value(self, tuple(inputs), dtype, shape, attributes)
        return value if dtype in FLOATS else value.folded()


class Unlisted(Primitive):
    """A primitive that stays out of the table of the package's own."""

    def __post_init__(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Blame:
    """The user's op that a value was expanded from."""

    op: str
    origin: Origin | None
    # An eager call has none.
    node: Node | None = None
    # Set if the value belongs to the op's derivative.
    forward: Blame | None = None

    @property
    def name(self) -> str:
        """That of the op's first result."""
        return self.node.outputs[0].name if self.node and self.node.outputs else self.op

    @cached_property
    def backward(self) -> Blame:
        return self if self.forward else Blame(self.op, self.origin, self.node, self)

    def accuse(self, error: SameDiffError) -> None:
        """Make an error that came up while running name this op."""
        error.blame(self.op, self.origin)
        if self.node:
            error.cause += f" (in {'the gradient of ' if self.forward else ''}{self.name!r})"

    def active(self) -> AbstractContextManager[None]:
        return holding(_blame, self)


_blame: ContextVar[Blame | None] = ContextVar("blame", default=None)
_serials = itertools.count()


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
        # A weak value stands for a Python number: in promotion it takes its neighbour's dtype.
        self.weak = weak
        self.blame = _blame.get()
        # The tensor of the user's graph that it stands for: none, if it is internal to an op.
        self.tensor: Tensor | None = None
        self.serial = next(_serials)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def contents(self) -> Array | None:
        """The elements, if known: an array of this dtype, or an object array of sizes."""
        return self.attributes.get("contents")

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
        """A constant or a tensor of sizes with this value's contents, if they can be known."""
        known = [x.contents for x in self.inputs if x.contents is not None]
        if not known or len(known) < len(self.inputs) or not is_tracked(self.shape):
            return self
        if self.primitive.role == "control" or any(map(_has_symbols, self.attributes.values())):
            return self
        if 0 in self.shape:
            require_addressable([sizes.evaluate(n, {}) for n in self.shape], self.dtype.itemsize)
        try:
            if all(array.dtype != object for array in known):
                return p.constant(self.compute(known, self.attributes))
            if self.primitive.on_sizes is None or self.dtype in FLOATS:
                return self
            result = self.primitive.on_sizes(*(a.astype(object) for a in known), **self.attributes)
        except ExecutionError:  # it is an error only if this value is ever needed
            return self
        if result is None:
            return self
        # Sizes never wrap around, so a result that would is left to a kernel.
        computes = self.primitive.role != "view" and self.dtype in INTEGERS
        if computes and not all(
            guards.fits(n, self.dtype) for n in np.asarray(result, object).flat
        ):
            return self
        return p.from_sizes(result, self.dtype)

    def compute(self, arrays: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
        """Run the NumPy reference, given attributes without symbols."""
        with np.errstate(all="ignore"):
            result = np.asarray(self.primitive.reference(*arrays, **attributes))
            return result.astype(self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"{self.primitive.name}: {self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise ArgumentError("a tensor was given where a fixed setting or a truth value is needed")

    def __neg__(self) -> Value:
        return p.neg(self)

    def __add__(self, other: Operand) -> Value:
        return p.add(self, other)

    def __radd__(self, other: Scalar) -> Value:
        return p.add(other, self)

    def __sub__(self, other: Operand) -> Value:
        return p.sub(self, other)

    def __rsub__(self, other: Scalar) -> Value:
        return p.sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return p.mul(self, other)

    def __rmul__(self, other: Scalar) -> Value:
        return p.mul(other, self)

    def __truediv__(self, other: Operand) -> Value:
        return p.div(self, other)

    def __rtruediv__(self, other: Scalar) -> Value:
        return p.div(other, self)

    def __lt__(self, other: Operand) -> Value:
        return p.less(self, other)

    def __le__(self, other: Operand) -> Value:
        return p.less_equal(self, other)

    def __gt__(self, other: Operand) -> Value:
        return p.less(other, self)

    def __ge__(self, other: Operand) -> Value:
        return p.less_equal(other, self)

    def __and__(self, other: Operand) -> Value:
        return p.bit_and(self, other)

    def __or__(self, other: Operand) -> Value:
        return p.bit_or(self, other)

    def __invert__(self) -> Value:
        return p.bit_not(self)


Operand: TypeAlias = Value | Scalar
# A kind and a number, such as ("carry", 0). Unlike a position, it survives the loss of another.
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


def current_blame() -> Blame | None:
    """The op that new values belong to."""
    return _blame.get()


def next_serial() -> int:
    """Less than the serial number of every value that is made from now on."""
    return next(_serials)


def is_tracked(shape: Shape) -> bool:
    """Whether a tensor of this shape is small enough for its contents to be followed."""
    static = [size for size in shape if isinstance(size, int)]
    return len(static) == len(shape) and math.prod(static) <= MAX_TRACKED_ELEMENTS


def toposort(outputs: Iterable[Value], *, since: int = 0) -> list[Value]:
    """All that `outputs` depend on, from serial number `since` on, inputs before their users."""
    found: set[Value] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in found and value.serial >= since:
            found.add(value)
            pending.extend(value.inputs)
    return sorted(found, key=lambda value: value.serial)


def replay(results: Labelled, order: Sequence[Value], replaced: dict[Value, Value]) -> Labelled:
    """The results, with each value in `order` made again from the `replaced` operands."""
    for value in order:
        if value not in replaced:
            inputs = [replaced.get(x, x) for x in value.inputs]
            replaced[value] = value.with_inputs(inputs) if inputs else value
    return {label: replaced.get(x, x) for label, x in results.items()}


def _has_symbols(attribute: object) -> bool:
    if isinstance(attribute, tuple):
        return any(map(_has_symbols, attribute))
    return isinstance(attribute, SymbolicSize)
