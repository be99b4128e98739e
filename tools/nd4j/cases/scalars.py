"""Ops on a tensor and a number that the node holds."""

import numpy as np

import samediff
from nd4j.case import Case, uniform
from nd4j.cases.transforms import DROPS_NAN, EMPTY, WHOLE, built
from samediff import math

X, POSITIVE = uniform(2, 3), uniform(2, 3, low=0.2, high=4)
NEAR = np.float64([-2, 0, 1e-13, 1e-6, 1.5, 1.500001, np.nan])


def _scalar(op, ours, number, label, x, **settings):
    space, method = op.split(".")

    def theirs(sd, x):
        return getattr(sd if space == "samediff" else sd.math(), method)(x, number)

    written = ours and (lambda sd, x: ours(x, number))
    return Case(op, f"scalar-{label}", [x], theirs, written, **settings)


_ARITHMETIC = {f"math.{x}": getattr(math, x) for x in ("add", "sub", "mul", "div", "rsub", "rdiv")}
_ARITHMETIC |= {"math.step": math.step, "samediff.scalarSet": samediff.scalar_set}
_ARITHMETIC |= {
    "samediff.scalarMax": samediff.scalar_max,
    "samediff.scalarMin": samediff.scalar_min,
}
_COMPARISONS = {
    f"samediff.{x}": getattr(samediff, x) for x in ["eq", "neq", "lt", "lte", "gt", "gte"]
}

CASES = []
for _op, _ours in _ARITHMETIC.items():
    CASES += [
        _scalar(_op, _ours, 0.3, "float64", X),
        _scalar(_op, _ours, -1.25, "float32", np.asarray(X[0, 0], "f4")),
        _scalar(_op, _ours, 4, "int32", WHOLE, same="div" not in _op),
    ]
for _op, _ours in _COMPARISONS.items():
    CASES += [
        _scalar(_op, _ours, 1.5, "float64", NEAR),
        _scalar(_op, _ours, 3, "int32", WHOLE),
        # Java turns the number into the tensor's type as it builds the node.
        _scalar(_op, _ours, 1.5, "fraction", WHOLE, same=False),
    ]
for _op, _ours in {
    "math.floorMod": math.floor_mod,
    "samediff.scalarFloorMod": samediff.scalar_floor_mod,
}.items():
    CASES += [
        _scalar(_op, _ours, 0.7, "positive", POSITIVE),
        _scalar(_op, _ours, 0.7, "signed", X, same=False),
        _scalar(_op, _ours, 4, "int32", WHOLE, same=False),
    ]
for _name, _right in (("scalarMax", np.maximum), ("scalarMin", np.minimum)):
    CASES += [
        _scalar(
            f"samediff.{_name}",
            None,
            0.5,
            "nan",
            NEAR,
            fault=DROPS_NAN,
            expected=lambda x, right=_right: right(x, 0.5),
            differentiable=False,
        )
    ]
CASES += [
    _scalar("math.add", math.add, 2.0, "empty", EMPTY),
    _scalar("math.mul", math.mul, 0.5, "float16", X.astype("f2")),
    _scalar("math.add", math.add, 2**40, "int64", np.int64([2**53 + 1, -5])),
    _scalar("math.pow", math.pow, 2.5, "fraction", POSITIVE),
    _scalar("math.pow", math.pow, -3.0, "negative", X),
    _scalar("math.pow", math.pow, 3, "int32", WHOLE),
    _scalar("math.log", math.log, 3.0, "base", POSITIVE),
    _scalar("math.step", math.step, 1.5, "at-the-cutoff", NEAR, differentiable=False),
]

for _name, _class in {
    "and_scalar": "ScalarAnd",
    "or_scalar": "ScalarOr",
    "xor_scalar": "ScalarXor",
    "not_scalar": "ScalarNot",
    "eps_scalar": "ScalarEps",
}.items():
    CASES += [Case(f"op.{_name}", str(x), [NEAR[:-1]], built(_class, x)) for x in (0.0, 1.5)]
CASES += [
    Case("op.setvalorless_scalar", "float64", [X], built("ScalarSetValue", 0.5)),
    Case("op.remainder_scalar", "scalar-float64", [X], built("ScalarRemainder", 0.7)),
    Case("op._powderivative", "float64", [POSITIVE], built("PowDerivative", False, 2.5)),
    Case("op.replace_nans", "nan", [NEAR], built("ReplaceNans", False, 7.0), differentiable=False),
]
