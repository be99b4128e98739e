"""The accuracy of the native maths library, against mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import samediff
from samediff import SameDiff, math

DTYPES = ["float32", "float64"]


@pytest.fixture(autouse=True)
def extra_digits():
    with mpmath.workdps(50):
        yield


def worst_ulps(got, exact):
    """The largest error, in units in the last place, among results that do not overflow."""
    errors = [
        abs(mpmath.mpf(float(value)) - want) / float(np.spacing(got.dtype.type(abs(want))))
        for value, want in zip(got, exact, strict=True)
        if abs(want) < float(np.finfo(got.dtype).max)
    ]
    assert len(errors) > len(got) / 2
    assert not any(map(mpmath.isnan, errors))
    return max(errors)


def spread(low, high, dtype, count=400):
    """Points across the range, and across every magnitude down to the subnormals."""
    numbers = np.random.default_rng(0)
    sizes = np.exp(
        numbers.uniform(np.log(float(np.finfo(dtype).smallest_subnormal)), np.log(high), count)
    )
    near = numbers.uniform(max(low, -3), min(high, 3), 2 * count)
    points = np.concatenate([numbers.uniform(low, high, count), near, sizes, -sizes]).astype(dtype)
    return points[points > low]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "ranges", "limit"),
    [
        ("exp", [(-104, 88.7), (-746, 709.7)], 1.5),
        ("expm1", [(-50, 88.7), (-50, 709.7)], 2.5),
        ("log", [(0, 3e38), (0, 1e308)], 1.5),
        ("log1p", [(-1, 3e38), (-1, 1e308)], 2),
        ("tanh", [(-25, 25)] * 2, 3),
        ("erf", [(-7, 7)] * 2, 2),
        ("erfc", [(-7, 11), (-7, 28)], 5),
        ("sin", [(-3e38, 3e38), (-8e307, 8e307)], 1.5),
        ("cos", [(-3e38, 3e38), (-8e307, 8e307)], 1.5),
        ("tan", [(-3e38, 3e38), (-8e307, 8e307)], 3.5),
        ("asin", [(-1, 1)] * 2, 2.5),
        ("acos", [(-1, 1)] * 2, 2.5),
        ("atan", [(-3e38, 3e38), (-8e307, 8e307)], 2),
        ("sinh", [(-89.4, 89.4), (-710.4, 710.4)], 2),
        ("cosh", [(-89.4, 89.4), (-710.4, 710.4)], 2),
        ("asinh", [(-3e38, 3e38), (-8e307, 8e307)], 2),
        ("acosh", [(1, 3e38), (1, 1e308)], 2.5),
        ("atanh", [(-1, 1)] * 2, 2),
        ("digamma", [(1e-38, 3e38), (1e-308, 1e308)], 3),
    ],
)
def test_accuracy(op, ranges, limit, dtype):
    x = spread(*ranges[DTYPES.index(dtype)], dtype)
    exact = [getattr(mpmath, op)(mpmath.mpf(float(value))) for value in x]
    assert worst_ulps(samediff.execute(op, x), exact) <= limit


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sqrt"])
def test_special_values(op, dtype):
    x = np.array([0.0, -0.0, 1, -1, -2, 1e30, -1e30, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        want = getattr(scipy.special if "erf" in op else np, op)(x)
    got = samediff.execute(op, x)
    np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_power_accuracy(dtype):
    x = spread(0, 1e30, dtype)
    reach = np.log(np.finfo(dtype).max)
    y = (np.random.default_rng(1).uniform(-reach, reach, x.size) / np.log(x)).astype(dtype)
    exact = [mpmath.power(float(a), float(b)) for a, b in zip(x, y, strict=True)]
    assert worst_ulps(math.pow(x, y), exact) <= 1.25


@pytest.mark.parametrize("dtype", DTYPES)
def test_power_special_values(dtype):
    sizes = [0.0, 0.25, 1, 2, 3, 2.0**70, np.inf]
    values = [*sizes, *(-float(size) for size in sizes), np.nan]
    x, y = np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()
    with np.errstate(all="ignore"):
        want = np.power(x, y)
    got = math.pow(x, y)
    np.testing.assert_allclose(got, want, rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def hurwitz(x, q, order=0):
    """mpmath's zeta has an absolute tolerance, so small results need more digits."""
    with mpmath.workdps(40 + int(float(x) * np.log10(max(abs(float(q)), 2)))):
        return mpmath.zeta(float(x), float(q), order).real


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeta_accuracy(dtype, backend):
    numbers = np.random.default_rng(2)
    x = np.concatenate(
        [1 + 10 ** numbers.uniform(-6, 1.7, 150), numbers.integers(2, 12, 30)]
    ).astype(dtype)
    q = np.concatenate([10 ** numbers.uniform(-2, 3, 150), numbers.uniform(-40, 0, 30)]).astype(
        dtype
    )
    assert worst_ulps(math.zeta(x, q, backend=backend), list(map(hurwitz, x, q))) <= 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeta_special_values(dtype, backend):
    inf, nan = np.inf, np.nan
    rows = [
        (1, 3, inf),
        (2, 0, inf),
        (2, -4, inf),
        (0.5, 2, nan),
        (2.5, -1.5, nan),
        (nan, 2, nan),
        (2, nan, nan),
        (2, inf, 0),
        (3e20, 1, 1),
        (3e20, 2, 0),
        (3e20, 0.5, inf),
        (inf, 1, 1),
        (inf, 2, 0),
    ]
    x, q, want = np.array(rows, dtype).T
    np.testing.assert_array_equal(math.zeta(x, q, backend=backend), want)


def test_zeta_derivatives_of_high_order(backend):
    sd = SameDiff(backend=backend)
    points = np.array([[1.001, 0.25], [1.5, 1], [4, 2.5], [12, 1], [9, 60]])
    x, q = sd.var("x", points[:, 0]), sd.var("q", points[:, 1])
    value = math.zeta(x, q)
    for order in range(1, 6):
        value = sd.grad(value, x)
        want = [float(hurwitz(a, b, order)) for a, b in points]
        np.testing.assert_allclose(value.eval(), want, rtol=1e-14)
    want = [float(-a * hurwitz(a + 1, b, 5) - 5 * hurwitz(a + 1, b, 4)) for a, b in points]
    np.testing.assert_allclose(sd.grad(value, q).eval(), want, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (math.tanh, lambda x: np.cosh(x) ** -2),
        (samediff.nn.sigmoid, lambda x: np.cosh(x / 2) ** -2 / 4),
    ],
)
def test_saturating_slopes_keep_their_relative_accuracy(function, slope):
    points = np.array([-30.0, -8, 0, 0.25, 8, 30])
    sd = SameDiff()
    x = sd.var("x", points, "float32")
    np.testing.assert_allclose(sd.grad(function(x), x).eval(), slope(points), rtol=1e-6)
