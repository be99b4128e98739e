"""Ops that change a dtype, or tell its limits."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOATS, INTEGERS, extremes, limits_of
from samediff.core.errors import UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.arrays import code_of, dtype_of
from samediff.formats.flatgraph.bound_node import BoundNode
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import reads, writes


@reads("cast")
def _cast(call: Call) -> Any:
    (code,) = call.ints(0, None)
    return call.add("cast", *call.operands(1), call.dtype if code is None else dtype_of(code))


@writes("cast")
def _write_cast(node: BoundNode) -> Ref:
    return workarounds.cast(node.out, node.tensor("x"), node.dtype)


@reads("bitcast")
def _bitcast(call: Call) -> Any:
    return call.add("bitcast", *call.operands(1), dtype_of(*call.ints(1)))


@writes("bitcast")
def _write_bitcast(node: BoundNode) -> Ref:
    return node.out.op("bitcast", [node.tensor("x")], node.dtype, ints=[code_of(node.dtype)])


@reads("min_max_datatype")
def _limit(call: Call) -> Any:
    code, is_greatest = call.ints(2)
    dtype = dtype_of(code)
    if dtype not in FLOATS | INTEGERS | {BOOL}:
        raise UnsupportedError(f"for {dtype}")
    low, high = (limits_of(dtype).min, limits_of(dtype).max) if dtype in FLOATS else extremes(dtype)
    return add_constant(call.graph, np.asarray(high if is_greatest else low, dtype))
