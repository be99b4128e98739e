"""Activations without weights, and their backward and derivative ops."""

import numpy as np
from scipy import special

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.transforms import (
    DROPS_NAN,
    EMPTY,
    EXTREMES,
    SINGLE_CONSTANT,
    WHOLE,
    built,
    ours_only,
    unary,
)
from samediff import math, nn

X, GRAD = np.float64([[-7.25, -2.125, -0.625], [0.375, 1.625, 6.5]]), uniform(2, 3)
KINKS = np.float64([-2.5, -1, 0, 0.5, 1, 2.5, 6])

OVERFLOWS = Fault(
    "softplus logSigmoid",
    "They overflow where the result is about as large as the input.",
    "In float32, `softplus` of 100 is infinity, and `logSigmoid` of -800 is minus infinity.",
)
AT_INFINITY = Fault(
    "softsign swish gelu",
    "They give NaN for an infinite input that has a finite limit.",
    "`softsign` of infinity is NaN rather than 1.",
)
RELU6_GRADIENT = Fault(
    "relu6",
    "Its gradient ignores the cutoff.",
    "With a cutoff of 0.5 it is constant around 0.375, where its gradient is given as 1.",
)
SECOND_DERIVATIVES = Fault(
    "hardTanhDerivative softsignDerivative",
    "Their gradients are placeholders: all ones, and all zeros.",
    "`hardTanhDerivative` is a step function, whose gradient is 0.",
)
PRECISE_DERIVATIVE = Fault(
    "preciseGelu",
    "Its derivative is not quite that of its formula.",
    "At 2.5 it is 1.05311, where the formula's is 1.05302.",
)
GATE_GRADIENT = Fault(
    "swish gelu",
    "Their gradients overflow for large inputs.",
    "In float32, the gradient of `swish` at 100 is NaN rather than 1.",
)

_ROUNDED = {"tolerance": SINGLE_CONSTANT}
_PLAIN = [
    ("nn", "sigmoid", nn.sigmoid, {}),
    ("nn", "logSigmoid", nn.log_sigmoid, {}),
    ("nn", "softplus", nn.softplus, {}),
    ("nn", "softsign", nn.softsign, {}),
    ("nn", "swish", nn.swish, {}),
    ("nn", "elu", nn.elu, {}),
    ("nn", "selu", nn.selu, {}),
    ("nn", "hardTanh", nn.hard_tanh, {}),
    ("nn", "hardSigmoid", nn.hard_sigmoid, _ROUNDED),
    ("nn", "gelu", lambda x: nn.gelu(x, approximate="sigmoid"), _ROUNDED),
    ("math", "rationalTanh", math.rational_tanh, _ROUNDED),
    ("math", "rectifiedTanh", math.rectified_tanh, {}),
    ("nn", "hardTanhDerivative", nn.hard_tanh_derivative, {"gradient_fault": SECOND_DERIVATIVES}),
    ("nn", "softsignDerivative", nn.softsign_derivative, {"gradient_fault": SECOND_DERIVATIVES}),
]
_WRONG_AT_EXTREMES = {
    "softplus": (OVERFLOWS, lambda x: np.logaddexp(x, 0)),
    "logSigmoid": (OVERFLOWS, special.log_expit),
}
_LARGE = np.float32([-800, -100, -30, 0, 30, 100, 800])

CASES = []
for _space, _name, _ours, _settings in _PLAIN:
    _fault, _right = _WRONG_AT_EXTREMES.get(_name, (None, None))
    _far = {"fault": _fault, "expected": _right, "differentiable": False}
    CASES += [
        unary(_space, _name, _ours, "float64", X, **_settings),
        unary(_space, _name, _ours, "scalar", np.asarray(-0.625, "f4"), differentiable=False),
        unary(_space, _name, _ours, "large", _LARGE, **_far),
        ours_only(f"{_space}.{_name}", "float16", _ours, (X * 2).astype("f2")),
        ours_only(f"{_space}.{_name}", "large-gradient", _ours, _LARGE[_LARGE != 0]),
        ours_only(f"{_space}.{_name}", "empty", _ours, EMPTY),
        ours_only(f"{_space}.{_name}", "int32", _ours, WHOLE, tolerance=_settings.get("tolerance")),
    ]
for _name, _x, _limit in (("softsign", np.inf, 1), ("swish", -np.inf, 0), ("gelu", -np.inf, 0)):
    CASES += [
        Case(
            f"nn.{_name}",
            "infinite",
            [np.float32([_x])],
            lambda sd, x, name=_name: getattr(sd.nn(), name)(x),
            lambda sd, x, name=_name: getattr(nn, name)(x),
            fault=AT_INFINITY,
            expected=lambda x, limit=_limit: np.float32([limit]),
            differentiable=False,
        )
    ]
_PRECISE = {"same": False, "gradient_fault": PRECISE_DERIVATIVE}
_NOT_FINITE = EXTREMES[[0, 3, 8, 9]]
for _op, _ours in {
    "nn.softplus": nn.softplus,
    "nn.logSigmoid": nn.log_sigmoid,
    "nn.gelu": nn.gelu,
    "nn.preciseGelu": nn.precise_gelu,
}.items():
    CASES += [
        ours_only(_op, "at-zero", _ours, np.r_[X[0], 0, X[1]]),
        ours_only(_op, "huge", _ours, np.float32([-1e20, -50, 50, 1e20])),
        ours_only(_op, "not-finite", _ours, _NOT_FINITE, differentiable=False),
    ]
CASES += [
    unary("nn", "preciseGelu", nn.precise_gelu, "float64", X, **_PRECISE),
    unary("nn", "preciseGelu", nn.precise_gelu, "float32", X.astype("f4"), **_PRECISE),
    unary("nn", "swish", nn.swish, "overflow", np.float64([1, 800]), gradient_fault=GATE_GRADIENT),
    unary("nn", "gelu", nn.gelu, "overflow", np.float64([800]), gradient_fault=GATE_GRADIENT),
    ours_only("nn.gelu", "exact-float16", nn.gelu, (X * 8).astype("f2")),
    ours_only("nn.elu", "alpha", lambda x: nn.elu(x, 0.25), X),
    ours_only("nn.hardSigmoid", "slope", lambda x: nn.hard_sigmoid(x, 1 / 6, 0.25), X),
    Case("op.elu", "alpha", [X], lambda sd, x: native(sd, "elu", [x], floats=[0.25])),
    Case("op.mish", "float64", [X], built("Mish", False)),
    Case("op.thresholdedrelu", "positive", [X], built("ThresholdRelu", 0.5)),
    Case("op.thresholdedrelu", "negative", [X], built("ThresholdRelu", -1.0)),
    Case(
        "nn.sigmoidDerivative",
        "float64",
        [X, GRAD],
        lambda sd, x, grad: sd.nn().sigmoidDerivative(x, grad),
        lambda sd, x, grad: nn.sigmoid_derivative(x, grad),
    ),
]


def _with_number(method, ours, number, label, x, **settings):
    return Case(
        f"nn.{method}",
        f"{number}-{label}",
        [x],
        lambda sd, x: getattr(sd.nn(), method)(x, number),
        lambda sd, x: ours(x, number),
        **settings,
    )


for _name, _ours, _numbers in (
    ("relu", nn.relu, (0.0, 0.5, -1.0)),
    ("relu6", nn.relu6, (0.0, 0.5, -1.0)),
    ("leakyRelu", nn.leaky_relu, (0.25, 0.0, 1.5)),
    ("leakyReluDerivative", nn.leaky_relu_derivative, (0.25,)),
):
    for _number in _numbers:
        _fault = RELU6_GRADIENT if _name == "relu6" and _number else None
        CASES += [_with_number(_name, _ours, _number, "float64", X, gradient_fault=_fault)]
    CASES += [
        _with_number(_name, _ours, _numbers[0], "float16", X.astype("f2")),
        _with_number(_name, _ours, _numbers[0], "empty", EMPTY),
    ]
CASES += [
    _with_number("relu", nn.relu, 0, "int32", WHOLE),
    _with_number("relu6", nn.relu6, 0, "int32", WHOLE),
    _with_number("relu", nn.relu, 0.0, "not-finite", _NOT_FINITE, differentiable=False),
    _with_number(
        "relu6",
        nn.relu6,
        0.0,
        "not-finite",
        _NOT_FINITE,
        fault=DROPS_NAN,
        expected=lambda x: np.clip(x, 0, 6),
        differentiable=False,
    ),
    _with_number(
        "leakyReluDerivative",
        nn.leaky_relu_derivative,
        0.25,
        "kink",
        KINKS,
        same=False,
        differentiable=False,
    ),
    # Without a `gradient_fault`, since our file avoids it.
    ours_only("nn.relu6", "cutoff", lambda x: nn.relu6(x, 0.5), X),
    ours_only("nn.softsignDerivative", "gradient", nn.softsign_derivative, X),
    ours_only("nn.relu", "uint8", lambda x: nn.relu(x, 2), np.uint8([0, 3, 200])),
]


def _backward(name, *floats):
    return Case(
        f"op.{name}_bp",
        "-".join(["kinks", *map(str, floats)]),
        [KINKS, uniform(7)],
        lambda sd, *x: native(sd, f"{name}_bp", x, floats=floats),
        differentiable=False,
        **_ROUNDED if name in ("hardsigmoid", "rationaltanh", "lrelu") else {},
    )


_BACKWARD = "relu relu6 lrelu elu selu thresholdedrelu tanh cube softplus softsign hardtanh"
CASES += [_backward(x) for x in f"{_BACKWARD} hardsigmoid rationaltanh rectifiedtanh".split()]
CASES += [_backward(x, 0.5) for x in ("lrelu", "elu", "thresholdedrelu")]

_DERIVATIVES = {
    "cubederivative": (built("CubeDerivative", False), None),
    "seluderivative": (built("SELUDerivative", False), None),
    "rectified_tanh_derivative": (built("RectifiedTanhDerivative", False), None),
    "_tanhderivative": (built("strict.TanhDerivative", False), None),
    "_sigmoidderivative": (built("strict.SigmoidDerivative", False), None),
    "_swishderivative": (built("SwishDerivative"), None),
    "_mishderivative": (built("MishDerivative", False), None),
    "hard_sigmoidderivative": (built("HardSigmoidDerivative", False), SINGLE_CONSTANT),
    "rational_tanh_derivative": (built("RationalTanhDerivative", False), SINGLE_CONSTANT),
    "_geluderivative": (built("GELUDerivative", False), SINGLE_CONSTANT),
}
CASES += [
    Case(f"op.{name}", "kinks", [KINKS], build, differentiable=False, tolerance=tolerance)
    for name, (build, tolerance) in _DERIVATIVES.items()
]


def _precise_gelu_slope(x):
    """By a complex step, which is exact to rounding."""
    z = x + 1e-20j
    return (z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + (0.044715 * z) ** 3)))).imag * 1e20


CASES += [
    Case(
        "op._precise_geluderivative",
        "float64",
        [KINKS],
        built("PreciseGELUDerivative", False, True),
        fault=PRECISE_DERIVATIVE,
        expected=_precise_gelu_slope,
        differentiable=False,
    )
]

UNTRIED = {"op.tanderivative": "Its class has no constructor that takes a graph."}
