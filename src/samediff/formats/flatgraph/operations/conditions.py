"""Logic, and ops that test, choose, replace or limit elements."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import BOOL, FLOAT32, FLOATS, promote_types
from samediff.formats.constants import known_value
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, map_ops, reads, refuses, writes

map_ops("isinf isnan isfinite", written=False)
map_op("boolean_not bool_not not", "not", operand_type=BOOL)
for _name in ("and", "or", "xor"):
    # The legacy op's float argument is the number that counts as false.
    map_op(f"boolean_{_name} {_name}", _name, inputs="x y", floats="0?", operand_type=BOOL)
map_op(
    "ClipByValue clipbyvalue",
    "clip_by_value",
    inputs="x min? max?",
    floats="min? max?",
    bools="_?",
    written=False,
)
for _name in ("choose", "where_np"):
    refuses(_name, "which Java cannot put in a graph")


@writes("isinf", "isnan", "isfinite")
def _write_test(node: BoundNode) -> Ref:
    """In 16 bits, ND4J knows only one of the patterns of NaN."""
    x = node.tensor("x")
    require(x.dtype in FLOATS)
    return node.out.op(node.name, [node.out.cast(x, promote_types(x.dtype, FLOAT32))], BOOL)


@writes("clip_by_value")
def _write_clip(node: BoundNode) -> Ref:
    low, high = node.fixed("min"), node.fixed("max")
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    require(isinstance(low, int | float) and isinstance(high, int | float))
    require(node.dtype in FLOATS and low < high)
    return workarounds.clip(node.out, node.operands("x")[0], low, high)


@reads("select", "Where")
def _select(call: Call) -> Any:
    if len(call.inputs) == 1 and call.op_type == "Where":
        return call.add("transpose", call.add("nonzero", *call.inputs))
    condition, x, y = call.operands(3)
    # As in TensorFlow 1, a vector chooses whole rows.
    if condition.ndim == 1 and (x.ndim or 0) > 1:
        condition = call.add("expand_dims", condition, list(range(1, x.ndim)))
    return call.add("select", condition, x, y)


@reads("check_numerics")
def _check_numerics(call: Call) -> Any:
    x, message = call.operands(1, 1)
    text = None if message is None else known_value(message)
    prefix = text.item() if text is not None and text.size == 1 else call.node.name
    return call.add("checked", x, call.add("isfinite", x), f"{prefix}: an element is not finite")


# Java's `absEquals` has the number of "eq", and so is run as that.
_CONDITIONS = (
    *("near", "far", "lt", "gt", "lte", "gte", "abs_lt", "abs_gt", "is_infinite", "is_nan"),
    *("eq", "neq", "abs_gte", "abs_lte", "is_finite", "not_finite"),
)


def matches(call: Call, x: Any, value: float, epsilon: float, mode: float) -> Any:
    """Whether each element meets one of ND4J's conditions."""
    condition = chosen(_CONDITIONS, int(mode) if math.isfinite(mode) else -1, "condition")
    if condition in ("near", "far"):
        return call.add("less_equal" if condition == "near" else "greater", abs(x - value), epsilon)
    is_property = condition.startswith(("is_", "not_"))
    return call.add("match_condition", x, condition, None if is_property else value)


@reads("match_condition_transform")
def _match(call: Call) -> Any:
    return matches(call, *call.operands(1), *call.floats(3))


@reads("car", "cas")
def _replace(call: Call) -> Any:
    (x, y), (value, number, epsilon, mode) = call.operands(1, 1), call.floats(4)
    # ND4J's `cas` tests y, except for the conditions from 12 on.
    tested = y if call.op_type == "cas" and y is not None and mode < 12 else x
    replaced = matches(call, tested, value, epsilon, mode)
    return call.add("select", replaced, number if y is None else y, x)
