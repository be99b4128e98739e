"""Transforms, scalar ops and pairwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import BOOL, FLOATS
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.arrays import code_of, dtype_of
from samediff.formats.flatgraph.bound_node import BoundNode
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.pairwise import arithmetic
from samediff.formats.flatgraph.operations.table import map_op, map_ops, reads, writes


def _on_numbers(node: BoundNode) -> bool:
    return node.dtype != BOOL


def _on_floats(node: BoundNode) -> bool:
    return node.dtype in FLOATS


def _of_floats(node: BoundNode) -> bool:
    return getattr(node["x"], "dtype", None) in FLOATS


map_ops("abs sign neg cube square", when=_on_numbers)
map_ops("ceil floor", when=_on_floats)
map_ops("isinf isnan isfinite", when=_of_floats)
map_ops("sqrt rsqrt Reciprocal exp expm1 log log1p erf erfc lgamma digamma")
map_ops("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh")
map_ops("sigmoid logsigmoid softplus softsign swish selu hardtanh hard_sigmoid")
map_ops("rational_tanh rectified_tanh hardtanhderivative softsignderivative")
map_ops("identity stop_gradient")
map_op("rint", "round", when=_on_floats)
map_op("gelu", always={"approximate": "sigmoid"})
map_op("elu", floats="alpha?")
map_ops("relu relu6", scalar="cutoff", floats="cutoff?")
map_op("step", scalar="cutoff")
map_op("leakyrelu", scalar="alpha", floats="alpha?")
map_op("log_x", "log", scalar="base", written=False)
map_op("set_scalar", scalar="value", written=False)
map_op(
    "ClipByValue clipbyvalue",
    "clip_by_value",
    inputs="x min? max?",
    floats="min? max?",
    when=lambda node: node.is_fixed("min") and node.is_fixed("max") and _on_floats(node),
)

_PAIR = "x y"
map_ops("bitwise_and bitwise_or bitwise_xor", inputs=_PAIR, when=_on_numbers)
map_ops("shift_bits rshift_bits cyclic_shift_bits cyclic_rshift_bits", inputs="x shift")
map_ops("igamma igammac", inputs="a x")
map_op("toggle_bits", when=_on_numbers)
map_op("bits_hamming_distance", inputs="#x #y")
map_op("compare_and_bitpack", inputs="x threshold", written=False)
map_op("polygamma", inputs="n x")
map_op("betainc", inputs="a b x")
map_op("boolean_not bool_not not", "not", operand_type=BOOL)
for _name in ("and", "or", "xor"):
    # The legacy op's float argument is the number that counts as false.
    map_op(f"boolean_{_name} {_name}", _name, inputs=_PAIR, floats="0?", operand_type=BOOL)
map_ops("mergeadd mergeavg mergemax", inputs="*inputs", written=False)
map_op("mergemaxindex", inputs="*inputs", ints="_?", written=False)
map_op("sigmoid_bp", inputs="x eps", written=False)


_WITH_SCALAR = {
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
    "lessthan_scalar": "less",
    "lessthanorequal_scalar": "less_equal",
    "greaterthan_scalar": "greater",
    "greaterthanorequal_scalar": "greater_equal",
    "and_scalar": "and",
    "or_scalar": "or",
    "xor_scalar": "xor",
}


@reads(*_WITH_SCALAR)
def _with_scalar(call: Call) -> Any:
    x, y = call.operands(1, 1)
    return arithmetic(call, _WITH_SCALAR[call.op_type], x, call.scalar() if y is None else y)


def _half_away(call: Call, x: Any) -> Any:
    whole = call.add("round", x)
    return call.add("select", abs(x - whole) == 0.5, x + call.add("sign", x) * 0.5, whole)


def _precise_gelu(call: Call, x: Any) -> Any:
    # ND4J cubes the coefficient too, and its models were trained so.
    return x / 2 * (1 + call.add("tanh", math.sqrt(2 / math.pi) * (x + (0.044715 * x) ** 3)))


def _swish_derivative(call: Call, x: Any) -> Any:
    return call.add("sigmoid", x) * (1 + x * call.add("sigmoid", -x))


_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_COMPOSED: dict[str, Callable[[Call, Any], Any]] = {
    "round": lambda call, x: _half_away(call, x) if x.dtype in FLOATS else x,
    "precise_gelu": _precise_gelu,
    "oneminus": lambda call, x: 1 - x,
    "timesoneminus": lambda call, x: x * (1 - x),
    "mish": lambda call, x: x * call.add("tanh", call.add("softplus", x)),
    "cubederivative": lambda call, x: 3 * x * x,
    "_tanhderivative": lambda call, x: 1 - call.add("tanh", x) ** 2,
    "_sigmoidderivative": lambda call, x: call.add("sigmoid", x) * call.add("sigmoid", -x),
    "tanderivative": lambda call, x: 1 / call.add("cos", x) ** 2,
    "seluderivative": lambda call, x: call.add(
        "select", x > 0, _SELU_SCALE, call.add("selu", x) + _SELU_SCALE * _SELU_ALPHA
    ),
    "hard_sigmoidderivative": lambda call, x: (abs(x) <= 2.5).astype(x.dtype) * 0.2,
    "rectified_tanh_derivative": lambda call, x: (x > 0) * (1 - call.add("tanh", x) ** 2),
    "leakyreluderivative": lambda call, x: call.add(
        "select", x >= 0, call.add("ones_as", x), call.scalar()
    ),
    "_swishderivative": _swish_derivative,
    "_geluderivative": lambda call, x: _swish_derivative(call, 1.702 * x),
    "_powderivative": lambda call, x: call.scalar() * x ** (call.scalar() - 1),
    "replace_nans": lambda call, x: call.add("select", call.add("isnan", x), call.scalar(), x),
    "thresholdedrelu": lambda call, x: call.add("select", x > call.floats(0, 0)[0], x, 0),
}


@reads(*_COMPOSED)
def _composed(call: Call) -> Any:
    return _COMPOSED[call.op_type](call, *call.operands(1))


@reads("cast")
def _cast(call: Call) -> Any:
    (code,) = call.ints(0, None)
    return call.add("cast", *call.operands(1), call.dtype if code is None else dtype_of(code))


@writes("cast")
def _write_cast(node: BoundNode) -> Ref:
    return node.out.cast(node.tensor("x"), node.dtype)


@reads("bitcast")
def _bitcast(call: Call) -> Any:
    return call.add("bitcast", *call.operands(1), dtype_of(*call.ints(1)))


@writes("bitcast")
def _write_bitcast(node: BoundNode) -> Ref:
    return node.out.op("bitcast", [node.tensor("x")], node.dtype, ints=[code_of(node.dtype)])


@reads("select", "Where")
def _select(call: Call) -> Any:
    if len(call.inputs) == 1 and call.op_type == "Where":
        return call.add("transpose", call.add("nonzero", *call.inputs))
    condition, x, y = call.operands(3)
    # As in TensorFlow 1, a vector chooses whole rows.
    if condition.ndim == 1 and (x.ndim or 0) > 1:
        condition = call.add("expand_dims", condition, list(range(1, x.ndim)))
    return call.add("select", condition, x, y)


_CONDITIONS = (
    *("near", "far", "lt", "gt", "lte", "gte", "abs_lt", "abs_gt", "is_infinite", "is_nan"),
    *("eq", "neq", "abs_gte", "abs_lte", "is_finite", "not_finite"),
)


def matches(call: Call, x: Any, value: float, epsilon: float, mode: float) -> Any:
    """Whether each element meets one of ND4J's conditions."""
    condition = chosen(_CONDITIONS, int(mode), "condition")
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
    # ND4J's `cas` tests y, except for the two conditions numbered last.
    tested = y if call.op_type == "cas" and y is not None and mode < 12 else x
    if mode > 13:
        raise UnsupportedError(f"with the condition {int(mode)}")
    replaced = matches(call, tested, value, epsilon, mode)
    return call.add("select", replaced, number if y is None else y, x)
