"""Gives attention one batch shape throughout, for `attention.py` to match.

    exp(reshape(x, [batch * heads, q, k]))    becomes    reshape(exp(x), [batch * heads, q, k])

Models change between the two forms to add a mask. And where all heads share one matrix of keys or
of values, it is broadcast.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.ir.value import Value, toposort
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape


def _merges_batch(value: Value) -> bool:
    """Whether it is a reshape that only merges the batch axes of a batch of matrices."""
    # `view_of_splat` moves the reshape of one element the other way.
    if value.primitive is not p.RESHAPE or value.size == 1:
        return False
    fine, coarse = value.inputs[0].shape, value.shape
    same_batch = sizes.product(fine[:-2]) == sizes.product(coarse[:-2])
    return len(fine) > len(coarse) > 2 and fine[-2:] == coarse[-2:] and same_batch


def _score_shapes(order: Sequence[Value]) -> set[Shape]:
    """The matrices of batched powers whose columns look like positions rather than features."""
    shapes = (x.shape[-2:] for x in order if x.primitive is p.exp.primitive and x.ndim > 2)
    return {x for x in shapes if x[-1] == x[-2] or not isinstance(x[-1], int)}


def hides_batch_axes(order: Sequence[Value]) -> bool:
    if not any(x.primitive is p.exp.primitive for x in order):
        return False
    shapes = _score_shapes(order)
    return any(_merges_batch(x) or _shares_matrix(x, shapes) for x in order)


def restore_batch_axes(outputs: Sequence[Value]) -> list[Value]:
    order = toposort(outputs)
    kinds = {x.primitive for x in order if x.primitive.role == "elementwise"}
    kinds |= {p.MATMUL, p.REDUCE, p.BROADCAST}
    rewrites = RewriteSet()
    rewrites.on(*kinds)(_compute_before_merging)
    rewrites.on(p.MATMUL)(functools.partial(_batched_matmul, _score_shapes(order)))
    return simplify(outputs, rewrites)


def _shares_matrix(value: Value, shapes: set[Shape]) -> bool:
    is_shared = value.primitive is p.MATMUL and value.inputs[1].ndim < value.ndim
    return is_shared and not shapes.isdisjoint((value.shape[-2:], value.inputs[0].shape[-2:]))


def _batched_matmul(shapes: set[Shape], value: Value) -> Value | None:
    a, b = value.inputs
    if _shares_matrix(value, shapes):
        matrix = p.reshape(b, (*[1] * (a.ndim - 2), *b.shape))
        return p.matmul(a, broadcast_view(matrix, (*a.shape[:-2], *b.shape)))
    if value.ndim != 2 or a.primitive is not p.TRANSPOSE:
        return None
    # The gradient of a shared matrix is one product over the rows of all heads.
    for x in (*a.inputs, b):
        fine = x.inputs[0].shape if x.primitive is p.RESHAPE else ()
        if len(fine) > 2 and fine[-2:] in shapes and fine[-1] == x.shape[-1]:
            left, right = (p.reshape(y, (*fine[:-1], y.shape[-1])) for y in (*a.inputs, b))
            terms = p.matmul(p.swap_last_axes(left), right)
            return p.reshape(p.reduce("sum", terms, range(terms.ndim - 2)), value.shape)
    return None


def _compute_before_merging(value: Value) -> Value | None:
    merged = next(filter(_merges_batch, value.inputs), None)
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
