"""Ops on a tensor and a number that the node holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.operations.pairwise import arithmetic
from samediff.formats.flatgraph.operations.table import map_op, reads

map_op("log_x", "log", scalar="base", written=False)
# Java runs the second with the kernel of the first.
map_op("set_scalar setvalorless_scalar", scalar="value", written=False)

_PAIRWISE = {
    "add_scalar": "add",
    "sub_scalar": "subtract",
    "mul_scalar": "multiply",
    "div_scalar": "divide",
    "rdiv_scalar": "reversedivide",
    "rsub_scalar": "reversesubtract",
    "max_scalar": "maximum",
    "scalar_min": "minimum",
    "fmod_scalar": "mod",
    "pow": "pow",
    "equals_scalar": "equals",
    "notequals_scalar": "not_equals",
    "not_scalar": "not_equals",
    "lessthan_scalar": "less",
    "lessthanorequal_scalar": "less_equal",
    "greaterthan_scalar": "greater",
    "greaterthanorequal_scalar": "greater_equal",
    "and_scalar": "and",
    "or_scalar": "or",
    "xor_scalar": "xor",
}


@reads(*_PAIRWISE)
def _pairwise(call: Call) -> Any:
    x, y = call.operands(1, 1)
    return arithmetic(call, _PAIRWISE[call.op_type], x, call.scalar() if y is None else y)


_COMPOSED: dict[str, Callable[[Call, Any, Any], Any]] = {
    "_powderivative": lambda call, x, power: power * x ** (power - 1),
    "replace_nans": lambda call, x, value: call.add("select", call.add("isnan", x), value, x),
    "eps_scalar": lambda call, x, value: abs(x - value) <= 1e-12,
}


@reads(*_COMPOSED)
def _composed(call: Call) -> Any:
    (x,) = call.operands(1)
    return _COMPOSED[call.op_type](call, x, call.scalar())
