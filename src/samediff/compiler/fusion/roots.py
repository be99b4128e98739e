"""Chooses the fusion roots: the values that are computed once, not inlined into each reader.

In `e = exp(x * 2); y = e / sum(e)`, the roots are `e` (read twice), the sum (not inlinable) and `y`
(an output). `x * 2` is inlined into `e`. A root gets a buffer only if something needs it in memory:
`grouping` may put a root in the same kernel as all its readers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from samediff import primitives as p
from samediff.compiler.fusion.overwrites import Overwrites, add_early_reads
from samediff.compiler.loop_ir.indexing import (
    changes_minor_axis,
    is_affine,
    is_append,
    under_prefixes,
)
from samediff.compiler.lowering import maths
from samediff.core.dtypes import FLOATS
from samediff.ir.value import Value, toposort
from samediff.primitives.blocks.interleaving import INTERLEAVE
from samediff.primitives.compiler_only import CONCAT_PART, CONTRACT
from samediff.primitives.quantization import QUANTIZE
from samediff.primitives.trees import DESCEND
from samediff.primitives.views import under_views
from samediff.primitives.windows import REDUCE_WINDOWS, WINDOWS
from samediff.shapes import sizes

# Bounds the size of one expression, and with it the depth of the recursion that builds it.
_MAX_INLINED = 48
_MAX_UNROLLED_INLINED = 320
# Arithmetic this short on scalars and indices is cheaper to repeat than to load.
_MAX_RECOMPUTED = 8
_MAX_UNROLLED = 25
# The cache lines of this many strided elements stay in the L1 cache from one row to the next.
_MAX_SHALLOW_K = 160
_ARITHMETIC = [f.primitive for f in (p.add, p.sub, p.mul, p.div)]


def is_program_input(value: Value) -> bool:
    """Whether the value is in memory before the program starts."""
    return value.primitive is p.PARAMETER or (value.primitive is p.CONSTANT and value.size != 1)


def is_looped_reduction(value: Value) -> bool:
    return value.primitive is p.REDUCE and not unrolled_terms(value)


def is_padding(value: Value) -> bool:
    """Whether the value only pads its input, which can then be stored straight into it."""
    return value.primitive in (p.PAD, CONCAT_PART) and set(value.attributes["steps"]) <= {1}


def is_inlinable(value: Value) -> bool:
    """Whether one element can be written as an expression of its index."""
    primitive = value.primitive
    if primitive is p.REDUCE:
        return unrolled_terms(value) > 0
    looks_up = primitive in (p.GATHER, DESCEND)
    return primitive.role in ("source", "view") or looks_up or maths.covers(primitive)


def is_plain_copy(root: Value) -> bool:
    """Whether a root only views memory that no fused kernel writes, so aliasing can share that."""
    source = under_prefixes(root)
    if source.primitive is p.UNDEFINED:
        return sizes.when_known(root.size) == "before"
    has_own_steps = source.primitive.role == "control" or source.primitive.overwrites is not None
    is_in_memory = has_own_steps or is_append(source) or is_program_input(source)
    return source is not root and root.size != 1 and is_in_memory


def unrolled_terms(reduction: Value) -> int:
    """The number of terms of a reduction that is fully unrolled, as in pooling; or else 0."""
    shape, axes = reduction.inputs[0].shape, reduction.attributes["axes"]
    terms = sizes.product(shape[axis] for axis in axes)
    keeps_minor_axis = any(size != 1 for size in shape[axes[-1] + 1 :])
    return terms if isinstance(terms, int) and terms <= _MAX_UNROLLED and keeps_minor_axis else 0


def is_opaque(value: Value) -> bool:
    """Whether the primitive has no form in the loop IR: it is a dense kernel or a host step."""
    if value.primitive in (p.REDUCE, p.MATMUL, CONTRACT, REDUCE_WINDOWS):
        return False
    return value.primitive.role not in ("custom_lowering", "control") and not is_inlinable(value)


def choose_fusion_roots(outputs: Sequence[Value], overwrites: Overwrites) -> list[Value]:
    """The fusion roots, in topological order."""
    order = [value for value in toposort(outputs) if not is_program_input(value)]
    roots = set(outputs)
    for value in order:
        # Bytes are cheaper to store than the wider numbers that they come from.
        if not is_inlinable(value) or value.primitive is QUANTIZE:
            roots.add(value)
        roots.update(_needed_in_memory(value))
    required = set(roots)
    _add_reused(order, roots)
    _drop_cheap_roots(order, roots, required)
    _add_oversized(order, roots)
    if overwrites:
        add_early_reads(order, roots, overwrites)
    return [value for value in order if value in roots]


def _needed_in_memory(value: Value) -> Sequence[Value]:
    if is_opaque(value) or value.primitive.role == "control" or value.primitive is INTERLEAVE:
        return value.inputs
    if value.primitive is p.RESHAPE and not is_affine(value):
        return value.inputs
    if value.primitive in (CONTRACT, REDUCE_WINDOWS):
        return [under_views(x) for x in value.inputs]
    if value.primitive is DESCEND:
        return [under_views(x) for x in value.inputs[2:]]
    return [under_views(value.inputs[0])] if value.primitive is p.GATHER else ()


def _add_reused(order: Sequence[Value], roots: set[Value]) -> None:
    """Add the values whose elements inlining would compute more than once."""
    cheap = _cheap_to_recompute(order)
    reads: Counter[Value] = Counter()
    in_place = {x for value in order if value.primitive is CONTRACT for x in _shallow_views(value)}
    for value in reversed(order):
        is_free = value.primitive.role == "view" or value.primitive is p.UNDEFINED
        if reads[value] > 1 and not is_free and value not in cheap:
            roots.add(value)
        # Strided loads are slow, so transpose once rather than in every window.
        if (
            value.primitive is WINDOWS
            and value not in in_place
            and changes_minor_axis(value.inputs[0])
        ):
            roots.add(value.inputs[0])
        times = 1 if value in roots else reads[value]
        for x in set(value.inputs):
            reads[x] += times + _is_read_repeatedly(x, value)


def _shallow_views(contraction: Value) -> Iterator[Value]:
    """The views in the left operand, if K is so short that their layout does not matter.

    The kernel loads that operand one element at a time, as in a first convolution of an image.
    """
    x = contraction.inputs[0]
    depth = sizes.product(x.shape[-contraction.attributes["depth"] :])
    is_shallow = sizes.bounds(depth)[1] <= _MAX_SHALLOW_K and x.dtype == contraction.dtype
    while x.primitive.role == "view" and is_shallow:
        yield x
        (x,) = x.inputs


def _drop_cheap_roots(order: Sequence[Value], roots: set[Value], required: set[Value]) -> None:
    """Inline optional roots that are a single arithmetic instruction on another root.

    So too on small arrays that are broadcast, as in the differences between all pairs of points.
    """
    for value in order:
        is_optional = value in roots and value not in required
        if is_optional and value.primitive in _ARITHMETIC and value.dtype in FLOATS:
            arrays = [x for x in value.inputs if under_views(x).size != 1]
            is_outer = len(arrays) == 2 and all(x.primitive is p.BROADCAST for x in arrays)
            if is_outer or (len(arrays) == 1 and arrays[0] in roots):
                roots.remove(value)


def _is_read_repeatedly(x: Value, reader: Value) -> bool:
    if reader.primitive.indexed_by is not None:
        return x is reader.inputs[reader.primitive.indexed_by] and reader.inputs[0].ndim > 1
    return reader.primitive in (p.BROADCAST, WINDOWS)


def _cheap_to_recompute(order: Sequence[Value]) -> dict[Value, int]:
    """The short expressions of scalars and indices, with their numbers of operations."""
    lengths: dict[Value, int] = {}
    for value in order:
        known = [0 if is_program_input(x) and x.size == 1 else lengths.get(x) for x in value.inputs]
        is_cheap = value.size == 1 or maths.is_simple(value.primitive)
        if (
            is_inlinable(value)
            and value.primitive is not p.REDUCE
            and is_cheap
            and None not in known
        ):
            length = sum(filter(None, known)) + (value.primitive.role not in ("source", "view"))
            if length <= _MAX_RECOMPUTED:
                lengths[value] = length
    return lengths


def _add_oversized(order: Sequence[Value], roots: set[Value]) -> None:
    """Add roots wherever an inlined expression would grow too large."""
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
