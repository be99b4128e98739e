"""Mathematical functions of each element, and merges of several tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import BFLOAT16, BOOL, FLOATS
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    refuses,
    writes,
)


def _on_numbers(node: BoundNode) -> bool:
    return node.dtype != BOOL


def _on_floats(node: BoundNode) -> bool:
    return node.dtype in FLOATS


def _suits_special_function(node: BoundNode) -> bool:
    """ND4J's special functions do not broadcast, and are inexact in 16 bits."""
    inputs = node.source.inputs
    are_tensors = len(inputs) == len(node.source.arguments)
    return are_tensors and len({x.type.shape for x in inputs}) == 1 and node.dtype.itemsize > 2


map_ops("abs neg cube square", when=_on_numbers)
map_ops("ceil floor", when=_on_floats)
map_op("rint", "round", when=_on_floats)
map_ops("sqrt rsqrt", when=lambda node: node.dtype != BFLOAT16)
map_ops("Reciprocal exp expm1 log log1p erf erfc")
map_ops("sin cos tan asin acos atan sinh cosh tanh acosh atanh")
map_ops("sign asinh", written=False)
# ND4J's importers add a flag that asks to compute in place.
map_ops("identity stop_gradient", bools="_?")
map_ops("lgamma digamma", when=_suits_special_function)
map_op("zeta", inputs="x q", bools="_?", when=_suits_special_function)
map_op("polygamma", inputs="n x", when=_suits_special_function)
map_op("betainc", inputs="a b x", when=_suits_special_function)
map_ops("igamma igammac", inputs="a x", written=False)

map_op("mergeadd mergesum", inputs="*inputs", bools="_?", written=False)
map_ops("mergeavg mergemax", inputs="*inputs", written=False)
map_op("mergemaxindex", inputs="*inputs", ints="_?", written=False)
for _name in ("mergeadd", "mergeavg"):
    reads_backward(f"{_name}_bp", _name)

refuses("maxout", "which Java cannot put in a graph")
refuses("stabilize", "which crashes upstream, since Java never passes its argument")


@writes("sign")
def _write_sign(node: BoundNode) -> Ref:
    require(_on_numbers(node))
    return workarounds.sign(node.out, *node.operands("x"))


@writes("asinh")
def _write_asinh(node: BoundNode) -> Ref:
    return workarounds.asinh(node.out, *node.operands("x"))


def _half_away(call: Call, x: Any) -> Any:
    whole = call.add("round", x)
    return call.add("select", abs(x - whole) == 0.5, x + call.add("sign", x) * 0.5, whole)


def _set_range(call: Call, x: Any) -> Any:
    """Despite its name, it may move an element further out of the range."""
    low, high = call.floats(2)
    source = call.add("sigmoid", x) if (low, high) == (0, 1) else x
    moved = call.add("floor", source * (high - low)) + low
    return call.add("select", (x >= low) & (x <= high), x, moved)


_COMPOSED: dict[str, Callable[[Call, Any], Any]] = {
    "round": lambda call, x: _half_away(call, x) if x.dtype in FLOATS else x,
    "oneminus": lambda call, x: 1 - x,
    "timesoneminus": lambda call, x: x * (1 - x),
    "setrange": _set_range,
    "old_assign": lambda call, x: x,
    # Java's `Angle`, which has no complex numbers to work on.
    "zeros_like": lambda call, x: call.add("zeros_like", x),
}


@reads(*_COMPOSED)
def _composed(call: Call) -> Any:
    return _COMPOSED[call.op_type](call, *call.operands(1))


@reads("mergemax_bp")
def _merge_max_gradient(call: Call) -> Any:
    """In a tie, the first input gets all of it."""
    *inputs, grad = call.operands(max(len(call.inputs), 2))
    first = call.add("mergemaxindex", inputs)
    return tuple(call.add("select", first == i, grad, 0) for i in range(len(inputs)))
