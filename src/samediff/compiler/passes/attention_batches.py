"""Sinks the reshapes that merge batch axes, so that attention has one batch shape throughout.

    exp(reshape(x, [batch * heads, q, k]))    becomes    reshape(exp(x), [batch * heads, q, k])

Models change between the two forms to add a mask, which would hide the pattern from `attention.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.ir.value import Value, toposort
from samediff.shapes import sizes


def merges_batch(value: Value) -> bool:
    """Whether it is a reshape that only merges the batch axes of a batch of matrices."""
    # `view_of_splat` moves the reshape of one element the other way.
    if value.primitive is not p.RESHAPE or value.size == 1:
        return False
    fine, coarse = value.inputs[0].shape, value.shape
    same_batch = sizes.product(fine[:-2]) == sizes.product(coarse[:-2])
    return len(fine) > len(coarse) > 2 and fine[-2:] == coarse[-2:] and same_batch


def unmerge_batch_axes(outputs: Sequence[Value]) -> list[Value]:
    kinds = {x.primitive for x in toposort(outputs) if x.primitive.role == "elementwise"}
    kinds |= {p.MATMUL, p.REDUCE, p.BROADCAST}
    rewrites = RewriteSet()
    rewrites.on(*kinds)(_compute_before_merging)
    return simplify(outputs, rewrites)


def _compute_before_merging(value: Value) -> Value | None:
    merged = next(filter(merges_batch, value.inputs), None)
    if merged is None or any(x.shape[:-2] != value.shape[:-2] for x in value.inputs):
        return None
    batch = merged.inputs[0].shape[:-2]
    inputs = tuple(p.reshape(x, (*batch, *x.shape[-2:])) for x in value.inputs)
    shape = (*batch, *value.shape[-2:])
    if value.primitive is p.BROADCAST:
        fine = broadcast_view(inputs[0], shape)
    elif value.primitive is not p.REDUCE:
        fine = Value(value.primitive, inputs, value.dtype, shape, value.attributes)
    elif value.attributes["axes"] == (value.ndim - 1,):
        fine = p.reduce(value.attributes["kind"], inputs[0], [len(shape) - 1])
    else:
        return None
    return p.reshape(fine, value.shape)
