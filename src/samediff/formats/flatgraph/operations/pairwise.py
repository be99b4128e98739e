"""Arithmetic and comparisons of two tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import BOOL, FLOATS, INT8, INT64, INTEGERS
from samediff.formats.flatgraph import arithmetic as written
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.table import (
    OpMapping,
    map_ops,
    reads,
    reads_backward,
    writes,
)
from samediff.formats.operands import in_dtype

_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_COMPARISONS = ("equals", "not_equals", *_ORDERS)


def arithmetic(call: Call, op: str, x: Any, y: Any) -> Any:
    """ND4J divides integers as C does."""
    if op == "reversedivide":
        op, x, y = "divide", y, x
    return call.add("truncatediv" if op == "divide" and call.dtype in INTEGERS else op, x, y)


def _operands(call: Call) -> list[Any]:
    """Both in one dtype. ND4J does not promote: it casts them to the dtype of the result.

    Importers add a flag for working in place and a dtype, which the kernels ignore.
    """
    call.ints(0, None)
    call.floats(0)
    call.bools(0, False)
    x, y = call.operands(2)
    if call.op_type in _COMPARISONS:
        return [x, y]
    dtype = x.dtype if x.dtype == y.dtype else call.dtype or x.dtype
    return [in_dtype(in_dtype(v, dtype), INT8 if dtype == BOOL else dtype) for v in (x, y)]


_RENAMED = {"Pow": "pow", "pow_pairwise": "pow", "realdiv": "divide", "fmod": "mod"}
_RENAMED |= {"max_pairwise": "maximum", "min_pairwise": "minimum"}


@reads(*_COMPARISONS, *_RENAMED, "add", "subtract", "multiply", "divide", "floormod")
@reads("reversesubtract", "reversedivide", "squaredsubtract", "maximum", "minimum", "tf_atan2")
def _plain(call: Call) -> Any:
    return arithmetic(call, _RENAMED.get(call.op_type, call.op_type), *_operands(call))


@reads("divide_no_nan")
def _divide_no_nan(call: Call) -> Any:
    x, y = _operands(call)
    if x.dtype in FLOATS:
        return call.add("divide_no_nan", x, y)
    is_zero = call.add("equals", y, 0)
    return call.add("select", is_zero, 0, call.add("truncatediv", x, y + is_zero))


@reads("truncatediv")
def _truncated(call: Call) -> Any:
    """ND4J truncates the operands too."""
    operands = (x.astype(INT64) if x.dtype in FLOATS else x for x in _operands(call))
    return call.add("truncatediv", *operands)


@reads("floordiv")
def _floor_quotient(call: Call) -> Any:
    """As in TensorFlow, a quotient of floats is rounded to a float first: 1 // 0.1 is 10."""
    x, y = _operands(call)
    return call.add("floor", x / y) if x.dtype in FLOATS else call.add("floordiv", x, y)


@reads("mod")
def _mod(call: Call) -> Any:
    """x - y * floor(x / y), where a quotient of integers has been truncated already."""
    x, y = _operands(call)
    return call.add("floormod" if x.dtype in FLOATS else "mod", x, y)


@reads("remainder", "remainder_scalar")
def _remainder(call: Call) -> Any:
    """As in IEEE 754: x minus the nearest multiple of y."""
    x, y = call.operands(1, 1)
    y = call.scalar() if y is None else y
    return x - y * call.add("round", x / y)


@reads("amax_pairwise", "amin_pairwise")
def _by_magnitude(call: Call) -> Any:
    x, y = _operands(call)
    order = "greater" if call.op_type == "amax_pairwise" else "less"
    return call.add("select", call.add(order, abs(x), abs(y)), x, y)


@reads("eps")
def _near(call: Call) -> Any:
    (x, y), (epsilon,) = call.operands(2), call.floats(0, 1e-5)
    return call.add("maximum", x, y) - call.add("minimum", x, y) <= epsilon


@reads("copy", "set")
def _copy(call: Call) -> Any:
    """The last input."""
    x, y = call.operands(1, 1)
    return call.add("identity", x if y is None else y)


map_ops("add_bp subtract_bp multiply_bp divide_bp floordiv_bp", inputs="x y eps", written=False)
map_ops("reversedivide_bp reversesubtract_bp squaredsubtract_bp", inputs="x y eps", written=False)
for _name in ("Pow", "maximum", "minimum", "mod", "floormod"):
    reads_backward(f"{_name}_bp", _name)

for _name in _ORDERS:
    writes(_name)(OpMapping(_name, _name, "x y").write)
for _name in ("add", "subtract", "multiply", "reversesubtract"):
    writes(_name)(OpMapping(_name, _name, "x y", when=lambda node: node.dtype != BOOL).write)


@writes("equals", "not_equals")
def _write_equality(node: BoundNode) -> Ref:
    operands = node["x"], node["y"]
    x, y = (node.out.cast(each, node.common_type(operands)) for each in operands)
    return written.equality(node.name, node.out, x, y)


def _writes(name: str, write: Callable[[Emitter, Ref, Ref], Ref], parameters: str = "x y") -> None:
    @writes(name)
    def writer(node: BoundNode) -> Ref:
        require(node.dtype != BOOL)
        return write(node.out, *node.operands(*parameters.split()))


_writes("divide", written.divide)
_writes("reversedivide", written.divide, "y x")
_writes("divide_no_nan", written.divide_no_nan)
_writes("floordiv", written.floor_divide)
_writes("truncatediv", written.truncate_divide)
_writes("floormod", written.floor_mod)
_writes("mod", written.truncate_mod)
_writes("pow", written.power)
_writes("squaredsubtract", written.squared_difference)
_writes("tf_atan2", written.atan2, "y x")
_writes("maximum", written.maximum)
_writes("minimum", written.minimum)
