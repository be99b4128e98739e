"""Distributions against SciPy's, and when draws repeat."""

import numpy as np
import pytest
from op_cases.sampling import SEED, below, threefry
from scipy import stats

import samediff
from samediff import SameDiff, random
from samediff.ops.dropout import dropout
from samediff.random import GraphRandom

COUNT = 50_000


def graph_and_random():
    sd = SameDiff()
    return sd, GraphRandom(sd._graph)


def assert_follows(counts, law):
    edges = np.unique(law.ppf(np.linspace(0.001, 0.999, 60)))
    edges = edges[edges < law.support()[1]]
    expected = np.diff([0, *law.cdf(edges), 1]) * COUNT
    found = np.bincount(np.searchsorted(edges, counts), minlength=len(expected))
    assert stats.chisquare(found, expected).pvalue > 1e-3


def test_the_reference_generator_gives_the_random123_answer():
    assert threefry(0, 0) == 0x99BA4EFE << 32 | 0x6B200159


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "parameters", "law"),
    [
        (random.uniform, (-1.5, 4.0), stats.uniform(-1.5, 5.5)),
        (random.normal, (), stats.norm()),
        (random.log_normal, (0.5, 0.25), stats.lognorm(0.25, scale=np.exp(0.5))),
        (random.normal_truncated, (1.5, 0.5), stats.truncnorm(-2, 2, 1.5, 0.5)),
        (random.exponential, (2.5,), stats.expon(scale=0.4)),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_continuous_distributions(op, parameters, law, dtype):
    x = op(*parameters, shape=COUNT, dtype=dtype, seed=1)
    assert x.dtype == dtype
    assert stats.kstest(x, law.cdf).pvalue > 1e-3
    assert abs(x.mean() - law.mean()) < 4 * law.std() / COUNT**0.5
    assert x.std() == pytest.approx(law.std(), rel=0.02)
    assert law.support()[0] <= x.min() <= x.max() <= law.support()[1]
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 4 / COUNT**0.5


@pytest.mark.parametrize(
    ("n", "chance"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.9), (300, 0.7), (10**12, 9e-12), (10**12, 2e-11)],
)
def test_binomial_distribution(n, chance):
    x = random.binomial(np.array(n), np.array(chance), COUNT, seed=2)
    assert_follows(x, stats.binom(n, chance))


def test_binomial_extremes(backend):
    n = 10**15
    x = random.binomial(np.array(n), np.array(0.25), COUNT, seed=3, backend=backend)
    assert stats.kstest((x - n // 4) / np.sqrt(n * 3 / 16), "norm").pvalue > 1e-3
    certain = random.binomial([0, 5, 5, n, n], [0.5, 0.0, 1.0, 0.0, 1.0], backend=backend)
    assert certain.tolist() == [0, 0, 5, 0, n]


@pytest.mark.parametrize("rate", [0.2, 9.5, 40.0, 1e9])
def test_poisson_distribution(rate):
    assert_follows(random.poisson(np.array(rate), COUNT, seed=2), stats.poisson(rate))


def test_bernoulli():
    x = random.bernoulli([0.0, 0.2, 1.0], (COUNT, 3), dtype=bool, seed=4)
    assert x.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.006), 1]


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, "int8"),
        (0, 256, "uint8"),
        (-(2**63), 2**63 - 1, "int64"),
        (5, 2**63 + 2**62, "uint64"),
    ],
)
def test_uniform_integers(low, high, dtype):
    x = random.uniform(low, high, 100, dtype=dtype, seed=SEED)
    assert x.dtype == dtype
    assert x.tolist() == [low + offset for offset in below([high - low] * 100)]


def test_uniform_stays_below_its_upper_bound():
    x = random.uniform(100, 101, COUNT, dtype="bfloat16", seed=5)
    assert np.unique(x.astype(float)).tolist() == [100, 100.5]
    assert np.isfinite(random.uniform(-1.7e308, 1.7e308, 100)).all()


def test_eager_draws_differ_until_reseeded():
    random.seed(11)
    first, second = random.normal(shape=8), random.normal(shape=8)
    random.seed(11)
    assert not np.isin(first, second).any()
    np.testing.assert_allclose(random.normal(shape=8, backend="reference"), first, rtol=1e-13)
    np.testing.assert_array_equal(random.normal(shape=8), second)


def test_calls_and_nodes_differ_unless_seeded():
    sd, draws = graph_and_random()
    seed = sd.placeholder("seed", "int32", ())
    outputs = [draws.uniform(shape=8), draws.uniform(shape=8), draws.uniform(shape=8, seed=seed)]
    function = sd.function([seed], outputs)
    draws.seed(1)
    first, second, third = function(3), function(3), function(4)
    assert len(np.unique([*first, *second[:2], *third])) == 64
    np.testing.assert_array_equal([first[2], second[2]], [random.uniform(shape=8, seed=3)] * 2)
    draws.seed(1)
    np.testing.assert_array_equal(function(3), first)


def test_a_gradient_sees_the_forward_draw_at_any_size():
    sd, draws = graph_and_random()
    x, stddev = sd.placeholder("x", "float32", ("n", 4)), sd.var("stddev", np.float32(2))
    noise, dropped = (
        draws.normal(0, stddev, samediff.shape(x), name="noise"),
        dropout(x, 0.75, training=True),
    )
    assert (noise.name, noise.dtype, noise.shape) == ("noise", "float32", ("n", 4))
    function = sd.function([x], [noise, dropped, *sd.grad(noise + dropped, [stddev, x])])
    for rows in (3, 0, 50):
        noise, dropped, by_stddev, by_x = function(np.ones((rows, 4), "float32"))
        assert by_stddev == pytest.approx(noise.sum() / 2, abs=1e-4)
        np.testing.assert_array_equal(by_x, dropped)
    assert set(dropped.flat) == {0, 4}


def test_dropout_rates_and_modes():
    sd = SameDiff()
    rate, training = sd.placeholder("rate", "float32", ()), sd.placeholder("training", "bool", ())
    x = np.full(COUNT, np.inf)
    function = sd.function([rate, training], [dropout(x, rate, training=training, seed=6)])
    for arguments, fraction in [
        ((0.3, True), 0.3),
        ((0.3, False), 0),
        ((1, True), 1),
        ((0, True), 0),
    ]:
        assert (function(*arguments)[0] == 0).mean() == pytest.approx(fraction, rel=0.03)
    np.testing.assert_array_equal(dropout(x, training=False), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.normal(0, [1.0, -1.0]), "stddev must not be negative"),
        (lambda: random.normal([0.0, 1.0], shape=3), "cannot broadcast"),
        (lambda: random.normal(dtype="int32"), "must be floating"),
        (lambda: random.normal(seed=1.5), "seed must be an integer"),
        (lambda: random.normal(seed=-1), "seed must not be negative"),
        (lambda: random.uniform(2, 1), "low must not exceed high"),
        (lambda: random.uniform(2, 2, dtype="int32"), "low must be less than high"),
        (lambda: random.uniform(0, 257, dtype="uint8"), "must fit uint8"),
        (lambda: random.exponential(0), "rate must be positive"),
        (lambda: random.bernoulli(np.nan), "from 0 to 1"),
        (lambda: random.binomial(2.5, 0.5), "whole number"),
        (lambda: dropout([1.0], 1.5), "from 0 to 1"),
        (lambda: graph_and_random()[1].normal(SameDiff().var("w", 1.0)), "another graph"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
