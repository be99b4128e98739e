"""Trigonometry and the gamma function's relatives."""

import numpy as np
import scipy.special as special

from op_cases.case import Case, positive, uniform

X, POSITIVE, FRACTION = (uniform(5),), (positive(5),), (uniform(5, low=-0.9, high=0.9),)
EITHER_SIDE = (np.array([-2.625, -0.375, 0.5, 3.25, 12.5]),)
SHAPES = np.array([0.25, 0.75, 2.5, 14.0])

CASES = [
    Case("sin", X, np.sin),
    Case("cos", X, np.cos),
    Case("tan", FRACTION, np.tan),
    Case("asin", FRACTION, np.arcsin),
    Case("acos", FRACTION, np.arccos),
    Case("atan", X, np.arctan),
    Case("tf_atan2", (uniform(3, 1), uniform(5)), np.arctan2),
    Case("sinh", X, np.sinh),
    Case("cosh", X, np.cosh),
    Case("asinh", X, np.arcsinh),
    Case("acosh", (positive(5) + 1,), np.arccosh),
    Case("atanh", FRACTION, np.arctanh),
    Case("lgamma", EITHER_SIDE, special.gammaln),
    Case("digamma", EITHER_SIDE, special.digamma),
    Case("polygamma", (np.array([0, 1, 2, 4, 1]), positive(5) + 1), special.polygamma),
    Case("igamma", (SHAPES, SHAPES * uniform(4, low=0.5, high=1.5)), special.gammainc),
    Case("igammac", (positive(3, 1), positive(2)), special.gammaincc),
    Case("betainc", (SHAPES, positive(4), uniform(4, low=0.2, high=0.8)), special.betainc),
    Case("xlogy", (np.array([0.0, 1.5, -2]), positive(2, 1)), special.xlogy),
    Case("xlog1py", (np.array([0.0, 1.5, -2]), positive(2, 1)), special.xlog1py),
    Case("xdivy", (np.array([0.0, 1.5, -2]), positive(2, 1)), np.divide),
]
