"""Lowers the walk down a decision tree to a loop within one element's expression."""

from __future__ import annotations

from collections.abc import Callable

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.indexing import Position
from samediff.core.dtypes import INT32, INT64
from samediff.ir.value import Value


def leaf_reached(
    walk: Value, position: Position, element: Callable[[Value, Position], Expr]
) -> Expr:
    """Lanes that have reached their leaves idle until all have."""
    roots, rows, x, nodes, splits = walk.inputs

    def step(at: Expr, row: Expr, last_node: Expr, last_column: Expr) -> list[Expr]:
        here = _clamped(at, last_node)
        code, left, right = (element(nodes, (here, Index(column))) for column in range(3))
        value = element(x, (Index(computed=((row, 1),)), _clamped(code >> 1, last_column)))
        goes_left = (value <= element(splits, (here,))) | (value.is_nan() & (code & 1).equals(1))
        child = ir.select(goes_left, left, right)
        later = ir.select((child > at) | (child < 0), child, -1)
        return [later, row, last_node, last_column]

    # What does not change is in the state too, since a loop sees nothing else of its position.
    limits = (ir.index_value(Index(n - 1)).to(INT32) for n in (nodes.shape[0], x.shape[1]))
    start = element(roots, position), element(rows, position), *limits
    return ir.iterate(start, lambda at, *_: at >= 0, step)[0]


def _clamped(number: Expr, last: Expr) -> Index:
    number = ir.select(number < last, number, last)
    return Index(computed=((ir.select(number > 0, number, 0).to(INT64), 1),))
