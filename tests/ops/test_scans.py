"""Running totals and products: directions, long axes, drift, and gradients at zeros."""

import itertools

import numpy as np
import pytest

import samediff
from samediff import SameDiff, execute


def running(ufunc, x, axis, exclusive, reverse):
    rows = np.moveaxis(x, axis, 0)
    result = np.empty_like(rows)
    for i in range(len(rows)):
        result[i] = ufunc.reduce(rows[i + exclusive :] if reverse else rows[: i + 1 - exclusive], 0)
    return np.moveaxis(result, 0, axis)


@pytest.mark.parametrize(("exclusive", "reverse"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_every_axis_and_direction(axis, exclusive, reverse, backend):
    x = np.random.default_rng(0).integers(-3, 4, (3, 1, 5, 301))
    for name, ufunc in (("cumsum", np.add), ("cumprod", np.multiply)):
        got = execute(name, x, axis, exclusive=exclusive, reverse=reverse, backend=backend)
        np.testing.assert_array_equal(got, running(ufunc, x, axis, exclusive, reverse), strict=True)


def test_a_scalar_is_flattened_and_bools_are_counted():
    assert execute("cumsum", np.float32(2)).tolist() == [2]
    assert execute("cumsum", np.array([[True, False], [True, True]])).tolist() == [1, 1, 2, 3]
    with pytest.raises(samediff.DTypeError, match="prod is not defined for bool"):
        execute("prod", np.ones(2), dtype="bool")


def test_float32_neither_drifts_nor_overflows_on_the_way(backend):
    tenths = np.full(10**6, 0.1, np.float32)
    assert execute("cumsum", tenths, backend=backend)[-1] == np.float32(float(tenths[0]) * 10**6)
    factors = np.float32([2.0**100, 2.0**100, 2.0**-100, 2.0**-99])
    assert execute("prod", factors, backend=backend) == 2
    assert execute("cumprod", factors, backend=backend)[-1] == 2


def test_a_long_product_is_taken_in_blocks():
    x = np.random.default_rng(0).uniform(0.999, 1.001, (50_000, 3))
    np.testing.assert_allclose(execute("prod", x), x.prod(), rtol=1e-11)
    np.testing.assert_allclose(execute("prod", x, 0), x.prod(0), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "x", "grads"),
    [
        ("cumprod", [3, -2, 0, 5, 4], [-1, 3, -156, 0, 0]),
        ("prod", [[4, 0], [-1.5, 2]], [[0, -12], [0, 0]]),
        ("prod", [[4, 0], [0, 2]], [[0, 0], [0, 0]]),
        ("prod", [[2, np.inf], [3, 1]], [[np.inf, 6], [np.inf, np.inf]]),
        ("prod", [2.0**-600, 2.0**-600, 4], [2.0**-598, 2.0**-598, 0]),
    ],
)
def test_gradients_do_not_divide_by_a_factor(name, x, grads, backend):
    sd = SameDiff()
    variable = sd.placeholder("x", "float64", (None,) * np.ndim(x))
    function = sd.function(
        [variable], sd.grad(execute(name, variable), [variable]), backend=backend
    )
    assert function(np.array(x, float))[0].tolist() == grads


def test_scans_and_their_gradients_are_native():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (4, 8))
    y = execute("prod", execute("cumprod", execute("cumsum", x * 2, 0), 1))
    text = sd.function([x], sd.grad(y, [x]), backend="cpu").explain(np.ones((4, 8), np.float32))
    assert "scanning" in text
    assert "host cumulate" not in text
    assert "host recurrence" not in text
