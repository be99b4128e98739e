"""Derivatives of the special functions at extreme and singular points."""

import mpmath
import numpy as np
import pytest

import samediff
from samediff import SameDiff

inf, nan = np.inf, np.nan


def derivative(op, rows, *wrt, backend="cpu"):
    """At each row of arguments, differentiated in turn in those that `wrt` numbers."""
    sd = SameDiff(backend=backend)
    inputs = [sd.var(f"x{i}", column) for i, column in enumerate(np.array(rows, float).T)]
    value = samediff.execute(op, *inputs)
    for i in wrt:
        value = sd.grad(value, inputs[i])
    return value.eval()


def exact_derivative(function, rows, *wrt):
    with mpmath.workdps(50):
        orders = [wrt.count(i) for i in range(len(rows[0]))]
        return [float(mpmath.diff(function, row, orders)) for row in rows]


@pytest.mark.parametrize(
    ("op", "row", "wrt", "want"),
    [
        ("atan2", (3e200, 4e200), (0,), 1.6e-201),
        ("atan2", (3e-200, 4e-200), (1,), -1.2e199),
        ("atan2", (0, 0), (0,), 0),
        ("atan2", (0, 0), (0, 1), 0),
        ("atan2", (1, inf), (1,), 0),
        ("asinh", (-1e200,), (0,), 1e-200),
        ("asinh", (0,), (0, 0, 0), -1),
        ("acosh", (1e200,), (0,), 1e-200),
        ("asin", (1e-30,), (0, 0), 1e-30),
        ("atanh", (1 - 2.0**-40,), (0,), 2.0**40 / (2 - 2.0**-40)),
        ("xlogy", (0, 0), (0,), 0),
        ("xlogy", (0, 0), (1, 1), 0),
        ("xlogy", (0, 4), (0, 1), 0.25),
        ("xlogy", (0, nan), (), 0),
        ("xlog1py", (0, -1), (1,), 0),
        ("xdivy", (0, 0), (), 0),
        ("xdivy", (0, 0), (0,), 0),
        ("xdivy", (0, 0), (1,), 0),
    ],
)
def test_worked_derivatives(op, row, wrt, want):
    np.testing.assert_allclose(derivative(op, [row], *wrt), [want], rtol=1e-15)


def test_only_the_gradient_in_the_order_of_polygamma_is_refused():
    np.testing.assert_allclose(derivative("polygamma", [(0, 1)], 1), [np.pi**2 / 6], rtol=1e-15)
    with pytest.raises(samediff.GradientError, match="polygamma has no derivative in n"):
        derivative("polygamma", [(0, 1)], 0)
    with pytest.raises(samediff.GradientError, match="polygamma has no derivative in n"):
        derivative("polygamma", [(0, 1)], 1, 0)


def test_the_order_of_polygamma_is_not_rounded_to_a_half_float():
    got = samediff.execute("polygamma", np.int32(257), np.array(96, "bfloat16"))
    assert float(got) == pytest.approx(float(mpmath.polygamma(257, 96)), rel=1e-2)


def gamma_tail(a, x):
    """P(a, x), less 1 past the peak, so that differences keep their digits."""
    if x < a:
        return mpmath.gammainc(a, 0, x, regularized=True)
    return -mpmath.gammainc(a, x, regularized=True)


@pytest.mark.parametrize("wrt", [(0,), (1,), (0, 0), (0, 1), (1, 0), (1, 1), (0, 0, 0)], ids=str)
def test_igamma_derivatives(wrt, backend):
    rows = [(1e-3, 1e-9), (0.01, 3), (0.5, 40), (1, 1.01), (1.5, 1e-30), (9, 300), (900, 880)]
    want = np.array(exact_derivative(gamma_tail, rows, *wrt))
    np.testing.assert_allclose(derivative("igamma", rows, *wrt, backend=backend), want, 1e-12)
    np.testing.assert_allclose(derivative("igammac", rows, *wrt, backend=backend), -want, 1e-12)


def beta_tail(a, b, x):
    if x < a / (a + b):
        return mpmath.betainc(a, b, 0, x, regularized=True)
    return -mpmath.betainc(b, a, 0, 1 - x, regularized=True)


@pytest.mark.parametrize("wrt", [(0,), (1,), (2,), (0, 1), (1, 1), (1, 2), (0, 1, 2)], ids=str)
def test_betainc_derivatives(wrt, backend):
    rows = [(0.01, 0.02, 0.3), (0.5, 30, 0.6), (4, 0.3, 0.999), (1, 1.5, 1e-6), (300, 500, 0.39)]
    want = exact_derivative(beta_tail, rows, *wrt)
    error = abs(derivative("betainc", rows, *wrt, backend=backend) - want)
    # The fourth row is all but linear in b, so its curvature is below the tail's last digits.
    rounding = 2.0**-53 * abs(np.array(exact_derivative(beta_tail, rows)))
    np.testing.assert_array_less(error, 1e-12 * np.abs(want) + rounding)


def test_huge_shapes_approach_the_normal_distribution(backend):
    peak = (2 * np.pi * 1e14) ** -0.5
    for wrt, want in enumerate([-peak, peak]):
        got = derivative("igamma", [(1e14, 1e14)], wrt, backend=backend)
        np.testing.assert_allclose(got, [want], rtol=1e-6)


def test_derivatives_at_the_ends_of_the_range(backend):
    ends = [(0.5, 0), (1, 0), (2, 0), (3, 0), (2, inf)]
    assert derivative("igamma", ends, 0, backend=backend).tolist() == [0] * 5
    assert derivative("igamma", ends, 1, backend=backend).tolist() == [inf, 1, 0, 0, 0]
    assert derivative("igamma", ends[1:], 1, 1, backend=backend).tolist() == [-1, 1, 0, 0]
    ends = [(1, 3, 0), (1, 3, 1), (2, 0.5, 1), (900, 900, 0)]
    assert derivative("betainc", ends, 1, backend=backend).tolist() == [0] * 4
    np.testing.assert_allclose(derivative("betainc", ends, 2, backend=backend), [3, 0, inf, 0])


@pytest.mark.parametrize(
    ("op", "rows"),
    [
        ("igamma", [(-0.5, 1), (1, -1), (nan, 1), (1, nan)]),
        ("betainc", [(-1, 1, 0.5), (1, 0, 0.5), (2, 2, 1.5), (2, 2, -0.5), (2, 2, nan)]),
    ],
)
def test_outside_the_domain_values_and_derivatives_are_nan(op, rows):
    for wrt in [(), (0,), (len(rows[0]) - 1,)]:
        assert np.isnan(derivative(op, rows, *wrt)).all()
