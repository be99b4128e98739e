"""How elementwise primitives are written."""

from __future__ import annotations

from samediff.core.dtypes import BOOL, FLOAT32, promote_types
from samediff.core.errors import UnsupportedError
from samediff.formats.export import decompositions
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES, rule
from samediff.primitives import Value

RULES.update(
    {
        "cast": lambda out, value, x, dtype: workarounds.cast(out, x, dtype),
        "sign": lambda out, value, x: workarounds.sign(out, x),
        "asinh": lambda out, value, x: workarounds.asinh(out, x),
        "shift_left": lambda out, value, x, y: workarounds.shift_left(out, x, y),
        "shift_right": lambda out, value, x, y: workarounds.shift_right(out, x, y),
        "bitcast": lambda out, value, x, dtype: out.op(
            "bitcast", [x], dtype, ints=[code_of(dtype)]
        ),
    }
)
DECOMPOSITIONS.update(
    {
        "maximum": lambda x, y: x | y if x.dtype == BOOL else None,
        "minimum": lambda x, y: x & y if x.dtype == BOOL else None,
        "is_in": decompositions.is_in,
        **decompositions.OF_QUANTISATION,
    }
)

_SAME_NAME = (
    *("add", "neg", "abs", "floor", "ceil", "rint", "less"),
    *("less_equal", "stop_gradient", "exp", "expm1", "log", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "acosh"),
    "atanh",
)
_ONE_OP = {name: name for name in _SAME_NAME} | {
    "sub": "subtract",
    "mul": "multiply",
}


@rule(*_ONE_OP)
def _one_op(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    return out.op(_ONE_OP[value.primitive.name], inputs, value.dtype)


@rule("and", "or", "xor", "not")
def _logic(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    name = f"{'boolean' if value.dtype == BOOL else 'bitwise'}_{value.primitive.name}"
    return out.op(name.replace("bitwise_not", "toggle_bits"), inputs, value.dtype)


@rule("sqrt", "lgamma", "digamma", "polygamma", "zeta", "betainc")
def _special(
    out: Emitter, value: Value, *inputs: Ref, order: int = 0, orders: tuple[int, ...] = ()
) -> Ref:
    name = value.primitive.name
    if order or any(orders):
        raise UnsupportedError(f"upstream has no op for this derivative of {name}")
    # In 16 bits, ND4J's series lose their digits, and the root of a negative number may be 0.
    wide = promote_types(value.dtype, FLOAT32)
    return out.cast(out.op(name, [out.cast(x, wide) for x in inputs], wide), value.dtype)


@rule("igamma", "igammac")
def _incomplete_gamma(out: Emitter, value: Value, *inputs: Ref, **attributes: object) -> Ref:
    raise UnsupportedError("upstream's incomplete gamma function is wrong unless x is small")
