"""Mathematical functions of each element, special functions, and merges of several tensors."""

import ml_dtypes
import numpy as np
from scipy import special

import samediff
from nd4j.case import Case, Fault, native, uniform
from nd4j.jvm import java
from samediff import math

X, UNIT, POSITIVE = uniform(2, 3), uniform(2, 3, low=-0.9, high=0.9), uniform(2, 3, low=0.2, high=4)
WHOLE, EMPTY = np.int32([-9, -2, 1, 3, 40]), np.zeros((0, 3), "f4")
EXTREMES = np.float32([-np.inf, -800, -30, 0, 1e-9, 30, 100, 1e30, np.inf, np.nan])
# For float64 results in which ND4J uses a float32 constant.
SINGLE_CONSTANT = 1e-7

DROPS_NAN = Fault(
    "sign relu6 scalarMax scalarMin mergeMax",
    "They turn NaN into a number.",
    "`sign` of NaN is 0 and `relu6` of NaN is 6, where NumPy and PyTorch give NaN.",
)
ASINH = Fault(
    "asinh",
    "It loses its digits for large negative inputs, and overflows for large positive ones.",
    "In float32, -800 gives -7.401 for -7.378, and 1e30 gives infinity for 69.77.",
)
IGAMMA = Fault(
    "Igamma Igammac",
    "Their series stops too early, so they are wrong unless x is small.",
    "`Igamma(2, 20)` gives 0.157, where SciPy gives 1.000.",
)
MERGE_MAX = Fault(
    "mergeMax",
    "It starts from the lowest finite number, and so never gives minus infinity.",
    "The maximum of two minus infinities is -1.8e308.",
)
NO_SHAPE = Fault(
    "old_assign",
    "A graph that has it can be saved, but not run.",
    "Its class does not say what shape its result has.",
)


def built(name, *arguments):
    """Adds the op of this class, whose constructor takes the inputs and then these arguments."""
    return lambda sd, *inputs: java[name](sd, *inputs, *arguments).outputVariable()


def unary(space, method, ours, label, x, **settings):
    def theirs(sd, x):
        return getattr(getattr(sd, space)(), method)(x)

    return Case(f"{space}.{method}", label, [x], theirs, lambda sd, x: ours(x), **settings)


def ours_only(op, label, function, *inputs, **settings):
    return Case(op, label, inputs, None, lambda sd, *x: function(*x), **settings)


def _math(name, label, x, **settings):
    return unary("math", name, getattr(math, name), label, x, **settings)


_ANY_NUMBER = "abs neg sign square cube ceil floor round"
_DOMAINS = {
    f"{_ANY_NUMBER} reciprocal exp expm1 erf erfc sin cos atan sinh cosh tanh asinh": X,
    "asin acos atanh tan log1p": UNIT,
    "log sqrt rsqrt": POSITIVE,
    "acosh": POSITIVE + 1,
}
CASES = []
for _names, _x in _DOMAINS.items():
    for _name in _names.split():
        CASES += [
            _math(_name, "float64", _x),
            _math(_name, "float32-scalar", np.asarray(_x[0, 0], "f4")),
            ours_only(f"math.{_name}", "float16", getattr(math, _name), _x.astype("f2")),
            ours_only(f"math.{_name}", "empty", getattr(math, _name), EMPTY),
        ]
        if _name not in ("sign", "asinh"):
            _bounded = EXTREMES[[0, 3, 4, 8, 9]]
            CASES += [_math(_name, "not-finite", _bounded, differentiable=False)]
CASES += [_math(x, "int32", WHOLE) for x in _ANY_NUMBER.split()]
CASES += [ours_only(f"math.{x}", "int32", getattr(math, x), WHOLE) for x in ("exp", "reciprocal")]
CASES += [_math(x, "int64", np.int64([-(2**53) - 1, 2**31])) for x in ("abs", "neg", "sign")]
_BRAIN = np.array([-2, 3], ml_dtypes.bfloat16)
CASES += [
    ours_only(f"math.{x}", "bfloat16", getattr(math, x), _BRAIN, differentiable=False)
    for x in ("sqrt", "rsqrt")
]
CASES += [_math(x, "empty-from-java", EMPTY) for x in ("abs", "exp", "sqrt")]
CASES += [
    _math("round", "halves", np.arange(-3, 3) + 0.5, same=False, differentiable=False),
    _math("sign", "nan", EXTREMES, fault=DROPS_NAN, expected=np.sign, differentiable=False),
    _math("asinh", "large", EXTREMES, fault=ASINH, expected=np.arcsinh, differentiable=False),
    ours_only("math.asinh", "zero", math.asinh, np.zeros(2)),
    unary("nn", "tanh", samediff.nn.tanh, "float64", X),
    Case("op.rint", "halves", [np.arange(-3, 3) + 0.5], built("Rint", False), differentiable=False),
    Case("op.oneminus", "float64", [X], built("OneMinus", False)),
    Case("op.timesoneminus", "float64", [X], built("TimesOneMinus", False)),
    Case(
        "op.old_assign",
        "float64",
        [X],
        built("any.Assign", False),
        fault=NO_SHAPE,
        expected=np.copy,
    ),
    Case("op.zeros_like", "angle", [X], built("Angle")),
    Case("op.setrange", "wide", [X * 2], built("SetRange", False, -1.0, 2.0)),
    Case("op.setrange", "unit", [np.r_[X[0], 0.3, 50]], built("SetRange", False, 0.0, 1.0)),
    Case(
        "op.stop_gradient",
        "in-place-flag",
        [X],
        lambda sd, x: native(sd, "stop_gradient", [x], bools=[False]),
        lambda sd, x: samediff.stop_gradient(x),
        differentiable=False,
    ),
    ours_only("op.stop_gradient", "factor", lambda x: samediff.stop_gradient(x) * x, X),
]
for _x in (X, WHOLE, X > 0, EMPTY):
    CASES += [
        Case(
            "samediff.identity",
            _x.dtype.name,
            [_x],
            lambda sd, x: sd.identity(x),
            lambda sd, x: samediff.identity(x),
        )
    ]


def _special(name, label, *inputs, written=True, **settings):
    ours = (lambda sd, *x: getattr(math, name.lower())(*x)) if written else None
    return Case(f"math.{name}", label, inputs, built(f"custom.{name}"), ours, **settings)


_OFFSETS, _ORDERS = uniform(2, 3, low=0.3, high=5), np.float64([[0, 1, 2], [3, 1, 5]])
for _dtype in ("float64", "float32"):
    _a, _b, _unit, _signed = (x.astype(_dtype) for x in (POSITIVE, _OFFSETS, abs(UNIT), X * 3))
    # A step of the finite differences in float32 is too long near the poles.
    _smooth = {"differentiable": _dtype == "float64"}
    CASES += [
        _special("Lgamma", _dtype, _signed, **_smooth),
        _special("Digamma", _dtype, _signed, **_smooth),
        _special("Zeta", _dtype, _a + 1, _b, **_smooth),
        _special("BetaInc", _dtype, _a, _b, _unit, **_smooth),
        # The order has no derivative.
        _special("Polygamma", _dtype, _ORDERS.astype(_dtype), _b, differentiable=False),
    ]
for _name, _right in (("Igamma", special.gammainc), ("Igammac", special.gammaincc)):
    _wrong = {"fault": IGAMMA, "expected": _right}
    CASES += [
        _special(_name, "small", POSITIVE, abs(UNIT[0]), written=False, expected=_right),
        _special(_name, "large", POSITIVE, _OFFSETS * 8, written=False, **_wrong),
    ]
_HALF = POSITIVE.astype("f2")
CASES += [
    ours_only("math.Lgamma", "float16", math.lgamma, _HALF * 9),
    ours_only("math.Digamma", "float16", math.digamma, _HALF),
    ours_only("math.Zeta", "float16", math.zeta, _HALF + 1, _HALF[::-1]),
    ours_only("math.BetaInc", "float16", math.betainc, _HALF, _HALF[::-1], _HALF / 4),
    ours_only("math.Lgamma", "negative", math.lgamma, np.float64([-2, 0, -0.5])),
    ours_only("math.Zeta", "broadcast", math.zeta, POSITIVE[:, :1] + 1, _OFFSETS[0]),
    ours_only("math.Zeta", "number", lambda q: math.zeta(2.5, q), _OFFSETS),
    ours_only("math.BetaInc", "broadcast", math.betainc, POSITIVE[:, :1], _OFFSETS[0], abs(UNIT)),
    ours_only("math.Polygamma", "int32", math.polygamma, np.int32([[1], [2]]), _OFFSETS[0]),
]


def _merge(name, label, inputs, **settings):
    ours = getattr(math, f"merge_{name.lower()}")
    return Case(
        f"math.merge{name}",
        label,
        inputs,
        lambda sd, *x: getattr(sd.math(), f"merge{name}")(list(x)),
        lambda sd, *x: ours(x),
        **settings,
    )


def _merge_gradient(name):
    return lambda sd, *x: java[name](sd, list(x[:-1]), x[-1]).outputVariables()


def _max_index(dtype, java_type):
    return Case(
        "math.mergeMaxIndex",
        dtype,
        _THREE,
        lambda sd, *x: sd.math().mergeMaxIndex(list(x), java_type),
        lambda sd, *x: math.merge_max_index(x, dtype),
    )


_THREE, _TIED = list(uniform(3, 2, 3)), [np.float64([1, 2, 3]), np.float64([1, 3, 2])]
_LOWEST, _NAN = [np.float64([-np.inf, 1])] * 2, [np.float64([np.nan, 1]), np.float64([1, np.nan])]
_MAXIMUM = {"expected": np.maximum, "differentiable": False}
CASES += [
    _merge("Add", "three", _THREE),
    _merge("Add", "one", _THREE[:1]),
    _merge("Add", "int32", [WHOLE, WHOLE[::-1]]),
    _merge("Avg", "three", _THREE, tolerance=SINGLE_CONSTANT),
    _merge("Avg", "float32", [x.astype("f4") for x in _THREE[:2]]),
    _merge("Max", "three", _THREE),
    _merge("Max", "int32", [WHOLE, WHOLE[::-1]]),
    _merge("Max", "minus-infinity", _LOWEST, fault=MERGE_MAX, **_MAXIMUM),
    _merge("Max", "nan", _NAN, fault=DROPS_NAN, **_MAXIMUM),
    _max_index("int32", "INT"),
    _max_index("int64", "LONG"),
    ours_only("math.mergeAdd", "broadcast", lambda *x: math.merge_add(x), X, X[0], X[:, :1]),
    ours_only("math.mergeMaxIndex", "tied", lambda *x: math.merge_max_index(x), *_TIED),
    Case("op.mergesum", "three", _THREE, lambda sd, *x: java.MergeSum(sd, x).outputVariable()),
    Case(
        "op.mergeadd",
        "in-place-flag",
        _THREE,
        lambda sd, *x: native(sd, "mergeadd", x, bools=[False]),
    ),
    Case(
        "math.MergeAddBp",
        "two",
        _THREE,
        _merge_gradient("MergeAddBp"),
        lambda sd, *x: math.merge_add_bp(x[:-1], x[-1]),
        differentiable=False,
    ),
    Case(
        "op.mergemax_bp",
        "tied",
        [*_TIED, X[0]],
        _merge_gradient("MergeMaxBp"),
        differentiable=False,
    ),
]

UNTRIED = dict.fromkeys(
    ["math.Igamma", "math.Igammac"], "Saving is refused, since Java would get wrong values."
)
