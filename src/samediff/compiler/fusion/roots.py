"""Chooses the roots: the values that are computed once, rather than wherever they are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import is_affine, moves_lanes
from samediff.compiler.lowering import maths
from samediff.core.dtypes import FLOATS
from samediff.ir.value import Value, toposort
from samediff.primitives.compiler_only import CONCAT_PART, CONTRACT
from samediff.primitives.windows import WINDOWS
from samediff.shapes import sizes

# Bounds the size of one expression, and with it the depth of the recursion that builds it.
_MAX_INLINED = 48
_MAX_UNROLLED_INLINED = 320
# Arithmetic this short on scalars and indices is cheaper to repeat than to load.
_MAX_REPEATED = 8
_MAX_UNROLLED = 25
_RESCALINGS = [f.primitive for f in (p.add, p.sub, p.mul, p.div)]


def is_given(value: Value) -> bool:
    """Whether the value is in memory before the program starts."""
    return value.primitive is p.PARAMETER or (value.primitive is p.CONSTANT and value.size != 1)


def is_looped_reduction(value: Value) -> bool:
    return value.primitive is p.REDUCE and not unrolled_terms(value)


def is_padding(value: Value) -> bool:
    """Whether it only surrounds its input, which can therefore be stored straight into it."""
    return value.primitive in (p.EMBED, CONCAT_PART) and set(value.attributes["steps"]) <= {1}


def is_inlinable(value: Value) -> bool:
    """Whether one element can be written as an expression of its index."""
    primitive = value.primitive
    if primitive is p.REDUCE:
        return unrolled_terms(value) > 0
    return primitive.role in ("source", "view") or primitive is p.GATHER or maths.covers(primitive)


def unrolled_terms(reduction: Value) -> int:
    """The length of a reduction that is written out term by term, as a pooling's is; or else 0."""
    shape, axes = reduction.inputs[0].shape, reduction.attributes["axes"]
    terms = sizes.product(shape[axis] for axis in axes)
    keeps_lanes = any(size != 1 for size in shape[axes[-1] + 1 :])
    return terms if isinstance(terms, int) and terms <= _MAX_UNROLLED and keeps_lanes else 0


def runs_on_host(value: Value) -> bool:
    if value.primitive in (p.REDUCE, p.MATMUL, CONTRACT):
        return False
    return value.primitive.role not in ("assembled", "control") and not is_inlinable(value)


def choose_roots(outputs: Sequence[Value]) -> list[Value]:
    """The roots, each after those that it reads."""
    order = [value for value in toposort(outputs) if not is_given(value)]
    roots = set(outputs)
    for value in order:
        if not is_inlinable(value):
            roots.add(value)
        roots.update(_needed_in_memory(value))
    required = set(roots)
    _add_shared(order, roots)
    _drop_derivable(order, roots, required)
    _add_oversized(order, roots)
    return [value for value in order if value in roots]


def _needed_in_memory(value: Value) -> Sequence[Value]:
    if runs_on_host(value) or value.primitive.role == "control":
        return value.inputs
    if value.primitive is p.RESHAPE and not is_affine(value):
        return value.inputs
    if value.primitive is CONTRACT:
        return [_under_views(x) for x in value.inputs]
    return [_under_views(value.inputs[0])] if value.primitive is p.GATHER else ()


def _under_views(value: Value) -> Value:
    while value.primitive.role == "view":
        (value,) = value.inputs
    return value


def _add_shared(order: Sequence[Value], roots: set[Value]) -> None:
    """Add what inlining would compute more than once for an element."""
    repeatable = _repeatable(order)
    reads: Counter[Value] = Counter()
    for value in reversed(order):
        is_view = value.primitive.role == "view"
        if reads[value] > 1 and not is_view and value not in repeatable:
            roots.add(value)
        # Picking elements one by one is slow enough to be done only once.
        if value.primitive is WINDOWS and moves_lanes(value.inputs[0]):
            roots.add(value.inputs[0])
        times = 1 if value in roots else reads[value]
        for x in set(value.inputs):
            reads[x] += times + _is_stretched(x, value)


def _drop_derivable(order: Sequence[Value], roots: set[Value], required: set[Value]) -> None:
    """One instruction on another root is not worth an array of its own."""
    for value in order:
        is_optional = value in roots and value not in required
        if is_optional and value.primitive in _RESCALINGS and value.dtype in FLOATS:
            arrays = [x for x in value.inputs if _under_views(x).size != 1]
            if len(arrays) == 1 and arrays[0] in roots:
                roots.remove(value)


def _is_stretched(x: Value, reader: Value) -> bool:
    if reader.primitive.indexed_by is not None:
        return x is reader.inputs[reader.primitive.indexed_by] and reader.inputs[0].ndim > 1
    return reader.primitive in (p.BROADCAST, WINDOWS)


def _repeatable(order: Sequence[Value]) -> dict[Value, int]:
    """The short expressions of scalars and indices, with their lengths."""
    lengths: dict[Value, int] = {}
    for value in order:
        known = [0 if is_given(x) and x.size == 1 else lengths.get(x) for x in value.inputs]
        is_cheap = value.size == 1 or maths.is_simple(value.primitive)
        if (
            is_inlinable(value)
            and value.primitive is not p.REDUCE
            and is_cheap
            and None not in known
        ):
            length = sum(filter(None, known)) + (value.primitive.role not in ("source", "view"))
            if length <= _MAX_REPEATED:
                lengths[value] = length
    return lengths


def _add_oversized(order: Sequence[Value], roots: set[Value]) -> None:
    inlined: dict[Value, int] = {}
    for value in order:
        size = sum(inlined.get(x, 0) for x in set(value.inputs))
        size += value.primitive.role not in ("source", "view")
        if value.primitive is p.REDUCE and (terms := unrolled_terms(value)):
            if size * terms > _MAX_UNROLLED_INLINED:
                roots.add(value.inputs[0])
                size = 1
            size *= terms
        if size > _MAX_INLINED:
            roots.add(value)
        if value not in roots:
            inlined[value] = size
