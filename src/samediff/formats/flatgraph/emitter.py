"""Collects ND4J's ops while a graph is written."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samediff.core.dtypes import (
    ALL,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT64,
    UINT16,
    UINT32,
    UINT64,
    Array,
    DType,
)
from samediff.core.errors import UnsupportedError
from samediff.core.nesting import leaves
from samediff.formats.export.size_arithmetic import SizeArithmetic
from samediff.formats.flatgraph.arrays import ROW_MAJOR, code_of, write_array
from samediff.formats.flatgraph.op_numbers import type_and_number
from samediff.formats.flatgraph.schema import FlatNode, FlatProperty, VarType
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol

_SIZE_OPS = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
_SIZE_OPS |= {"min": "minimum", "max": "maximum"}


@dataclass(eq=False)
class Frame:
    """A branch or a loop. `capture` makes a value of the enclosing frame usable inside."""

    parent: Frame | None
    capture: Callable[[Ref], Ref]
    captured: dict[Ref, Ref] = field(default_factory=dict)


@dataclass(eq=False)
class Ref:
    """A variable of the file. `assemble` names those that have no name."""

    dtype: DType
    kind: VarType = VarType.ARRAY
    shape: Shape | None = None
    name: str | None = None
    array: Array | None = None
    # Its elements, if they are fixed.
    known: Array | None = None
    producer: Operation | None = None
    frame: Frame | None = None


@dataclass(eq=False)
class Operation:
    node: FlatNode
    inputs: list[Ref]
    outputs: list[Ref]
    # The name of the user's tensor that this node helps to compute.
    owner: str
    control_input: Ref | None = None


class Emitter:
    """Collects nodes. Those that no named variable needs are dropped, so a writer may give up."""

    def __init__(self) -> None:
        self.owner = ""
        self.frame: Frame | None = None
        self.operations: list[Operation] = []
        self.frame_numbers = itertools.count()
        self.arithmetic = SizeArithmetic(self.constant, self._symbol, self._binary, self._if_equal)
        self._constants: dict[Any, Ref] = {}
        self._size_ops: dict[tuple[Frame | None, str, Ref, Ref], Ref] = {}
        self._sources: dict[Symbol, list[tuple[Frame | None, Callable[[], Ref]]]] = {}
        self._ambiguous: set[Symbol] = set()

    def op(self, name: str, inputs: Sequence[Ref], dtype: DType, **arguments: Any) -> Ref:
        return self.ops(name, inputs, [dtype], **arguments)[0]

    def ops(
        self,
        name: str,
        inputs: Sequence[Ref],
        dtypes: Sequence[DType],
        *,
        properties: dict[str, Any] | None = None,
        control_input: Ref | None = None,
        crosses_frames: bool = False,
        **arguments: Any,
    ) -> list[Ref]:
        """Adds a node, and gives its outputs. `arguments` are fields of a `FlatNode`.

        Inputs are captured into the current frame, unless the op `crosses_frames`.
        """
        inputs = list(map(self._loadable, inputs))
        op_type, number = type_and_number(name)
        node = FlatNode(op_name=name, op_type=op_type, op_num=number, **arguments)
        node.properties = [_property(*each) for each in (properties or {}).items()]
        node.output_types = list(map(code_of, dtypes))
        captured = [x if crosses_frames else self.in_frame(x) for x in inputs]
        operation = Operation(node, captured, [], self.owner, control_input)
        operation.outputs = [Ref(dtype, producer=operation, frame=self.frame) for dtype in dtypes]
        self.operations.append(operation)
        return operation.outputs

    def _loadable(self, x: Ref) -> Ref:
        """Java cannot load a uint32 or uint64 array, but can cast to one. A name keeps its type."""
        if x.array is None or x.name is not None or x.dtype not in (UINT32, UINT64):
            return x
        with self.inside(x.frame):
            return self.cast(self.constant(x.array.astype(INT64)), x.dtype)

    @contextmanager
    def inside(self, frame: Frame | None) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def in_frame(self, x: Ref) -> Ref:
        """The same value, captured into the current frame if it comes from outside."""
        frame = self.frame
        if frame is None or x.frame is frame:
            return x
        if x not in frame.captured:
            with self.inside(frame.parent):
                inner = frame.captured[x] = frame.capture(self.in_frame(x))
            inner.frame = frame
        return frame.captured[x]

    def constant(self, value: Any, dtype: DType = INT64) -> Ref:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        result = Ref(dtype, VarType.CONSTANT, array.shape, array=array, known=array)
        if dtype not in ALL:
            return result
        return self._constants.setdefault((dtype, array.shape, array.tobytes()), result)

    def cast(self, x: Any, dtype: DType) -> Ref:
        """A variable or a number, in this dtype."""
        if not isinstance(x, Ref):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        if (x.dtype, dtype) == (UINT16, FLOAT16):
            # ND4J takes a uint16 for the bits of a float16.
            x = self.cast(x, FLOAT32)
        result = self.op("cast", [x], dtype, ints=[code_of(dtype)], properties=_cast_to(dtype))
        result.shape = x.shape
        return result

    def floor_divide(self, x: Ref, y: Ref) -> Ref:
        """On integers, `floordiv` truncates in some releases, and uses float32 in others."""
        if x.dtype in FLOATS:
            return self.op("floordiv", [x, y], x.dtype)
        quotient = self.op("divide", [x, y], x.dtype)
        if x.dtype.kind == "u":
            return quotient
        return self.op("subtract", [quotient, self._overshoots(x, y)], x.dtype)

    def floor_mod(self, x: Ref, y: Ref) -> Ref:
        """On integers, `floormod` uses float32. `mod` is exact, but truncates."""
        if x.dtype in FLOATS:
            return self.op("floormod", [x, y], x.dtype)
        left = self.op("mod", [x, y], x.dtype)
        if x.dtype.kind == "u":
            return left
        correction = self.op("multiply", [self._overshoots(x, y), y], x.dtype)
        return self.op("add", [left, correction], x.dtype)

    def _overshoots(self, x: Ref, y: Ref) -> Ref:
        """1 where the truncated quotient of signed integers exceeds the floored one, else 0."""
        signs = [self.op("sign", [z], x.dtype) for z in (self.op("mod", [x, y], x.dtype), y)]
        product = self.op("multiply", signs, x.dtype)
        return self.cast(self.op("less", [product, self.constant(0, x.dtype)], BOOL), x.dtype)

    def permute(self, x: Ref, axes: Sequence[int]) -> Ref:
        if list(axes) == sorted(axes):
            return x
        order = list(axes)
        return self.op("permute", [x], x.dtype, ints=order, properties={"permuteDims": order})

    def gather(self, x: Ref, indices: Ref, axis: int) -> Ref:
        """The indices must not be negative, nor the axis if x may be a vector."""
        if x.dtype == BOOL:
            return self.cast(self.gather(self.cast(x, INT8), indices, axis), BOOL)
        if x.dtype not in ALL:
            raise UnsupportedError("upstream cannot gather strings")
        is_flat = indices.shape is not None and len(indices.shape) < 2
        if axis != 0 or (is_flat and x.dtype not in FLOATS):
            return self.op("gather", [x, indices], x.dtype, ints=[axis], properties={"jaxis": axis})
        # On axis 0, `gather` has a wrong gradient, and crashes for a vector at a matrix of indices.
        # `gather_nd` has no gradient, which Java reports.
        return self.op("gather_nd", [x, self.index_vectors(indices)], x.dtype)

    def index_vectors(self, indices: Ref) -> Ref:
        """Each index as a vector of one, as the `_nd` ops take it."""
        if indices.known is not None:
            return self.constant(indices.known[..., None])
        return self.op("expand_dims", [self.cast(indices, INT64)], INT64, ints=[-1])

    def concat(self, parts: Sequence[Ref], axis: int) -> Ref:
        fields = {"concatDimension": axis}
        return self.op("concat", parts, parts[0].dtype, ints=[axis], properties=fields)

    def reshape(self, x: Ref, shape: Sequence[Size]) -> Ref:
        if not shape or not all(isinstance(size, int) for size in shape):
            return self.op("reshape", [x, self.vector(shape)], x.dtype)
        fields = {"shape": [Long(size) for size in shape if isinstance(size, int)]}
        return self.op("reshape", [x], x.dtype, ints=[-ROW_MAJOR, *shape], properties=fields)

    def scalar(self, x: Any) -> Ref:
        """An int64 scalar from a size or from a variable of one element."""
        if not isinstance(x, Ref):
            return self.size(x)
        return self.cast(x if x.shape == () else self.reshape(x, ()), INT64)

    def vector(self, items: Any) -> Ref:
        """An int64 vector from a size, a variable, or a list of them."""
        items = leaves([items])
        if all(isinstance(x, int) for x in items):
            return self.constant(items)
        if not any(isinstance(x, Ref) and x.shape != () for x in items):
            return self.op("stack", list(map(self.scalar, items)), INT64, ints=[0])
        parts = [self._part(x) for x in items]
        return parts[0] if len(parts) == 1 else self.op("concat", parts, INT64, ints=[0])

    def _part(self, x: Any) -> Ref:
        if not isinstance(x, Ref):
            return self.vector(x)
        return self.cast(x if len(x.shape or ()) == 1 else self.reshape(x, (-1,)), INT64)

    def record_sizes(self, x: Ref, shape: Shape | None) -> None:
        """Records that the symbols in this shape can be read from x at run time."""
        for axis, size in enumerate(shape or ()):
            if isinstance(symbol := sizes.as_atom(size), Symbol):
                self.define(symbol, functools.partial(self.op, "size_at", [x], INT64, ints=[axis]))

    def define(self, symbol: Symbol, compute: Callable[[], Ref]) -> None:
        """Records how to compute a symbol, for the current frame and those inside it."""
        # It runs once, when it is first used, but in the frame that is current now.
        deferred = functools.cache(self.inside(self.frame)(compute))
        self._sources.setdefault(symbol, []).append((self.frame, deferred))

    @contextmanager
    def ambiguous(self, symbols: Iterable[Symbol]) -> Iterator[None]:
        """Within this context, these symbols may stand for another number in each shape."""
        outer, self._ambiguous = self._ambiguous, self._ambiguous.union(symbols)
        try:
            yield
        finally:
            self._ambiguous = outer

    def unambiguous(self, shape: Shape) -> Shape:
        """The shape, with a new symbol for each size that is ambiguous."""
        return tuple(sizes.unknown() if self._ambiguous & sizes.symbols_in(n) else n for n in shape)

    def can_compute(self, size: Size) -> bool:
        return all(self._source(symbol) for symbol in sizes.symbols_in(size))

    def _source(self, symbol: Symbol) -> Callable[[], Ref] | None:
        if symbol in self._ambiguous:
            return None
        visible = [frame := self.frame]
        while frame is not None:
            visible.append(frame := frame.parent)
        return next((x for frame, x in self._sources.get(symbol, ()) if frame in visible), None)

    def size(self, size: Size) -> Ref:
        """A size as an int64 scalar."""
        return self.arithmetic.size(size)

    def _binary(self, kind: str, a: Ref, b: Ref) -> Ref:
        if kind == "mod":
            return self._size_mod(a, b)
        if (key := (self.frame, kind, a, b)) not in self._size_ops:
            self._size_ops[key] = self.op(_SIZE_OPS[kind], [a, b], INT64)
        return self._size_ops[key]

    def _size_mod(self, a: Ref, b: Ref) -> Ref:
        """`floormod` computes in float32, which sizes outgrow."""
        op, zero = self._binary, self.constant(0)
        left = op("sub", a, op("mul", op("div", a, b), b))
        is_opposed = op(
            "min", op("max", op("sub", zero, op("mul", left, b)), zero), self.constant(1)
        )
        return op("add", left, op("mul", is_opposed, b))

    def _if_equal(self, a: Ref, b: Ref, then: Ref, otherwise: Ref) -> Ref:
        """As arithmetic, so that the size is still symbolic when the file is loaded again."""
        op = self._binary
        differs = op("min", op("max", op("sub", a, b), op("sub", b, a)), self.constant(1))
        return op("add", then, op("mul", differs, op("sub", otherwise, then)))

    def _symbol(self, symbol: Symbol) -> Ref:
        if (source := self._source(symbol)) is None:
            raise UnsupportedError("a size in it is known only once it has run")
        return source()


def _cast_to(dtype: DType) -> dict[str, str]:
    names = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "int8": "BYTE"}
    names |= {"int16": "SHORT", "int32": "INT", "int64": "LONG", "uint8": "UBYTE"}
    return {"typeDst": names.get(dtype.name, dtype.name.upper())}


class Long(int):
    """A property that is a long in Java, where other integers are ints."""


def _property(name: str, value: Any) -> FlatProperty:
    if isinstance(value, np.ndarray):
        return FlatProperty(name, arrays=[write_array(value)])
    items = value if isinstance(value, list) else [value]
    result = FlatProperty(name, shape=[len(items)] if isinstance(value, list) else [])
    vectors: dict[type, list[Any]] = {bool: result.bools, int: result.ints, Long: result.longs}
    vectors |= {float: result.doubles, str: result.strings}
    for item in items:
        vectors[type(item)].append(item)
    return result
