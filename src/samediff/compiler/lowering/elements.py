"""Lowers one element of a value to a loop IR expression, inlining its producers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.indexing import Position, flatten, source_position
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.trees import leaf_reached
from samediff.core.dtypes import FLOAT32, UINT32, working_type
from samediff.primitives import Value
from samediff.primitives.reductions import accumulator_type
from samediff.primitives.trees import DESCEND
from samediff.primitives.windows import WINDOWS
from samediff.shapes.sizes import evaluate


class Lowering:
    """Inlines every value but the fusion roots, which `read(root, flat index)` supplies."""

    def __init__(self, roots: Container[Value], read: Callable[[Value, Index], Expr]) -> None:
        self._roots, self._read = roots, read
        self._elements: dict[tuple[Value, Position | Index], Expr] = {}
        self.inlined: list[Value] = []

    def element(self, value: Value, position: Position) -> Expr:
        value, where = self.locate(value, position)
        if (value, where) not in self._elements:
            expr = (
                self._read(value, where) if isinstance(where, Index) else self.compute(value, where)
            )
            self._elements[value, where] = expr
        return self._elements[value, where]

    def locate(self, value: Value, position: Position) -> tuple[Value, Position | Index]:
        """Look through views to their source. A source in memory comes with a flat index."""
        while not self._in_memory(value):
            if value.primitive.role != "view":
                return value, position
            (source,) = value.inputs
            if value.primitive is p.RESHAPE and self._in_memory(source):
                return source, flatten(position, value.shape)
            value, position = source, source_position(value, position)
        return value, flatten(position, value.shape)

    def compute(self, value: Value, position: Position) -> Expr:
        """The element from the value's own inputs, even if the value is a root."""
        primitive = value.primitive
        if primitive.role == "source":
            return _source_element(value, position)
        if primitive is p.RESHAPE and self._in_memory(value.inputs[0]):
            return self._read(value.inputs[0], flatten(position, value.shape))
        if primitive.role == "view":
            return self.element(value.inputs[0], source_position(value, position))
        self.inlined.append(value)
        if primitive is p.GATHER:
            table, indices = value.inputs
            return self.element(table, self.indexed(value, indices, position))
        if primitive is DESCEND:
            return leaf_reached(value, position, self.element)
        if primitive is p.REDUCE:
            return self._unrolled(value, position)
        return maths.element(value, [self.element(x, position) for x in value.inputs])

    def _unrolled(self, reduction: Value, position: Position) -> Expr:
        (x,), kind, axes = (
            reduction.inputs,
            reduction.attributes["kind"],
            reduction.attributes["axes"],
        )
        acc_type = accumulator_type(kind, x.dtype)
        if kind == "sum" and _is_convolution(x):
            acc_type = working_type(x.dtype)  # as in a matmul
        choices = [
            [Index(i) for i in range(evaluate(x.shape[axis], {}))] if axis in axes else [at]
            for axis, at in enumerate(position)
        ]
        terms = [
            maths.cast(self.element(x, at), x.dtype, acc_type) for at in itertools.product(*choices)
        ]
        # Starting from 0 makes a sum of negative zeros positive, as in the loops.
        start = [ir.literal(0, acc_type)] * (kind == "sum")
        total = functools.reduce(functools.partial(maths.combine, kind), [*start, *terms])
        return maths.cast(total, acc_type, x.dtype)

    def indexed(self, value: Value, indices: Value, position: Position) -> Position:
        """Map a position in the gathered or scattered elements to its position in the table."""
        start = value.attributes["axis"]
        end = start + indices.ndim
        picked = Index(computed=((self.element(indices, position[start:end]), 1),))
        return (*position[:start], picked, *position[end:])

    def _in_memory(self, value: Value) -> bool:
        return value in self._roots or is_program_input(value)


def _is_convolution(terms: Value) -> bool:
    factors = [x.inputs[0] if x.primitive is p.RESHAPE else x for x in terms.inputs]
    return terms.primitive is p.mul.primitive and any(x.primitive is WINDOWS for x in factors)


def _source_element(value: Value, position: Position) -> Expr:
    if value.primitive is p.IOTA:
        return ir.index_value(position[0])
    if value.primitive is p.UNDEFINED:
        return ir.literal(0, ir.storage_type(value.dtype))
    contents = value.attributes["known_value"]
    if value.primitive is p.CONSTANT:
        storage = ir.storage_type(value.dtype)
        if storage == FLOAT32 and contents != contents:  # a Python float would change its bits
            return ir.literal(contents.view(UINT32).item(), UINT32).bits_as(FLOAT32)
        return ir.literal(contents.reshape(1).view(storage).item(), storage)
    chosen, *others = (ir.index_value(Index(size)) for size in contents.flat)
    flat_index = ir.index_value(flatten(position, value.shape))
    for number, other in enumerate(others, 1):
        chosen = ir.select(flat_index.equals(number), other, chosen)
    return chosen.to(value.dtype)
