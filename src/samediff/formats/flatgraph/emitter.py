"""Collects upstream's ops while a graph is written."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samediff.core.dtypes import ALL, BOOL, FLOATS, INT64, Array, DType
from samediff.core.errors import UnsupportedError
from samediff.core.nesting import leaves
from samediff.formats.flatgraph.arrays import ROW_MAJOR, code_of, write_array
from samediff.formats.flatgraph.numbering import type_and_number
from samediff.formats.flatgraph.schema import FlatNode, FlatProperty, VarType
from samediff.shapes import sizes
from samediff.shapes.sizes import Atom, Shape, Size, Symbol


@dataclass(eq=False)
class Frame:
    """A branch or a loop. `bring_in` makes a value of the frame around it usable inside."""

    parent: Frame | None
    bring_in: Callable[[Ref], Ref]
    brought: dict[Ref, Ref] = field(default_factory=dict)


@dataclass(eq=False)
class Ref:
    """A variable of the file. Those that have no name by the end are given one."""

    dtype: DType
    kind: VarType = VarType.ARRAY
    shape: Shape | None = None
    name: str | None = None
    array: Array | None = None
    # Its elements, if they are fixed.
    known: Array | None = None
    producer: Step | None = None
    frame: Frame | None = None


@dataclass(eq=False)
class Step:
    node: FlatNode
    inputs: list[Ref]
    outputs: list[Ref]
    # The name of the graph's value that it helps to compute.
    owner: str
    waits_for: Ref | None = None


class Emitter:
    """What no named variable depends on is not written, so an attempt that fails does no harm."""

    def __init__(self) -> None:
        self.owner = ""
        self.frame: Frame | None = None
        self.steps: list[Step] = []
        self.frame_numbers = itertools.count()
        self._constants: dict[Any, Ref] = {}
        self._sizes: dict[tuple[Frame | None, Size], Ref] = {}
        self._sources: dict[Symbol, list[tuple[Frame | None, Callable[[], Ref]]]] = {}

    def op(self, name: str, inputs: Sequence[Ref], dtype: DType, **arguments: Any) -> Ref:
        return self.ops(name, inputs, [dtype], **arguments)[0]

    def ops(
        self,
        name: str,
        inputs: Sequence[Ref],
        dtypes: Sequence[DType],
        *,
        properties: dict[str, Any] | None = None,
        waits_for: Ref | None = None,
        crosses: bool = False,
        **arguments: Any,
    ) -> list[Ref]:
        """`arguments` are fields of a `FlatNode`. An op that `crosses` reads from other frames."""
        listed = [_property(*each) for each in (properties or {}).items()]
        op_type, number = type_and_number(name)
        node = FlatNode(
            op_name=name, op_type=op_type, op_num=number, properties=listed, **arguments
        )
        node.output_types = list(map(code_of, dtypes))
        step = Step(
            node, [x if crosses else self.here(x) for x in inputs], [], self.owner, waits_for
        )
        step.outputs = [Ref(dtype, producer=step, frame=self.frame) for dtype in dtypes]
        self.steps.append(step)
        return step.outputs

    @contextmanager
    def inside(self, frame: Frame | None) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def here(self, x: Ref) -> Ref:
        """The same value, in the current frame."""
        frame = self.frame
        if frame is None or x.frame is frame:
            return x
        if x not in frame.brought:
            with self.inside(frame.parent):
                inner = frame.brought[x] = frame.bring_in(self.here(x))
            inner.frame = frame
        return frame.brought[x]

    def constant(self, value: Any, dtype: DType = INT64) -> Ref:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        made = Ref(dtype, VarType.CONSTANT, array.shape, array=array, known=array)
        if dtype not in ALL:
            return made
        return self._constants.setdefault((dtype, array.shape, array.tobytes()), made)

    def cast(self, x: Any, dtype: DType) -> Ref:
        """A variable or a number, in this dtype."""
        if not isinstance(x, Ref):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        made = self.op("cast", [x], dtype, ints=[code_of(dtype)], properties=_cast_to(dtype))
        made.shape = x.shape
        return made

    def floor_divide(self, x: Ref, y: Ref) -> Ref:
        """On integers, `floordiv` truncates in some releases, and uses float32 in others."""
        if x.dtype in FLOATS:
            return self.op("floordiv", [x, y], x.dtype)
        quotient = self.op("divide", [x, y], x.dtype)
        left = self.op("subtract", [x, self.op("multiply", [quotient, y], x.dtype)], x.dtype)
        is_above = self.op("not_equals", [left, self.op("floormod", [x, y], x.dtype)], BOOL)
        return self.op("subtract", [quotient, self.cast(is_above, x.dtype)], x.dtype)

    def permute(self, x: Ref, axes: Sequence[int]) -> Ref:
        if list(axes) == sorted(axes):
            return x
        order = list(axes)
        return self.op("permute", [x], x.dtype, ints=order, properties={"permuteDims": order})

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

    def note_sizes(self, x: Ref, shape: Shape | None) -> None:
        """The symbols in this shape can be read from x at run time."""
        for axis, size in enumerate(shape or ()):
            if isinstance(symbol := sizes.as_atom(size), Symbol):
                self.define(symbol, functools.partial(self.op, "size_at", [x], INT64, ints=[axis]))

    def define(self, symbol: Symbol, compute: Callable[[], Ref]) -> None:
        self._sources.setdefault(symbol, []).append((self.frame, _once(self, compute)))

    def knows(self, size: Size) -> bool:
        return all(self._source(symbol) for symbol in sizes.symbols_in(size))

    def _source(self, symbol: Symbol) -> Callable[[], Ref] | None:
        visible = [frame := self.frame]
        while frame is not None:
            visible.append(frame := frame.parent)
        return next((x for frame, x in self._sources.get(symbol, ()) if frame in visible), None)

    def size(self, size: Size) -> Ref:
        """A size as an int64 scalar."""
        if (self.frame, size) not in self._sizes:
            self._sizes[self.frame, size] = self._polynomial(size)
        return self._sizes[self.frame, size]

    def _polynomial(self, size: Size) -> Ref:
        terms = []
        for atoms, scale in sizes.terms_of(size):
            factors = [self.constant(scale)] if scale != 1 or not atoms else []
            terms.append(self._combined("multiply", [*factors, *map(self._atom, atoms)]))
        return self._combined("add", terms)

    def _combined(self, name: str, parts: Sequence[Ref]) -> Ref:
        return functools.reduce(lambda a, b: self.op(name, [a, b], INT64), parts)

    def _quotient(self, left: Size, right: Size) -> Ref:
        # A quotient of sizes is 0 where the divisor is.
        if sizes.bounds(right)[0] == 0:
            left, right = left * sizes.minimum(right, 1), sizes.maximum(right, 1)
        x, y = self.size(left), self.size(right)
        if min(sizes.bounds(left)[0], sizes.bounds(right)[0]) < 0:
            x = self._combined("subtract", [x, self._combined("floormod", [x, y])])
        return self._combined("divide", [x, y])

    def _atom(self, atom: Atom) -> Ref:
        if not isinstance(atom, Symbol):
            if atom.kind == "//":
                return self._quotient(atom.left, atom.right)
            name = {"min": "minimum", "max": "maximum"}[atom.kind]
            return self._combined(name, [self.size(atom.left), self.size(atom.right)])
        if (source := self._source(atom)) is None:
            raise UnsupportedError("a size in it is known only once it has run")
        return source()


def _once(out: Emitter, compute: Callable[[], Ref]) -> Callable[[], Ref]:
    """Computes when first asked, in the frame that is current now."""
    frame = out.frame

    @functools.cache
    def computed() -> Ref:
        with out.inside(frame):
            return compute()

    return computed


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
    made = FlatProperty(name, shape=[len(items)] if isinstance(value, list) else [])
    vectors: dict[type, list[Any]] = {bool: made.bools, int: made.ints, Long: made.longs}
    vectors |= {float: made.doubles, str: made.strings}
    for item in items:
        vectors[type(item)].append(item)
    return made
