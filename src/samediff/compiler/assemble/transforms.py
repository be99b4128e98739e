"""The transforms of Winograd's convolution: one loop that reads a whole tile and writes another."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from samediff.compiler import loop_ir as ir
from samediff.compiler.assemble.placer import Builder, Placer, loop_axes
from samediff.compiler.kernels import Step, Store, map_kernel
from samediff.compiler.loop_ir import Expr, Index
from samediff.compiler.views import position_in
from samediff.compiler.winograd import NON_FINITE_TILE, TILE_TRANSFORM, Matrix
from samediff.primitives.value import Primitive, Value


def _times(matrix: Matrix, column: Sequence[Expr]) -> list[Expr]:
    results = []
    for row in matrix:
        terms = [(factor, x) for factor, x in zip(row, column, strict=True) if factor]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else total * factor
        for factor, x in rest:
            total = total + x if factor == 1 else ir.mad(x, factor, total)
        results.append(total)
    return results


def _transform(root: Value, placer: Placer) -> list[Step]:
    (x,), matrix, lowering = root.inputs, root.attributes["matrix"], placer.lowering()
    rest = position_in(x.shape[2:], range(x.ndim))
    span = range(len(matrix[0]))
    columns = [
        _times(matrix, [lowering.element(x, (Index(i), Index(j), *rest)) for i in span])
        for j in span
    ]
    values = [y.to(root.dtype) for row in zip(*columns, strict=True) for y in _times(matrix, row)]
    if root.attributes["checks"]:
        is_finite = abs(functools.reduce(operator.add, values)) < math.inf
        zero = ir.check(ir.index_value(Index()), is_finite, NON_FINITE_TILE, None)
        values[0] = ir.select(zero.equals(0), values[0], 0)
    stores = []
    for (i, j), value in zip(itertools.product(range(len(matrix)), repeat=2), values, strict=True):
        position = (Index(i), Index(j), *rest)
        place = tuple(position[axis] for axis in root.attributes["order"])
        stores.append(Store(placer.access(place), value))
    return [map_kernel(placer.ops(lowering), loop_axes(x.shape[2:]), stores)]


BUILDERS: dict[Primitive, Builder] = {TILE_TRANSFORM: _transform}
