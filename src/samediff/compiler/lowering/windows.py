"""Lowers a window reduction and its epilogue to a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.compiler.loop_ir.expr import Access, Expr, Index
from samediff.compiler.loop_ir.indexing import Position, position_in, window_source_position
from samediff.compiler.loop_ir.steps import (
    Bound,
    Provenance,
    Store,
    WindowKernel,
    indices,
    merge_axes,
)
from samediff.compiler.lowering.custom.store_builder import loop_axes
from samediff.primitives import Value
from samediff.primitives.reductions import accumulator_type


def window_total(root: Value) -> Expr:
    """The kernel's accumulator. A convolution sums in its operands' type, as a matmul does."""
    kind, is_weighted = root.attributes["kind"], len(root.inputs) > 1
    return Expr(
        "reduce", root.dtype if is_weighted else accumulator_type(kind, root.dtype), (), kind
    )


def window_kernel(
    ops: Provenance,
    root: Value,
    total: Expr,
    stores: Sequence[Store],
    locate: Callable[[Value, Position], Access],
) -> WindowKernel:
    (x, *factors), attributes = root.inputs, root.attributes
    shape, starts = attributes["extents"], attributes["starts"]
    axes, here = loop_axes(shape), position_in(shape, range(len(shape)))
    in_padded = window_source_position(here, attributes["window_spec"], x.ndim)
    source = locate(x, tuple(at + Index(-n) for at, n in zip(in_padded, starts, strict=True)))
    weights = locate(factors[0], here) if factors else None
    rows = zip(in_padded, starts, x.shape, attributes["padded"], strict=True)
    # An axis needs no bound if it is neither padded nor windowed, and so can merge with others.
    bounds = [
        Bound(at, start, n) for at, start, n, padded in rows if n != padded or len(at.strides) > 1
    ]
    used = [*(each.index for each in (source, weights) if each), *(b.position for b in bounds)]
    split = len(loop_axes(root.shape))
    kept = merge_axes(axes[:split], [*used, *indices(stores)])
    return WindowKernel(
        ops, kept, axes[split:], source, bounds, attributes["fill"], weights, total, stores
    )
