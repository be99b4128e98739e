"""Logic, and ops that test, choose, replace or limit elements."""

import ml_dtypes
import numpy as np

import samediff
from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.transforms import EMPTY, WHOLE, built, ours_only, unary
from nd4j.jvm import java
from samediff import math

X, Y = uniform(2, 3), uniform(2, 3)
MIXED = np.float64([-2, -0.5, 0, 0.5, 0.500001, 3, np.inf, np.nan])
P, Q = np.array([[0, 0, 1], [1, 1, 0]], bool), np.array([[0, 1, 0], [1, 0, 1]], bool)

NO_BROADCAST = Fault(
    "and or xor",
    "Those of `math` do not broadcast, and give a result in the shape of the first input.",
    "A column of 2 and a row of 3 give a column of 2, without an error.",
)
NOT = Fault("Not", "It is false everywhere.", "It gives false for false.")
FIRST_BOUND = Fault(
    "clipByValue",
    "It uses only the first element of a bound that is a tensor.",
    "Clipping [5, 5] to the maxima [1, 2] gives [1, 1], where NumPy gives [1, 2].",
)
FINITE = Fault(
    "replaceWhere",
    "With `isFinite` or `notFinite`, it takes NaN for finite, and a number is not put in.",
    "Replacing what is not finite in [inf, NaN] by 9 changes nothing.",
)
TRUNCATED = Fault(
    "matchCondition replaceWhere",
    "For integers, they drop the fraction of the condition's value.",
    "1 does not meet `lessThan(1.5)`.",
)
HALF_NAN = Fault(
    "isNaN isFinite",
    "In float16, they miss a NaN.",
    "NumPy's float16 NaN is called finite, and not NaN.",
)
REPLACEMENT_GRADIENT = Fault(
    "replaceWhere",
    "The replacement gets the gradient of the elements that were not replaced.",
    "Both inputs get the same gradient, though each element comes from only one of them.",
)

_HALF = MIXED.astype("f2")
CASES = []
for _name, _ours in {
    "isNaN": math.is_nan,
    "isInfinite": math.is_infinite,
    "isFinite": math.is_finite,
}.items():
    _inputs = MIXED, -MIXED.astype("f4"), WHOLE
    CASES += [unary("math", _name, _ours, x.dtype.name, x) for x in _inputs]
    CASES += [ours_only(f"math.{_name}", "empty", _ours, EMPTY)]
    CASES += [ours_only(f"math.{_name}", "bfloat16", _ours, MIXED.astype(ml_dtypes.bfloat16))]
CASES += [
    unary("math", "isNaN", math.is_nan, "float16", _HALF, fault=HALF_NAN, expected=np.isnan),
    unary(
        "math", "isFinite", math.is_finite, "float16", _HALF, fault=HALF_NAN, expected=np.isfinite
    ),
    unary("math", "isInfinite", math.is_infinite, "float16", -_HALF),
]


def _logic(name, label, *inputs, **settings):
    ours = getattr(math, name if name == "xor" else f"{name}_")
    return Case(
        f"math.{name}",
        label,
        inputs,
        lambda sd, *x: getattr(sd.math(), name)(*x),
        lambda sd, *x: ours(*x),
        **settings,
    )


for _name in ("and", "or", "xor"):
    _right, _crossed = getattr(np, f"logical_{_name}"), [P[:, :1], Q[0]]
    CASES += [
        _logic(_name, "bool", P, Q),
        _logic(_name, "broadcast", *_crossed, fault=NO_BROADCAST, expected=_right),
        Case(f"op.{_name}", "numbers", [X * P, Y * Q], built(f"bool.{_name.title()}")),
        Case(f"op.boolean_{_name}", "broadcast", _crossed, built(f"Logical{_name.title()}")),
    ]
CASES += [
    Case("op.bool_not", "bool", [P], built("BooleanNot"), lambda sd, x: ~x),
    Case("op.bool_not", "numbers", [X * P], built("BooleanNot")),
    Case("op.boolean_not", "bool", [P], lambda sd, x: native(sd, "boolean_not", [x])),
    Case("op.not", "bool", [P], built("bool.Not"), fault=NOT, expected=np.logical_not),
]


def _clip(label, x, low, high, **settings):
    return Case(
        "math.clipByValue",
        label,
        [x],
        lambda sd, x: sd.math().clipByValue(x, low, high),
        lambda sd, x: math.clip_by_value(x, low, high),
        **settings,
    )


def _clip_to_tensors(label, *bounds, **settings):
    return Case(
        "math.clipByValue",
        label,
        [X, *bounds],
        lambda sd, *x: sd.clipByValue(*x),
        lambda sd, *x: math.clip_by_value(*x),
        **settings,
    )


CASES += [
    _clip("float64", X, -0.3, 0.9),
    _clip("float32", X.astype("f4"), 0.25, 1.0),
    _clip("not-finite", MIXED, -1.0, 2.0, differentiable=False),
    _clip("empty", EMPTY, -1.0, 2.0),
    _clip_to_tensors("scalars", np.array(-0.3), np.array(0.9)),
    _clip_to_tensors("tensors", -abs(Y) / 2, abs(Y) / 4, fault=FIRST_BOUND, expected=np.clip),
    ours_only("math.clipByValue", "only-min", lambda x: math.clip_by_value(x, 0.3), X),
    ours_only("math.clipByValue", "only-max", lambda x: math.clip_by_value(x, None, 0.3), X),
    ours_only("math.clipByValue", "crossed", lambda x: math.clip_by_value(x, 1, -1), X),
    ours_only("math.clipByValue", "equal", lambda x: math.clip_by_value(x, 1, 1), X),
    ours_only("math.clipByValue", "int32", lambda x: math.clip_by_value(x, -3, 2), WHOLE),
]

for _label, _inputs in {
    "float64": [P, X, Y],
    "int64": [P[0], np.int64([2**53 + 1, 2, 3]), np.int64([4, 5, -(2**62) - 1])],
    "bool": [P, Q, ~Q],
    "scalar": [np.array(False), np.float32(1.5), np.float32(2.5)],
    "empty": [EMPTY > 0, EMPTY, EMPTY],
}.items():
    CASES += [
        Case(
            "op.select",
            _label,
            list(map(np.asarray, _inputs)),
            lambda sd, *x: native(sd, "select", x),
            lambda sd, *x: samediff.where(*x),
        )
    ]
CASES += [
    Case("op.select", "rows", [P[:, 0], X, Y], lambda sd, *x: native(sd, "select", x)),
    Case("op.Where", "choice", [X, Y, P], lambda sd, *x: sd.where(*x)),
    Case("op.Where", "rows", [X, Y, P[:, 0]], lambda sd, *x: sd.where(*x)),
    Case("op.Where", "positions", [P], lambda sd, x: sd.where(x)),
    Case("op.Where", "no-positions", [P & ~P], lambda sd, x: sd.where(x)),
    ours_only("op.select", "broadcast", samediff.where, P[0], X[:, :1], np.array(0.5)),
    Case(
        "op.check_numerics",
        "finite",
        [X],
        lambda sd, x: java.CheckNumerics(sd, x, sd.constant(np.array("x", "T"))).outputVariable(),
    ),
]


def _conditional(java_name, condition, value, x, label=None, **settings):
    """A case each for the test, and for replacing by a number and by a tensor."""

    def theirs():
        return getattr(java.Conditions, java_name)(*([] if value is None else [value]))

    def ours(function):
        return condition and (lambda sd, *x: function(*x, condition, value))

    label, others = label or java_name, (np.arange(x.size) + 10).astype(x.dtype).reshape(x.shape)
    fault, test = settings.pop("fault", None), settings.pop("test", None)
    return [
        Case(
            "samediff.matchCondition",
            label,
            [x],
            lambda sd, x: sd.matchCondition(x, theirs()),
            ours(samediff.match_condition),
            fault=None if fault is FINITE else fault,
            expected=test,
        ),
        Case(
            "samediff.replaceWhere",
            f"{label}-number",
            [x],
            lambda sd, x: sd.replaceWhere(x, 9.0, theirs()),
            ours(lambda x, *rest: samediff.replace_where(x, 9, *rest)),
            fault=fault,
            expected=test and (lambda x: np.where(test(x), 9, x)),
            **settings,
        ),
        Case(
            "samediff.replaceWhere",
            f"{label}-tensor",
            [x, others],
            lambda sd, x, y: sd.replaceWhere(x, y, theirs()),
            ours(samediff.replace_where),
            fault=fault,
            expected=test and (lambda x, y: np.where(test(x), y, x)),
            **settings,
        ),
    ]


_COMPARISONS = {
    "lessThan": "lt",
    "lessThanOrEqual": "lte",
    "greaterThan": "gt",
    "greaterThanOrEqual": "gte",
    "absLessThan": "abs_lt",
    "absLessThanOrEqual": "abs_lte",
    "absGreaterThan": "abs_gt",
    "absGreaterThanOrEqual": "abs_gte",
    "notEquals": "neq",
    # ND4J runs this without the absolute value.
    "absEquals": "eq",
    # These allow a difference of 1e-5.
    **dict.fromkeys(["equals", "epsEquals", "epsNotEquals"]),
}
_JUMPS = {"differentiable": False}
for _name, _condition in _COMPARISONS.items():
    CASES += _conditional(_name, _condition, 0.5, MIXED, **_JUMPS)
CASES += [
    *_conditional("isNan", "is_nan", None, MIXED, **_JUMPS),
    *_conditional("isInfinite", "is_infinite", None, MIXED, **_JUMPS),
    *_conditional("isFinite", "is_finite", None, MIXED, fault=FINITE, test=np.isfinite, **_JUMPS),
    *_conditional(
        "notFinite",
        "not_finite",
        None,
        MIXED,
        fault=FINITE,
        test=lambda x: ~np.isfinite(x),
        **_JUMPS,
    ),
    *_conditional("greaterThan", "gt", 0.25, X, "gradient", gradient_fault=REPLACEMENT_GRADIENT),
    *_conditional("greaterThan", "gt", 1, WHOLE, "int32"),
    *_conditional(
        "lessThan", "lt", 1.5, WHOLE, "fraction", fault=TRUNCATED, test=lambda x: x < 1.5
    ),
]
