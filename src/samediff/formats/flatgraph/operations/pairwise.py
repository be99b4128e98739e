"""Arithmetic and comparisons of two tensors."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import BOOL, FLOATS, INT64, INTEGERS
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import (
    OpMapping,
    map_op,
    map_ops,
    reads,
    reads_backward,
    writes,
)


def _on_numbers(node: BoundNode) -> bool:
    return node.dtype != BOOL


_PAIR = "x y"
map_ops("add subtract multiply reversesubtract squaredsubtract", inputs=_PAIR, when=_on_numbers)
map_ops("floormod maximum minimum Pow divide_no_nan", inputs=_PAIR, when=_on_numbers)
map_ops("equals not_equals less less_equal greater greater_equal", inputs=_PAIR)
map_op("floordiv", inputs=_PAIR, written=False)
# ND4J's `truncatediv` has only 32 bits, and its `divide` truncates integers as well.
writes("truncatediv")(
    OpMapping("divide", "truncatediv", _PAIR, when=lambda node: node.dtype in INTEGERS).write
)
map_op("divide realdiv", inputs=_PAIR)
map_op("reversedivide", inputs=_PAIR)
map_op("tf_atan2", inputs="y x")
map_op("zeta", inputs="x q")
map_op("max_pairwise", "maximum", inputs=_PAIR, written=False)
map_op("min_pairwise", "minimum", inputs=_PAIR, written=False)
map_op("pow_pairwise", "pow", inputs=_PAIR, written=False)
map_op("fmod", "mod", inputs=_PAIR, written=False)
map_ops("add_bp subtract_bp multiply_bp divide_bp floordiv_bp", inputs="x y eps", written=False)
map_ops("reversedivide_bp reversesubtract_bp squaredsubtract_bp", inputs="x y eps", written=False)
for _name in ("Pow", "maximum", "minimum", "mod", "floormod", "realdiv"):
    reads_backward(f"{_name}_bp", _name)


@reads("truncatediv")
def _truncated(call: Call) -> Any:
    """ND4J truncates the operands too."""
    operands = (x.astype(INT64) if x.dtype in FLOATS else x for x in call.operands(2))
    return call.add("truncatediv", *operands)


@writes("floordiv")
def _write_floor_quotient(node: BoundNode) -> Ref:
    require(_on_numbers(node))
    return node.out.floor_divide(*node.operands("x", "y"))


def arithmetic(call: Call, op: str, x: Any, y: Any) -> Any:
    """ND4J divides integers as C does."""
    if op == "reversedivide":
        op, x, y = "divide", y, x
    return call.add("truncatediv" if op == "divide" and call.dtype in INTEGERS else op, x, y)


reads("divide", "reversedivide")(lambda call: arithmetic(call, call.op_type, *call.operands(2)))


@reads("mod")
def _mod(call: Call) -> Any:
    """x - y * floor(x / y), where a quotient of integers has been truncated already."""
    return call.add("mod" if call.dtype in INTEGERS else "floormod", *call.operands(2))


@reads("remainder", "remainder_scalar")
def _remainder(call: Call) -> Any:
    """As in IEEE 754: x minus the nearest multiple of y."""
    x, y = call.operands(1, 1)
    y = call.scalar() if y is None else y
    return x - y * call.add("round", x / y)


@reads("amax_pairwise", "amin_pairwise")
def _by_magnitude(call: Call) -> Any:
    x, y = call.operands(2)
    order = "greater" if call.op_type == "amax_pairwise" else "less"
    return call.add("select", call.add(order, abs(x), abs(y)), x, y)
