"""Special functions that are exported as series, run in onnxruntime, against SciPy and mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
from exporting import exported
from scipy import special

from samediff import SameDiff, execute

rng = np.random.default_rng(11)


def log_spaced(low, high, count=300):
    """Evenly in the logarithm, and exact in float32."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count)).astype("float32").astype(float)


def computed(function, arrays, folder):
    sd = SameDiff()
    inputs = [sd.placeholder(f"x{i}", x.dtype, ("n",)) for i, x in enumerate(arrays)]
    run = exported(sd, [function(sd, *inputs)], folder)
    return run(dict(zip(inputs, arrays, strict=True)))[0]


ANY = np.concatenate([log_spaced(1e-9, 9), -log_spaced(1e-9, 9), log_spaced(1, 80)])
FRACTIONS, SHAPES = log_spaced(1e-9, 1), log_spaced(1e-2, 1e3)
ORDERS = rng.integers(0, 40, 300).astype(float)
# Each has its expected values, its arguments, and its relative error in float64.
FUNCTIONS = {
    "expm1": (np.expm1, [ANY], 1e-15),
    "log1p": (np.log1p, [np.concatenate([-FRACTIONS, SHAPES])], 1e-15),
    "erf": (special.erf, [ANY], 1e-15),
    "erfc": (special.erfc, [ANY[:600]], 2e-14),
    "tan": (np.tan, [FRACTIONS], 1e-15),
    "asin": (np.arcsin, [-FRACTIONS], 1e-15),
    "acos": (np.arccos, [np.concatenate([1 - FRACTIONS[FRACTIONS > 1e-7], -FRACTIONS])], 1e-15),
    "atan": (np.arctan, [ANY], 1e-15),
    "atan2": (np.arctan2, [ANY, rng.permutation(ANY)], 1e-15),
    "sinh": (np.sinh, [ANY], 1e-15),
    "cosh": (np.cosh, [ANY], 1e-15),
    "asinh": (np.arcsinh, [np.concatenate([ANY, log_spaced(1, 1e30)])], 1e-15),
    "acosh": (np.arccosh, [log_spaced(1, 1e12)], 1e-15),
    "atanh": (np.arctanh, [-FRACTIONS], 1e-15),
    "lgamma": (special.gammaln, [ANY], 1e-12),
    "digamma": (special.digamma, [ANY], 1e-12),
    "polygamma": (special.polygamma, [ORDERS, log_spaced(1, 50)], 1e-13),
    "zeta": (special.zeta, [log_spaced(1.001, 9), SHAPES], 1e-14),
    "igamma": (special.gammainc, [SHAPES, SHAPES * log_spaced(0.7, 1.4)], 1e-12),
    "igammac": (special.gammaincc, [log_spaced(1e-20, 9), log_spaced(1e-9, 40)], 1e-12),
    "betainc": (special.betainc, [log_spaced(0.01, 9), SHAPES, log_spaced(1e-4, 1)], 1e-11),
}
EDGES = [0.0, -0.0, 1, -1, 2, 3, 0.5, -2.25, 710, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(name, dtype, tmp_path):
    expected, arrays, tolerance = FUNCTIONS[name]
    arrays = [x.astype(dtype) for x in arrays]
    results = computed(lambda sd, *inputs: execute(name, *inputs), arrays, tmp_path)
    with np.errstate(over="ignore"):
        wanted = expected(*(x.astype(float) for x in arrays)).astype(dtype)
    rtol, atol = 6e-7 if dtype == "float32" else tolerance, np.finfo(dtype).tiny
    np.testing.assert_allclose(results, wanted, rtol, atol, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_poles_and_limits_are_those_of_the_reference(name, tmp_path):
    grid = itertools.product(EDGES, repeat=len(FUNCTIONS[name][1]))
    arrays = list(np.array(list(grid)).T)
    results = computed(lambda sd, *inputs: execute(name, *inputs), arrays, tmp_path)
    wanted = execute(name, *arrays, backend="reference")
    np.testing.assert_allclose(results, wanted, 1e-11, 1e-290)
    if name not in ("igamma", "igammac", "betainc", "polygamma"):
        zeros = wanted == 0
        np.testing.assert_array_equal(np.signbit(results[zeros]), np.signbit(wanted[zeros]))


def _lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def _beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


@pytest.mark.parametrize(
    ("name", "exact", "points", "orders"),
    [
        ("zeta", mpmath.zeta, [(1.5, 0.25), (7, 1), (2.5, 300)], (3, 0)),
        ("zeta", mpmath.zeta, [(1.5, 0.25), (7, 1)], (1, 1)),
        ("igamma", _lower_gamma, [(0.1, 0.3), (5, 2), (40, 55)], (2, 0)),
        ("betainc", _beta, [(0.3, 0.6, 0.4), (5, 2, 0.9)], (1, 1, 0)),
    ],
)
def test_derivatives_in_the_parameters(name, exact, points, orders, tmp_path):
    def derivative(sd, *inputs):
        result = execute(name, *inputs)
        for x, order in zip(inputs, orders, strict=True):
            for _ in range(order):
                (result,) = sd.grad(result, [x])
        return result

    wanted = [float(mpmath.diff(exact, point, orders)) for point in points]
    results = computed(derivative, list(np.array(points, float).T), tmp_path)
    np.testing.assert_allclose(results, wanted, 1e-11)
