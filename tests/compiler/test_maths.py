"""The accuracy of the native maths library, against mpmath."""

import itertools
import re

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
@pytest.mark.parametrize(
    "op",
    [
        *("exp", "expm1", "log", "log1p", "erf", "erfc", "sqrt", "digamma"),
        *("sin", "cos", "tan", "asin", "acos", "atan"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    ],
)
def test_special_values(op, dtype):
    x = np.array([0.0, -0.0, 1, -1, -2, 1e30, -1e30, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        want = (getattr(np, re.sub("^a", "arc", op), None) or getattr(scipy.special, op))(x)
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


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("op", "limit"), [("sin", 1.5), ("cos", 1.5), ("tan", 3.5)])
def test_angles_next_to_a_quarter_turn(op, limit, dtype):
    turns = np.rint(2 ** np.linspace(0, 33, 200))
    # The float32 and the float64 that come nearest to a multiple of pi / 2.
    hardest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797][: 1 + DTYPES.index(dtype)]
    x = np.array([*(float(k * mpmath.pi / 2) for k in turns), *hardest], dtype)
    assert worst_ulps(samediff.execute(op, x), [getattr(mpmath, op)(float(a)) for a in x]) <= limit


@pytest.mark.parametrize("dtype", DTYPES)
def test_atan2_accuracy(dtype):
    y = spread(-1e38, 1e38, dtype)
    x = y * np.random.default_rng(1).uniform(-3, 3, y.size).astype(dtype)
    exact = [mpmath.atan2(float(a), float(b)) for a, b in zip(y, x, strict=True)]
    assert worst_ulps(samediff.execute("atan2", y, x), exact) <= 2


@pytest.mark.parametrize("dtype", DTYPES)
def test_atan2_special_values(dtype):
    sizes = [0.0, np.finfo(dtype).smallest_subnormal, 1.0, np.finfo(dtype).max, np.inf]
    values = [*sizes, *(-size for size in sizes), np.nan]
    y, x = np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()
    got, want = samediff.execute("atan2", y, x), np.arctan2(y, x)
    np.testing.assert_allclose(got, want, rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_lgamma_accuracy(dtype):
    x = np.concatenate([spread(0, 1e36, dtype), spread(0, 12, dtype), spread(-2, 3, dtype)])
    exact = [mpmath.loggamma(float(value)).real for value in x]
    assert worst_ulps(samediff.execute("lgamma", x), exact) <= 4


@pytest.mark.parametrize(
    ("op", "exact"), [("lgamma", lambda x: mpmath.loggamma(x).real), ("digamma", mpmath.digamma)]
)
def test_gamma_functions_of_negative_numbers(op, exact):
    x = np.concatenate([spread(-30, 1, "float64", 100), [-1e9 - 0.25, -3 + 1e-13, -1 - 1e-15]])
    x = x[x < -1e-300]
    want = [float(exact(float(value))) for value in x]
    np.testing.assert_allclose(samediff.execute(op, x), want, rtol=1e-15, atol=2e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_lgamma_special_values(dtype, backend):
    x = np.array([1, 2, 0.0, -0.0, -1, -7, -1e30, np.inf, -np.inf, np.nan], dtype)
    want = [0, 0, *[np.inf] * 7, np.nan]
    np.testing.assert_array_equal(samediff.execute("lgamma", x, backend=backend), want)


def test_polygamma_accuracy(backend):
    """In the last rows n! or the zeta function is out of range, though their product is not."""
    numbers = np.random.default_rng(3)
    n = np.concatenate([numbers.integers(0, 40, 60), [1, 2, 5, 100, 200, 1000]])
    x = np.concatenate([10 ** numbers.uniform(-2, 4, 60), [-0.3, -4.25, -9.5, 2000, 60, 400]])
    want = [float(mpmath.polygamma(int(k), float(a))) for k, a in zip(n, x, strict=True)]
    np.testing.assert_allclose(samediff.execute("polygamma", n, x, backend=backend), want, 2e-15)


def test_polygamma_special_values(backend):
    inf, nan = np.inf, np.nan
    rows = [(1, 0, inf), (2, -3, -inf), (3, inf, 0), (0, inf, inf), (1, nan, nan), (500, 1, -inf)]
    rows += [(200, -0.3, inf), (200, -0.7, -inf), *((n, 2, nan) for n in (-1, 0.5, inf, nan))]
    n, x, want = np.array(rows).T
    np.testing.assert_array_equal(samediff.execute("polygamma", n, x, backend=backend), want)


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


@pytest.mark.parametrize(
    ("op", "exact", "limit"),
    [("exp", np.exp, 1.5), ("tanh", np.tanh, 3), ("erf", scipy.special.erf, 2)],
)
def test_float32_activations_on_a_dense_grid(op, exact, limit):
    first, last = np.float32([2**-12, 88]).view("int32")
    x = np.arange(first, last, 1009, "int32").view("float32")
    x = np.concatenate([x, -x])
    want = exact(x.astype("float64"))
    errors = abs(samediff.execute(op, x) - want) / np.spacing(abs(want).astype("float32"))
    assert errors.max() <= limit


def test_erf_saturates_at_exactly_one():
    x = np.linspace(3, 5, 1001, dtype="float32")
    got = math.erf(x)
    assert got.max() == 1
    assert (got[x >= 4] == 1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_exp_is_the_same_where_its_argument_cannot_be_positive(dtype):
    x = np.array([*spread(0, 2000, dtype), *np.linspace(80, 760, 999), 0, np.inf, np.nan], dtype)
    sd = SameDiff()
    fed = sd.placeholder("x", dtype, x.shape)
    np.testing.assert_array_equal(sd.function([fed], math.exp(-abs(fed)))(x)[0], math.exp(-x))
