"""Matmuls whose operands may have several axes of rows and of depth.

A reshape that merges the axes of a view needs a copy, such as all the patches of a convolution.
A contraction walks the unmerged axes instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.compiler.views import split_axes
from samediff.core import sizes
from samediff.core.dtypes import Array
from samediff.core.sizes import Shape, Size
from samediff.primitives.value import Primitive, Value

_SMALL_RESULT = 1 << 15


def _reference(a: Array, b: Array, batch: int, depth: int, shape: Sequence[int]) -> Array:
    leading, length = b.shape[:batch], int(np.prod(b.shape[batch:-1]))
    rows = int(np.prod(a.shape[batch:-depth]))
    matrices = a.reshape(*leading, rows, length), b.reshape(*leading, length, b.shape[-1])
    return np.reshape(p.MATMUL.reference(*matrices), shape)


# (batch..., rows..., depth...) times (batch..., depth..., columns). The rows come out in any shape.
CONTRACT = Primitive("contract", "other", _reference, None)


def as_contraction(matmul: Value) -> Value:
    (a, a_parts), (b, b_parts) = map(_unmerged, matmul.inputs)
    batch, columns = matmul.inputs[1].shape[:-2], matmul.shape[-1]
    rows = [size for part in a_parts[len(batch) : -1] for size in part]
    depth = a_parts[-1] if len(a_parts[-1]) > 1 else b_parts[-2] or (1,)
    operands = p.reshape(a, (*batch, *rows, *depth)), p.reshape(b, (*batch, *depth, columns))
    return CONTRACT.apply(
        operands, matmul.dtype, matmul.shape, batch=len(batch), depth=len(depth), shape=matmul.shape
    )


def depth_blocks(contraction: Value) -> Size:
    """Into how many parts a long depth is cut, so that threads can share a small result."""
    (_, b), count = contraction.inputs, contraction.size
    if contraction.attributes["batch"] or not isinstance(count, int) or count > _SMALL_RESULT:
        return 1
    columns, depth = contraction.shape[-1], sizes.product(b.shape[:-1])
    # The parts' results must stay small beside the operands.
    worthwhile = depth * (count // columns + columns) // (8 * count)
    return sizes.maximum(sizes.minimum(sizes.minimum(depth // 2048, worthwhile // 2), 32) * 2, 1)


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
