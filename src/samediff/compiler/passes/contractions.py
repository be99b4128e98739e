"""Turns each matmul into a contraction, whose operands may have several axes for M and for K.

    %1: [n, h, w, 3, 3, c] = windows %0
    %2: [n * h * w, 9 * c] = reshape %1    becomes    %3 = contract %1 (reshape %w) depth=3
    %3 = matmul %2 %w

A reshape that merges the axes of a view needs a copy, here of all the patches of a convolution.
A contraction walks the unmerged axes instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import split_axes
from samediff.compiler.passes.layout import transpose_small_operands_once
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.ir.value import Value, toposort
from samediff.primitives.compiler_only import CONTRACT
from samediff.shapes.sizes import Shape

_REWRITES = RewriteSet()
_REWRITES.on()(transpose_small_operands_once)


def form_contractions(outputs: Sequence[Value]) -> list[Value]:
    if not any(x.primitive in (p.MATMUL, p.TRANSPOSE) or x.regions for x in toposort(outputs)):
        return list(outputs)
    return simplify(outputs, _REWRITES)


@_REWRITES.on(p.MATMUL)
def as_contraction(matmul: Value) -> Value:
    (a, a_parts), (b, b_parts) = map(_unmerged, matmul.inputs)
    batch, columns = matmul.inputs[1].shape[:-2], matmul.shape[-1]
    rows = [size for part in a_parts[len(batch) : -1] for size in part]
    depth = a_parts[-1] if len(a_parts[-1]) > 1 else b_parts[-2] or (1,)
    operands = p.reshape(a, (*batch, *rows, *depth)), p.reshape(b, (*batch, *depth, columns))
    return CONTRACT.apply(
        operands, matmul.dtype, matmul.shape, batch=len(batch), depth=len(depth), shape=matmul.shape
    )


def _unmerged(x: Value) -> tuple[Value, list[Shape]]:
    """A view with x's elements in x's order, and the sizes that each axis of x is split into."""
    if x.primitive is p.TRANSPOSE:
        fine, parts = _unmerged(x.inputs[0])
        starts, order = np.cumsum([0, *map(len, parts)]), x.attributes["axes"]
        axes = [axis for part in order for axis in range(starts[part], starts[part + 1])]
        return p.transpose(fine, axes), [parts[part] for part in order]
    if x.primitive is p.RESHAPE and x.inputs[0].primitive.role == "view":
        (source,) = x.inputs
        if runs := split_axes(x.shape, source.shape):
            parts = [source.shape[run] for run in runs]
            return p.reshape(source, [size for part in parts for size in part]), parts
    return x, [(size,) for size in x.shape]
