"""Writes outer products, and repeated products of tiny matrices, as elementwise products and sums.

    %2: [n, 3, 3] = matmul %0 %1    becomes    %2: [n, 3, 3, 3] = mul (broadcast %0) (broadcast %1)
                                               %3 = reduce %2 kind=sum axes=[2]

Those fuse with their neighbours, while a matmul kernel takes longer to set up than to multiply.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.compiler.passes.simplify import simplify
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.ir.traversal import Remap, rebuild, walk, with_bodies_rewritten
from samediff.ir.value import Value, toposort
from samediff.primitives.compiler_only import TILED_REGION
from samediff.primitives.control_flow import COND

_MAX_DEPTH, _MAX_TERMS = 8, 256


def expand_small_products(outputs: Sequence[Value]) -> list[Value]:
    if not any(_is_small(x, in_loop=True) for x in walk(outputs)):
        return list(outputs)
    return simplify(_expanded(outputs, in_loop=False))


def _expanded(outputs: Sequence[Value], in_loop: bool) -> list[Value]:
    def remake(value: Value, remap: Remap) -> Value:
        inputs = remap(value.inputs)
        if _is_small(value, in_loop):
            with value.blame.active() if value.blame else nullcontext():
                return _sum_of_products(*inputs)
        if value.primitive is TILED_REGION:
            return value.with_inputs(inputs)
        within = functools.partial(_expanded, in_loop=in_loop or value.primitive is not COND)
        return with_bodies_rewritten(value, inputs, within)

    return rebuild(toposort(outputs), outputs, remake)


def _is_small(value: Value, in_loop: bool) -> bool:
    if value.primitive is not p.MATMUL or value.dtype not in (FLOAT32, FLOAT64):
        return False
    a, b = value.inputs
    (rows, depth), is_batched = a.shape[-2:], b.ndim > 2
    terms = rows * depth * b.shape[-1]
    if not (isinstance(terms, int) and isinstance(depth, int)) or depth == 1:
        return depth == 1
    is_repeated = is_batched or (in_loop and a.ndim == 2)
    return is_repeated and depth <= _MAX_DEPTH and terms <= _MAX_TERMS


def _sum_of_products(a: Value, b: Value) -> Value:
    *batch, rows, depth = a.shape
    shape, columns = (*a.shape, b.shape[-1]), b.shape[-1]
    left = p.reshape(a, (*a.shape, 1))
    right = p.reshape(b, (*(batch if b.ndim > 2 else [1] * len(batch)), 1, depth, columns))
    terms = broadcast_view(left, shape) * broadcast_view(right, shape)
    # A sum starts from 0, and so is never -0.0.
    total = terms + 0 if depth == 1 else p.reduce("sum", terms, [a.ndim - 1])
    return p.reshape(total, (*batch, rows, columns))
