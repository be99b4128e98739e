"""Searching, polynomials, quantiles, and the functions that come from SciPy."""

import numpy as np
import scipy.linalg
import scipy.special as special

from op_cases.case import Case, positive, uniform

GRID, FRACTION = np.array([-1.5, -0.75, 0.25, 0.5, 1.25]), uniform(5, low=0.1, high=0.9)
POINTS = np.array([[-2, -1.125, 0.375], [0.875, 3, 0]])

CASES = [
    Case("searchsorted", (GRID, POINTS), np.searchsorted),
    Case("interp", (POINTS, GRID, uniform(5)), np.interp),
    Case("repeat", (uniform(3, 2), np.array([2, 0, 3]), 0), np.repeat, sized_by_data=True),
    Case("quantile", (uniform(2, 5), np.array([0.125, 0.625, 0.875]), 1), np.quantile),
    Case("polyval", (uniform(4), uniform(2, 3)), np.polyval),
    Case("convolve", (uniform(5), uniform(2), "same"), np.convolve),
    Case("convolve", (uniform(3), uniform(5), "valid"), np.convolve),
    Case("expm", (uniform(2, 3, 3),), scipy.linalg.expm),
    Case("ndtr", (uniform(5),), special.ndtr),
    Case("log_ndtr", (np.array([-13, -3, 0, 0.5, 4]),), special.log_ndtr),
    Case("ndtri", (FRACTION,), special.ndtri),
    Case("erfinv", (FRACTION - 0.5,), special.erfinv),
    Case("erfcx", (np.array([-0.5, 0, 2, 9]),), special.erfcx),
    Case("logit", (np.array([0.125, 0.375, 0.5, 0.875]),), special.logit),
    Case("tgamma", (np.array([-1.375, 0.5, 3.25]),), special.gamma),
    Case("betaln", (np.array([0.5, 2, 12, 30]), np.array([1.5, 20, 14, 30])), special.betaln),
    Case("bessel_j", (np.array([[0], [1], [3]]), np.array([0, -1.5, 7])), special.jv),
    Case("bessel_y", (1, positive(4) + 0.5), special.yv),
    Case("bessel_i", (np.array([[0], [1], [3]]), np.array([0, -1.5, 2])), special.iv),
    Case("bessel_k", (0, positive(4)), special.kve, {"scaled": True}),
]
