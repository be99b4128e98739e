"""Puts off merging batch axes, so that work on (batch * heads, ...) is done on (batch, heads, ...).

Attention that changes between the two forms, as to add a mask, then has one form throughout.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.rewrites import stretch
from samediff.compiler.simplify import simplify
from samediff.core import sizes
from samediff.primitives.value import Value, values_behind


def merges_batch(value: Value) -> bool:
    if value.primitive is not p.RESHAPE:
        return False
    fine, coarse = value.inputs[0].shape, value.shape
    same_batch = sizes.product(fine[:-2]) == sizes.product(coarse[:-2])
    return len(fine) > len(coarse) > 2 and fine[-2:] == coarse[-2:] and same_batch


def with_fine_batches(outputs: Sequence[Value]) -> list[Value]:
    kinds = {x.primitive for x in values_behind(outputs) if x.primitive.role == "elementwise"}
    kinds |= {p.MATMUL, p.REDUCE, p.BROADCAST}
    return simplify(outputs, {kind: [_compute_before_merging] for kind in kinds})


def _compute_before_merging(value: Value) -> Value | None:
    merged = next(filter(merges_batch, value.inputs), None)
    if merged is None or any(x.shape[:-2] != value.shape[:-2] for x in value.inputs):
        return None
    batch = merged.inputs[0].shape[:-2]
    inputs = tuple(p.reshape(x, (*batch, *x.shape[-2:])) for x in value.inputs)
    shape = (*batch, *value.shape[-2:])
    if value.primitive is p.BROADCAST:
        fine = stretch(inputs[0], shape)
    elif value.primitive is not p.REDUCE:
        fine = Value(value.primitive, inputs, value.dtype, shape, value.attributes)
    elif value.attributes["axes"] == (value.ndim - 1,):
        fine = p.reduce(value.attributes["kind"], inputs[0], [len(shape) - 1])
    else:
        return None
    return p.reshape(fine, value.shape)
