"""The edges of searching, interpolation, quantiles, `expm`, choices and special functions."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import samediff
from samediff import SameDiff, math

INF, NAN = np.inf, np.nan


def run(op, *args, **kwargs):
    return op(*args, **kwargs, backend="reference")


def derivatives(function, x, count):
    sd = SameDiff(backend="reference")
    point = sd.var("x", np.array(x, float))
    found = [function(point)]
    for _ in range(count):
        found.append(sd.grad(found[-1].sum(), point))
    return [each.eval() for each in found[1:]]


def spread(low, high):
    return np.geomspace(low, high, 41)


def exact_betaln(a, b):
    return mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)


def exact_log_ndtr(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


BOTH_TAILS = np.concatenate([-spread(1e-3, 37), spread(1e-3, 37)])
ACCURATE = [
    (math.ndtr, mpmath.ncdf, [BOTH_TAILS]),
    (math.log_ndtr, exact_log_ndtr, [np.concatenate([BOTH_TAILS, -spread(11, 1e8)])]),
    (
        math.logit,
        lambda x: mpmath.log(x / (1 - x)),
        [0.5 + np.append(-spread(1e-15, 0.499), spread(1e-15, 0.499))],
    ),
    (math.betaln, exact_betaln, [spread(2, 1e12), spread(2, 1e12)[::-1]]),
    (math.betaln, exact_betaln, [spread(10, 1e12), spread(10, 1e13)]),
]


@pytest.mark.parametrize(("op", "exact", "inputs"), ACCURATE, ids=lambda x: getattr(x, "name", ""))
def test_within_6_ulp(op, exact, inputs):
    with mpmath.workdps(50):
        expected = [float(exact(*map(mpmath.mpf, row))) for row in zip(*inputs, strict=True)]
    np.testing.assert_array_max_ulp(op(*inputs), np.array(expected), 6)


def test_betaln_at_the_edges():
    a, b = np.array([0, -0.5, -2.5, INF, NAN, -30.5]), np.array([1, 2, 40.25, 1, 1, 33.25])
    expected = [INF, *(float(exact_betaln(x, y).real) for x, y in ((-0.5, 2), (-2.5, 40.25)))]
    expected += [-INF, NAN, float(exact_betaln(-30.5, 33.25).real)]
    np.testing.assert_allclose(run(math.betaln, a, b), expected, 1e-13)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (special.j0, mpmath.j0, [0, 1e-9, -3]),
        (special.j1, mpmath.j1, [0, 1e-9, -3]),
        (special.i0, lambda x: mpmath.besseli(0, x), [0, 2]),
        (special.i1, lambda x: mpmath.besseli(1, x), [0, 2]),
        (special.i1e, lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [-3, 2]),
        (special.log_ndtr, exact_log_ndtr, [-100, -12.5, -3, 0, 9]),
        (special.erfcx, lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [0, 8.5, 1e4]),
        (np.sinc, mpmath.sincpi, [0, 1e-7, 0.3, 2]),
        (special.exprel, lambda x: mpmath.hyp1f1(1, 2, x), [0, 1e-7, 3]),
        (lambda x: np.logaddexp(x, 0), lambda x: mpmath.log1p(mpmath.exp(x)), [0, -40]),
    ],
)
def test_derivatives_where_the_plain_formula_fails(function, exact, points):
    for order, found in enumerate(derivatives(function, points, 3), 1):
        with mpmath.workdps(30):
            expected = [float(mpmath.diff(exact, x, order)) for x in points]
        np.testing.assert_allclose(found, expected, 1e-9, 1e-16)


@pytest.mark.parametrize("order", [0, 1, 2.5])
def test_bessel_functions_far_from_0(order):
    for op, exact in ((math.bessel_j, mpmath.besselj), (math.bessel_y, mpmath.bessely)):
        for x in (26.0, 1e3, 1e6, 1e18):
            error = run(op, order, x) - float(exact(order, x))
            assert abs(error) < 16 * np.spacing(np.sqrt(2 / np.pi / x))
    found = run(math.bessel_i, order, 712.0)
    np.testing.assert_allclose(found, float(mpmath.besseli(order, 712)), 1e-14)


def test_scaled_bessel_functions_of_a_large_argument():
    x = mpmath.mpf(1e12)
    scaled_i, scaled_k = mpmath.besseli(3, x) / mpmath.exp(x), mpmath.besselk(3, x) * mpmath.exp(x)
    found = run(math.bessel_i, 3, np.array([1e12, -1e12]), scaled=True)
    np.testing.assert_allclose(found, [float(scaled_i), -float(scaled_i)], 1e-14)
    np.testing.assert_allclose(run(math.bessel_k, 3, 1e12, scaled=True), float(scaled_k), 1e-14)


def test_the_order_of_a_bessel_function_has_no_gradient():
    with pytest.raises(samediff.GradientError, match="order"):
        derivatives(lambda order: math.bessel_j(order, 1.0), [0.5], 1)


def test_one_compiled_search_serves_every_length():
    sd = SameDiff()
    a, values = (sd.placeholder(name, "float64", (None,)) for name in "av")
    function = sd.function([a, values], [np.searchsorted(a, values, x) for x in ("left", "right")])
    wanted = np.array([-INF, -1, 0, 0.5, 2, 3, 99, INF, NAN])
    for length in range(12):
        table = np.append(np.arange(length) // 2, [INF, NAN][: length % 3])
        expected = [np.searchsorted(table, wanted, side) for side in ("left", "right")]
        np.testing.assert_array_equal(function(table, wanted), expected)


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        ([0, 1, 1, 2], [0, 1, 5, 7]),
        ([0, 0, 2, 2], [0, 1, 5, 7]),
        ([0, 1, 2, 3], [-INF, -INF, 1, INF]),
        ([0, 1, 2, 3], [1, NAN, 2, 3]),
        ([1, 2], [3, 4]),
    ],
)
def test_interp_at_jumps_and_beside_values_that_are_not_finite(xp, fp):
    x, xp, fp = np.array([-INF, *np.arange(-1, 4, 0.5), INF, NAN]), np.float64(xp), np.float64(fp)
    np.testing.assert_array_equal(run(math.interp, x, xp, fp), np.interp(x, xp, fp))
    np.testing.assert_array_equal(run(math.interp, x, xp, fp, 8, 9), np.interp(x, xp, fp, 8, 9))


def test_interp_has_a_slope_at_the_points_of_its_table():
    (found,) = derivatives(lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]), [-INF, 0, 1, 2, 3], 1)
    assert found.tolist() == [0, 2, 3, 3, 0]


METHODS = "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull"
METHODS += " closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased"


@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_of_quantile(method):
    q = np.linspace(0, 1, 17)
    for x in (np.array([5]), np.array([9, 1, 4, 16]), np.array([9.0, 1, 4, 16, 2])):
        expected = np.quantile(x, q, method=method)
        np.testing.assert_allclose(run(math.quantile, x, q, method=method), expected, 1e-14)


def test_a_median_beside_infinities():
    x = np.array([[1, 2, INF], [1, INF, INF], [-INF, -INF, 0]])
    np.testing.assert_array_equal(run(math.quantile, x, 0.5, 1), np.median(x, 1))


def test_convolve_at_every_pair_of_lengths():
    for n, m, mode in itertools.product(range(1, 5), range(1, 5), ("full", "same", "valid")):
        x, y = np.arange(1.0, n + 1), np.append(INF, np.arange(2.0, m + 1))
        np.testing.assert_array_equal(run(math.convolve, x, y, mode), np.convolve(x, y, mode))


def test_polyval_of_a_high_degree():
    coefficients, x = np.cos(np.arange(50.0)), np.array([0.5, -0.9])
    np.testing.assert_array_equal(run(math.polyval, coefficients, x), np.polyval(coefficients, x))


def test_expm_of_matrices_of_many_scales_in_one_batch():
    rotation, decay = np.array([[0, 1], [-1, 0]]), np.array([[-49, 24], [-64, 31]])
    batch = np.array([0 * decay, 1e-9 * decay, decay, 100 * rotation, [[1, 1e8], [0, -1]]])
    found = run(samediff.linalg.expm, np.concatenate([batch, np.full((1, 2, 2), NAN)]))
    assert np.isnan(found[-1]).all()
    for a, got in zip(batch, found, strict=False):
        with mpmath.workdps(40):
            expected = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), float)
        np.testing.assert_allclose(got, expected, 1e-13)


def test_categorical_draws_have_the_right_frequencies():
    chances = np.array([[0.5, 0, 0.2, 0.3, 0], [0, 0.1, 0.1, 0.1, 0.7]])
    with np.errstate(divide="ignore"):
        draws = run(samediff.random.categorical, np.log(chances) + 1000, (20000, 2), seed=0)
    for column, row in zip(draws.T, chances, strict=True):
        counts = np.bincount(column, minlength=5)
        assert not counts[row == 0].any()
        assert stats.chisquare(counts[row > 0], 20000 * row[row > 0]).pvalue > 0.001


def test_every_permutation_is_as_likely():
    sd = SameDiff()
    sd.random.seed(0)
    draw = sd.function([], [sd.random.permutation(3)])
    orders, counts = np.unique([draw()[0] for _ in range(1200)], axis=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations(range(3))))
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        (samediff.repeat, (np.ones(2), np.array([3, -1])), "must not be negative"),
        (samediff.repeat, (np.ones(2), -1), "negative"),
        (samediff.repeat, (np.ones(2), np.array([1, 2, 3])), "broadcast"),
        (samediff.searchsorted, (np.eye(2), 1), "must be a vector"),
        (math.interp, (1, np.ones(2), np.ones(3)), "but fp"),
        (math.interp, (1, np.ones(0), np.ones(0)), "empty"),
        (math.quantile, (np.ones(2), 1.5), "from 0 to 1"),
        (math.quantile, (np.ones(2), NAN), "from 0 to 1"),
        (math.quantile, (np.ones(0), 0.5), "no elements"),
        (samediff.random.categorical, (np.array([-INF, -INF]),), "must be finite"),
        (samediff.random.categorical, (np.array([0, NAN]),), "none NaN"),
    ],
)
def test_bad_input_is_refused(op, args, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        run(op, *args)
