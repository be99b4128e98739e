"""Backward ops that are in no gradient graph which Java gets right, and so are made directly."""

import numpy as np

from nd4j.case import Case, uniform
from nd4j.cases import reduction_faults as faults
from nd4j.jvm import java

X, Y, EPS = uniform(3, 4), uniform(4, 2), uniform(3, 4)

UNTRIED = {"op.batchnorm_bp": "Java throws as it saves a graph that has one."}


def _case(name, inputs, make, **settings):
    def build(sd, *x):
        return make(sd, *x).outputVariables()

    return Case(f"op.{name}", "direct", inputs, build, differentiable=False, **settings)


def _cumprod_gradient(x, eps):
    terms = eps * np.cumprod(x, 1)
    return np.cumsum(terms[:, ::-1], 1)[:, ::-1] / x


def _clipped_gradient(x, eps):
    """Every row of X is longer than the limit of 1."""
    norm = np.linalg.norm(x, axis=1, keepdims=True)
    return eps / norm - x * (x * eps).sum(1, keepdims=True) / norm**3


CASES = [
    _case(
        "cumprod_bp",
        [X, EPS],
        lambda sd, *x: java.CumProdBp(sd, *x, False, False, [1]),
        fault=faults.CUMPROD_GRADIENT,
        expected=_cumprod_gradient,
    ),
    _case(
        "clipbynorm_bp",
        [X, EPS],
        lambda sd, *x: java.ClipByNormBp(sd, *x, 1.0, [1]),
        fault=faults.CLIP_GRADIENT,
        expected=_clipped_gradient,
    ),
    _case(
        "tensormmul_bp", [X, Y, uniform(3, 2)], lambda sd, *x: java.TensorMmulBp(sd, *x, [1], [0])
    ),
]
