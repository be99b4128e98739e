"""Dropout. ND4J's takes the probability of keeping an element, and has no inference mode."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import BOOL, FLOAT32, FLOATS, INT64
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.draws import fresh_uniform
from samediff.formats.flatgraph.operations.table import reads, refuses, writes
from samediff.formats.flatgraph.workarounds import times

refuses("alpha_dropout", "which Java cannot put in a graph")


@reads("dropout_inverted")
def _inverted(call: Call) -> Any:
    return call.add("dropout", *call.operands(1), 1 - call.floats(1)[0], training=True)


@reads("dropout")
def _unscaled(call: Call) -> Any:
    (x,), (chance,) = call.operands(1), call.floats(1)
    kept = call.add("dropout", call.add("ones_as", x), 1 - chance, training=True)
    return call.add("select", kept > 0, x, 0)


@writes("dropout")
def _write(node: BoundNode) -> Ref:
    """As a mask, since Java cannot differentiate its own dropout."""
    out, rate, dtype = node.out, node.fixed("rate"), node.dtype
    require(node.fixed("training") and isinstance(rate, int | float) and dtype in FLOATS)
    (x,) = node.operands("x")
    shape = out.op("shape_of", [x], INT64)
    draws = fresh_uniform(out, shape, FLOAT32)
    is_kept = out.op("greater_equal", [draws, out.constant(rate, FLOAT32)], BOOL)
    return times(out, x, times(out, out.cast(is_kept, dtype), 1 / (1 - rate) if rate < 1 else 0))
