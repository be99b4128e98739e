"""Sorting and set membership."""

from __future__ import annotations

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64, FLOATS, INT64, UINT64
from samediff.formats.export.decompositions import ScanResults, is_nan
from samediff.formats.onnx.export.calls import like, operator_results
from samediff.formats.onnx.export.rules.reductions import in_signed_order
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.ops.ordering import gathered_in_order
from samediff.primitives.cumulative import cumulate
from samediff.primitives.loops import scan
from samediff.primitives.ordering import sorted_positions
from samediff.primitives.scatters import scatter
from samediff.shapes.sizes import Size


@rule("argsort")
def _argsort(out: Value, x: Value, axis: int, descending: bool, count: Size) -> Value:
    def first(keys: Value, count: Size) -> Value:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        types = [(keys.dtype, shape), (INT64, shape)]
        inputs = [keys, p.from_sizes([count])]
        return operator_results("TopK", inputs, types, axis=axis, largest=int(descending))[1]

    if x.dtype not in FLOATS:
        return first(in_signed_order(x) if x.dtype == UINT64 else x, count)
    # TopK is stable, but does not order NaN. A narrower NaN can map to a float64 above all others.
    keys = p.cast(x, FLOAT64)
    if x.dtype != FLOAT64:
        return first(p.select(is_nan(x), np.inf, p.minimum(keys, 1e300)), count)
    order = first(p.select(is_nan(x), 0, keys), x.shape[axis])
    missing = is_nan(like(x, "GatherElements", x, order, axis=axis))
    return like(out, "GatherElements", order, first(missing, count), axis=axis)


@rule("sort")
def _sort(out: Value, x: Value, axis: int, descending: bool) -> Value:
    return gathered_in_order(x, axis, descending)


@rule("row_order")
def _row_order(out: Value, rows: Value) -> Value:
    def by_column(carries: list[Value], columns: list[Value]) -> ScanResults:
        (order,) = carries
        return [p.gather(order, sorted_positions(p.gather(columns[0], order, 0), 0), 0)], []

    columns = p.swap_last_axes(rows)
    return scan(by_column, [p.iota(rows.shape[0])], [columns], reverse=True)[0][0]


@rule("is_in")
def _is_in(out: Value, x: Value, pool: Value) -> Value:
    # Sorted together, equal elements form runs. An element is found if its run has a pool member.
    both = p.concat([p.reshape(x, (x.size,)), p.reshape(pool, (pool.size,))], 0)
    total, order = both.size, sorted_positions(both, 0)
    previous = p.gather(order, p.maximum(p.iota(total) - 1, 0), 0)
    starts = ~p.equal(p.gather(both, order, 0), p.gather(both, previous, 0))
    runs = cumulate("sum", p.cast(starts, INT64), 0)
    nothing = p.full((total + 1,), False, BOOL)
    pooled = scatter("max", nothing, runs, order >= p.from_sizes(x.size), 0)
    found = scatter("max", p.full((total,), False, BOOL), order, p.gather(pooled, runs, 0), 0)
    return p.reshape(p.narrow(found, 0, 0, x.size), x.shape)
