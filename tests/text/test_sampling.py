"""The choice of the next token, against probabilities from SciPy."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import samediff
from samediff.text.sampling import Sampler

LOGITS = np.random.default_rng(0).normal(0, 3, 700).astype("float32")


def probabilities(temperature, top_k, top_p, penalty, seen):
    logits = LOGITS.astype("float64")
    logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    order = np.argsort(-logits)[:top_k]
    shares = softmax(logits[order] / temperature)
    kept = shares.cumsum() - shares < top_p
    return np.bincount(order[kept], shares[kept] / shares[kept].sum(), len(logits))


@pytest.mark.parametrize(
    "settings",
    [(1, None, 1, 1), (2, 5, 1, 1), (3, 99, 1, 1), (1, None, 0.6, 1), (2, 9999, 0.95, 1.5)],
)
def test_draws_follow_the_distribution(settings):
    sampler, seen = Sampler(*settings, seed=0), [int(LOGITS.argmax()), 3]
    sampler.note(seen * 2)
    expected = probabilities(*settings, seen) * 3000
    counts = np.bincount([sampler.choose(LOGITS) for _ in range(3000)], minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    # The rare tokens share a bin with the likeliest, since the test needs five in each.
    bins = np.unique(np.where(expected > 5, expected, expected.max()), return_inverse=True)[1]
    assert chisquare(np.bincount(bins, counts), np.bincount(bins, expected)).pvalue > 0.001


@pytest.mark.parametrize("settings", [(0, None, 1), (1e-320, None, 1), (5, 1, 1), (5, None, 1e-9)])
def test_extreme_settings_take_the_likeliest_token(settings):
    assert Sampler(*settings, 1, None).choose(LOGITS) == LOGITS.argmax()


def test_top_p_keeps_only_as_many_equal_tokens_as_it_needs():
    sampler = Sampler(1, None, 0.3, 1, 0)
    assert len({sampler.choose(np.zeros(8, "float32")) for _ in range(99)}) == 3


def test_logits_that_are_not_finite_are_an_error():
    with pytest.raises(samediff.ExecutionError, match="not finite"):
        Sampler(0, None, 1, 1, None).choose(np.array([1, np.nan], "float32"))
