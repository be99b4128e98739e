"""Arithmetic and comparisons of two tensors. test_contract.py tries every pair of dtypes."""

import ml_dtypes
import numpy as np

import samediff
from nd4j.case import Case, Fault, native, uniform
from nd4j.jvm import java
from samediff import math

SINGLE_OPERAND = Fault(
    "math.div math.rdiv math.squaredDifference",
    "The gradient for a second operand of one element is wrong if the first has more.",
    "Finite differences disagree. The gradient is right if the same operand is broadcast first.",
)
EXTREMUM_GRADIENT = Fault(
    "math.max math.min",
    "The gradients are wrong if an operand is broadcast.",
    "Finite differences disagree, and for `min` the gradient does not have its operand's shape.",
)
ATAN2_GRADIENT = Fault(
    "math.atan2",
    "The gradient of an operand that is broadcast is not summed.",
    "It has the shape of the result, not that of the operand.",
)
MOD_GRADIENT = Fault(
    "math.mod math.floorMod",
    "The gradients of a remainder are wrong: those of `mod` are 0, and `floorMod` gives the "
    "divisor the remainder itself. If `floorMod` broadcasts, its gradient corrupts memory.",
    "x - y floor(x / y) has the slopes 1 and -floor(x / y).",
)
FLOOR_DIV = Fault(
    "math.floorDiv", "Integers are rounded towards zero, not down.", "floorDiv(-7, 2) gives -3."
)
THROUGH_FLOAT = Fault(
    "math.floorMod math.pow",
    "Integers are computed in float32, and so are wrong above 2^24.",
    "floorMod(2^31 - 1, 7) gives 2, not 1, and pow(3, 19) is not 1162261467.",
)
THROUGH_INT = Fault(
    "TruncateDivOp",
    "The operands are cast to int32.",
    "2^40 / 3 in int64 gives 0.",
)
HALF_BITS = Fault(
    "samediff.eq samediff.neq math.DivideNoNan",
    "Half floats are tested for equality by their bits.",
    "In float16, -0 is not 0, and so 1.5 / -0 is -inf. In bfloat16, NaN equals NaN too.",
)
DROPS_NAN = Fault(
    "math.max math.min",
    "A NaN is kept only if it is in the second operand.",
    "max(NaN, 1) gives 1, and max(1, NaN) gives NaN.",
)

X, Y, BASE = uniform(2, 3), uniform(2, 3), uniform(2, 3, low=0.25, high=3)
SHAPES = {
    "same": lambda x, y: (x, y),
    "row": lambda x, y: (x, y[0]),
    "both": lambda x, y: (x[:, :1], y[:1]),
    "scalar-right": lambda x, y: (x, np.asarray(y[0, 0])),
    "scalar-left": lambda x, y: (np.asarray(x[0, 0]), y),
    "batch-of-one": lambda x, y: (x[:1], y[:1, :1]),
    "empty": lambda x, y: (x[:0], y[0]),
}
_SINGLE = ("scalar-right", "batch-of-one")
_BROADCAST = ("row", "both", "scalar-left", *_SINGLE)
_GRADIENT_FAULTS = {
    **dict.fromkeys(("div", "rdiv", "squaredDifference"), dict.fromkeys(_SINGLE, SINGLE_OPERAND)),
    **dict.fromkeys(("max", "min"), dict.fromkeys(_BROADCAST, EXTREMUM_GRADIENT)),
    **dict.fromkeys(("mod", "floorMod"), dict.fromkeys(SHAPES, MOD_GRADIENT)),
    "atan2": dict.fromkeys(_BROADCAST, ATAN2_GRADIENT),
}
_MATH = {
    **{name: getattr(math, name) for name in ("add", "sub", "rsub", "mul", "div", "rdiv")},
    **{name: getattr(math, name) for name in ("mod", "pow", "max", "min", "atan2")},
    "floorDiv": math.floor_div,
    "floorMod": math.floor_mod,
    "squaredDifference": math.squared_difference,
}
_truncate_div = samediff.get_op("truncatediv")


def _math(name, label, inputs, **settings):
    return Case(
        f"math.{name}",
        f"pair-{label}",
        inputs,
        lambda sd, x, y: getattr(sd.math(), name)(x, y),
        lambda sd, x, y: _MATH[name](x, y),
        **settings,
    )


def _ours(op, label, function, *inputs, **settings):
    return Case(op, label, inputs, ours=lambda sd, *given: function(*given), **settings)


def _comparison(name, label, inputs, **settings):
    return Case(
        f"samediff.{name}",
        f"pair-{label}",
        inputs,
        lambda sd, x, y: getattr(sd, name)(x, y),
        lambda sd, x, y: getattr(samediff, name)(x, y),
        **settings,
    )


def _divide_no_nan(label, inputs, **settings):
    return Case(
        "math.DivideNoNan",
        label,
        inputs,
        lambda sd, x, y: java.DivideNoNan(sd, x, y).outputVariable(),
        lambda sd, x, y: math.divide_no_nan(x, y),
        **settings,
    )


CASES = [
    _math(
        name,
        label,
        arrange(BASE if name == "pow" else X, Y),
        gradient_fault=_GRADIENT_FAULTS.get(name, {}).get(label),
        same=name != "mod",
        # Java's gradient would write past the end of the smaller operand.
        differentiable=name != "floorMod" or label == "same",
    )
    for name in _MATH
    for label, arrange in SHAPES.items()
]

_SPECIAL = [
    np.array([1, -1, 0, 0, np.inf, -np.inf, np.nan, 1, np.inf, 2, np.nan]),
    np.array([0, 0, 0, -1, 2, 0, 1, np.nan, np.inf, -np.inf, 0]),
]
_SIGNS = [np.int32([7, -7, 7, -7, 6, -6, 0]), np.int32([2, 2, -2, -2, -3, 3, 5])]
_LARGE = [np.int64([2**62 + 1, -(2**62) - 1, 2**40 + 1, 5]), np.int64([7, 11, -3, -(2**50) - 1])]
# The quotient 1 / 0.1 rounds up to 10, though 0.1 is a little more than a tenth.
_TENTHS = [np.array([1, -1, 1, 6, 7.5, 0.7]), np.array([0.1, -0.1, -0.1, 3, -2, 0.1])]
_JUMP = {"differentiable": False}

CASES += [
    *(
        _math(name, "special", _SPECIAL, **_JUMP)
        for name in ("add", "sub", "mul", "div", "pow", "atan2", "squaredDifference")
    ),
    *(
        _math(name, "special", _SPECIAL, fault=DROPS_NAN, expected=right, **_JUMP)
        for name, right in (("max", np.maximum), ("min", np.minimum))
    ),
    *(
        _ours(f"math.{name}", f"number-{label}", function, x, differentiable=x is X)
        for label, x in (("special", _SPECIAL[0]), ("finite", X))
        for name, function in (
            ("max", lambda x: math.max(0.5, x)),
            ("min", lambda x: math.min(x, 0.5)),
        )
    ),
    *(
        _math(name, label, inputs, same=name == "mod")
        for name in ("div", "mod")
        for label, inputs in (("signs", _SIGNS), ("large", _LARGE))
    ),
    _math("rdiv", "signs", _SIGNS[::-1], same=False),
    _math("floorDiv", "signs", _SIGNS, fault=FLOOR_DIV, expected=np.floor_divide),
    _math("floorDiv", "large", _LARGE, fault=FLOOR_DIV, expected=np.floor_divide),
    _math("floorDiv", "tenths", _TENTHS, same=False, **_JUMP),
    _math("floorDiv", "by-zero", [np.array([1.0, -1, 0]), np.zeros(3)], **_JUMP),
    _math("floorMod", "signs", _SIGNS),
    _math("floorMod", "large", _LARGE, fault=THROUGH_FLOAT, expected=np.mod),
    _math("floorMod", "tenths", _TENTHS, **_JUMP),
    _ours("math.floorMod", "number-divisor", lambda x: x % 0.75, X),
    _ours(
        "math.floorMod", "broadcast", math.floor_mod, X[:, :1], Y[0], gradient_fault=MOD_GRADIENT
    ),
    _ours("math.div", "by-sum", lambda x: x / x.sum(), BASE),
    _ours("math.mod", "tenths", math.mod, *_TENTHS, **_JUMP),
    _math("pow", "small", [np.int32([2, -3, 0, 5, -1]), np.int32([10, 3, 0, 1, 1001])]),
    _math(
        "pow",
        "large",
        [np.int64([3, -7, 2, -1, -1, 0]), np.int64([39, 21, 62, 2**40 + 1, 2**40, 2**40])],
        fault=THROUGH_FLOAT,
        expected=np.power,
    ),
    *(
        _ours("math.pow", f"integers-to-{n}", lambda x, n=n: x**n, np.int64([3, -7, 0]))
        for n in (0, 1, 21)
    ),
    *(
        _ours("op.truncatediv", f"ours-{label}", _truncate_div, *inputs, **_JUMP)
        for label, inputs in (("signs", _SIGNS), ("large", _LARGE), ("tenths", _TENTHS))
    ),
]
CASES += [
    Case(
        "op.truncatediv",
        label,
        inputs,
        lambda sd, x, y: java.TruncateDivOp(sd, x, y).outputVariable(),
        **_JUMP,
        **settings,
    )
    for label, inputs, settings in (
        ("signs", _SIGNS, {}),
        # A divisor below 1 becomes the integer 0, which kills the JVM.
        ("floats", [X * 9, BASE + 1], {}),
        (
            "large",
            [np.int64([2**40, -7]), np.int64([3, 2])],
            {"fault": THROUGH_INT, "expected": lambda x, y: np.sign(x) * (abs(x) // y)},
        ),
    )
]

_TIES = np.array([[1.0, 2, 3], [3, 2, 1]]), np.array([[2.0, 1, 3], [3, 3, 0]])
CASES += [
    _comparison(name, label, inputs)
    for name in ("eq", "neq", "lt", "lte", "gt", "gte")
    for label, inputs in (
        *((x, SHAPES[x](*_TIES)) for x in ("same", "both", "scalar-left", "empty")),
        ("special", _SPECIAL),
        ("large", [np.int64([2**62, 2**62 + 1, 2**62]), np.int64([2**62, 2**62, 2**62 + 1])]),
        ("close", [np.array([1e-9, 1, 1 + 1e-12]), np.array([0, 1 + 1e-12, 1])]),
    )
]

CASES += [
    _comparison(
        name,
        np.dtype(dtype).name,
        [np.array([-0.0, np.nan, 1, 2], dtype), np.array([0, np.nan, 1, 3], dtype)],
        fault=HALF_BITS,
        expected=right,
    )
    for name, right in (("eq", np.equal), ("neq", np.not_equal))
    for dtype in ("float16", ml_dtypes.bfloat16)
]

CASES += [
    *(
        _divide_no_nan(label, arrange(X, Y), gradient_fault=_GRADIENT_FAULTS["div"].get(label))
        for label, arrange in SHAPES.items()
    ),
    _divide_no_nan("special", _SPECIAL, **_JUMP),
    _divide_no_nan("integers", [np.int64([2**62 + 1, -7, 5]), np.int64([3, 2, 0])], same=False),
]

# The importers add arguments that the kernels ignore.
CASES += [
    Case(
        f"op.{name}",
        "imported",
        [BASE, Y],
        lambda sd, x, y, name=name: native(sd, name, [x, y], bools=[False], dtypes=["float64"]),
        gradient_fault=MOD_GRADIENT if name == "floormod" else None,
    )
    for name in ("add", "realdiv", "floormod", "floordiv", "maximum", "tf_atan2")
]
CASES.append(
    Case("op.less", "imported", [X, Y], lambda sd, *given: native(sd, "less", given, bools=[False]))
)
