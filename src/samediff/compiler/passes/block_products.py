"""Multiplies by a matrix of blocks, and looks up its rows, without decoding all of it.

    %1 = decode_blocks %w format=q4_0              %1 = interleave %w
    %2 = matmul %x (transpose %1)       becomes    %2 = contract %x %1 blocks=q4_0

The product, its gradient and any look-up all read the one interleaved copy.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import COPY
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.ir.traversal import walk
from samediff.ir.value import Value
from samediff.primitives import blocks
from samediff.primitives.blocks import DECODE
from samediff.primitives.blocks.interleaving import (
    INTERLEAVE,
    has_kernels,
    interleave,
    rows_of,
    units_of,
)
from samediff.primitives.compiler_only import CONTRACT, BlockMatrix
from samediff.shapes import sizes

_PRODUCTS, _EXPANSION = RewriteSet(), RewriteSet()


def form_block_products(outputs: Sequence[Value]) -> list[Value]:
    return simplify(outputs, _PRODUCTS) if _has_blocks(outputs) else list(outputs)


def expand_blocks(outputs: Sequence[Value]) -> list[Value]:
    """Decodes in plain primitives what no product has taken: looked-up rows, or else all."""
    if not _has_blocks(outputs):
        return list(outputs)
    interleaved = {x.inputs[0]: x for x in walk(outputs) if x.primitive is INTERLEAVE}
    look_ups = RewriteSet()

    @look_ups.on(p.GATHER)
    def decode_after_looking_up(value: Value) -> Value | None:
        matrix, indices = value.inputs
        if matrix.primitive is not DECODE or value.attributes["axis"]:
            return None
        rows, format, planes = p.reshape(indices, (indices.size,)), matrix.attributes["format"], []
        for number, x in enumerate(matrix.inputs):
            is_shared = (x.inputs[0] if x.primitive is p.RESHAPE else x) in interleaved
            planes.append(
                rows_of(interleave(x, units_of(format, number)), rows)
                if is_shared and _is_fixed(matrix)
                else p.gather(x, rows, 0)
            )
        return p.reshape(blocks.expanded(*planes, **matrix.attributes), value.shape)

    return simplify(simplify(outputs, look_ups), _EXPANSION)


def _has_blocks(outputs: Sequence[Value]) -> bool:
    return any(x.primitive is DECODE for x in walk(outputs))


def _is_fixed(matrix: Value) -> bool:
    is_static = all(isinstance(size, int) for size in (*matrix.shape, *matrix.inputs[0].shape))
    return is_static and has_kernels(matrix.attributes["format"])


def _decoded(x: Value) -> Value | None:
    matrix = x.inputs[0] if x.primitive is p.TRANSPOSE else x
    return matrix if matrix.primitive is DECODE and _is_fixed(matrix) else None


@_PRODUCTS.on(p.MATMUL)
def as_block_product(matmul: Value) -> Value | None:
    a, b = matmul.inputs
    if (matrix := _decoded(b)) is None:
        return (
            None
            if _decoded(a) is None
            else p.swap_last_axes(p.matmul(*map(p.swap_last_axes, (b, a))))
        )
    # The kernels read the left operand as whole rows.
    if (a.inputs[0] if a.primitive is p.RESHAPE else a).primitive.role == "view":
        a = Value(COPY, (a,), a.dtype, a.shape, {})
    format = matrix.attributes["format"]
    planes = (interleave(x, units_of(format, i)) for i, x in enumerate(matrix.inputs))
    rows, columns = (sizes.evaluate(size, {}) for size in matrix.shape)
    operand = BlockMatrix(format, rows, columns, matrix is b, matrix.attributes["rounds"])
    attributes = {"batch": 0, "depth": 1, "shape": matmul.shape, "blocks": operand}
    return Value(CONTRACT, (a, *planes), matmul.dtype, matmul.shape, attributes)


@_EXPANSION.on(DECODE)
def expand(matrix: Value) -> Value:
    return blocks.expanded(*matrix.inputs, **matrix.attributes)
