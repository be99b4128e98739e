"""The initialisers' distributions, against their formulas."""

import numpy as np
import pytest
from scipy import stats

from samediff import SameDiff, SameDiffError
from samediff.training import initializers as init


def within(limit):
    return stats.uniform(-limit, 2 * limit)


@pytest.mark.parametrize(
    ("shape", "axes", "n", "m"),
    [
        ((300, 100), {}, 300, 100),
        ((3, 5, 20, 80), {}, 300, 1200),
        ((80, 20, 3, 5), {"in_axis": 1, "out_axis": 0}, 300, 1200),
    ],
)
def test_distributions(shape, axes, n, m):
    def by_fan_out(shape, **options):
        return init.variance_scaling(shape, 3, "fan_out", "uniform", **options)

    expected = {
        init.uniform: within(n**-0.5),
        init.xavier_normal: stats.norm(0, np.sqrt(2 / (n + m))),
        init.xavier_uniform: within(np.sqrt(6 / (n + m))),
        init.xavier_fan_in: stats.norm(0, n**-0.5),
        init.relu_normal: stats.norm(0, np.sqrt(2 / n)),
        init.relu_uniform: within(np.sqrt(6 / n)),
        init.lecun_uniform: within(np.sqrt(3 / n)),
        init.sigmoid_uniform: within(4 * np.sqrt(6 / (n + m))),
        by_fan_out: within(3 / np.sqrt(m)),
    }
    for function, distribution in expected.items():
        values = function(shape, seed=1, **axes)
        assert (values.shape, values.dtype) == (shape, np.float32)
        assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3, function


def test_seeds():
    assert np.array_equal(init.uniform(5, seed=3), init.uniform(5, seed=3))
    generator = np.random.default_rng(3)
    assert not np.array_equal(init.uniform(5, seed=generator), init.uniform(5, seed=generator))
    drawn = init.from_distribution(4, lambda g, s: g.gamma(2, size=s), seed=1, dtype="float64")
    assert np.array_equal(drawn, np.random.default_rng(1).gamma(2, size=4))


def test_fixed_values():
    assert SameDiff().var("w", init.identity((2, 2))).value.tolist() == [[1, 0], [0, 1]]
    assert [*init.zeros(1), *init.ones(1), *init.constant(1, 0.5, dtype="bfloat16")] == [0, 1, 0.5]


@pytest.mark.parametrize(
    "call",
    [
        lambda: init.identity((2, 3)),
        lambda: init.zeros(("batch", 3)),
        lambda: init.ones(3, dtype="int32"),
        lambda: init.uniform((2, 3), in_axis=1),
        lambda: init.uniform((2, 3), seed=-1),
        lambda: init.variance_scaling((2, 3), 1, "fan"),
    ],
)
def test_bad_input(call):
    with pytest.raises(SameDiffError):
        call()
