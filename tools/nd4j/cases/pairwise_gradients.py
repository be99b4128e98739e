"""The `_bp` ops of arithmetic, which Java makes through their classes."""

import numpy as np

from nd4j.case import Case, uniform
from nd4j.cases.pairwise import BASE, MOD_GRADIENT, SHAPES, SINGLE_OPERAND, X, Y
from nd4j.jvm import java
from samediff import math

# By Java's class: our op, and the slopes in x and y of the forward op.
BACKWARD = {
    "AddBpOp": (math.add_bp, lambda x, y: (1, 1)),
    "SubBpOp": (math.sub_bp, lambda x, y: (1, -1)),
    "RSubBpOp": (math.rsub_bp, lambda x, y: (-1, 1)),
    "MulBpOp": (math.mul_bp, lambda x, y: (y, x)),
    "DivBpOp": (math.div_bp, lambda x, y: (1 / y, -x / y**2)),
    "RDivBpOp": (math.rdiv_bp, lambda x, y: (-y / x**2, 1 / x)),
    "FloorDivBpOp": (math.floor_div_bp, lambda x, y: (0, 0)),
    "FloorModBpOp": (math.floor_mod_bp, lambda x, y: (1, -np.floor(x / y))),
    "ModBpOp": (math.mod_bp, lambda x, y: (1, -np.floor(x / y))),
    "SquaredDifferenceBpOp": (math.squared_difference_bp, lambda x, y: (2 * (x - y), 2 * (y - x))),
    "PowBp": (None, lambda x, y: (y * x ** (y - 1), x**y * np.log(x))),
    "MaximumBp": (None, lambda x, y: (x > y, y > x)),
}
EPS = uniform(2, 3)


def gradients(name, x, y, eps):
    """By NumPy in float64, and then in the shape and dtype of each operand."""
    slopes = BACKWARD[name][1](x.astype(float), y.astype(float))
    found = []
    for operand, slope in zip((x, y), slopes, strict=True):
        shape = (1,) * (eps.ndim - operand.ndim) + operand.shape
        axes = tuple(i for i, size in enumerate(shape) if size == 1)
        total = (eps.astype(float) * slope).sum(axes)
        found.append(np.reshape(total, operand.shape).astype(operand.dtype))
    return found


def add_in_java(sd, name, inputs):
    arguments = [list(inputs)] if name == "SquaredDifferenceBpOp" else inputs
    return java[name](sd, *arguments).outputVariables()


def _fault(name, label):
    if name in ("FloorModBpOp", "ModBpOp"):
        return MOD_GRADIENT
    is_summed_wrongly = name in ("DivBpOp", "RDivBpOp", "SquaredDifferenceBpOp")
    return SINGLE_OPERAND if is_summed_wrongly and label == "scalar-right" else None


def _case(name, label):
    ours = BACKWARD[name][0]
    return Case(
        f"math.{name}" if ours else {"PowBp": "op.Pow_bp", "MaximumBp": "op.maximum_bp"}[name],
        label,
        [*SHAPES[label](BASE if name == "PowBp" else X, Y), EPS],
        lambda sd, *given: add_in_java(sd, name, given),
        ours and (lambda sd, *given: ours(*given)),
        same=name != "ModBpOp",
        fault=_fault(name, label),
        expected=lambda *given: gradients(name, *given),
        differentiable=False,
    )


# The gradient graphs of pairwise.py's cases hold these ops with more shapes.
CASES = [
    _case(name, label)
    for name in BACKWARD
    for label in ("same", "both", "scalar-right")
    # If they broadcast, the first corrupts memory, and the second has the fault of `math.max`.
    if label == "same" or name not in ("FloorModBpOp", "MaximumBp")
]
