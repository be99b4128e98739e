"""Sequences of unequal length, and labels that a loss ignores."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, loss
from samediff.training import Sgd

TABLE = np.random.default_rng(0).normal(size=(5, 3))
IDS, LABELS = [[1, 2, 3], [4], [], [2, 2]], [[0, 1, 2], [1], [], [2, 0]]


def mean_entropy(ids, labels):
    rows, columns = (np.concatenate(x).astype(int) for x in (ids, labels))
    return -scipy.special.log_softmax(TABLE, 1)[rows, columns].mean()


def tagger():
    sd = SameDiff()
    ids, labels = (sd.placeholder(x, "int64", ("batch", "length")) for x in ("ids", "labels"))
    logits = sd.var("table", TABLE)[ids].reshape(-1, 3)
    settings = {"reduction": "mean", "ignore_index": -100}
    loss.sparse_softmax_cross_entropy(logits, labels.reshape(-1), **settings).mark_as_loss()
    return sd


@pytest.mark.parametrize(
    "form", [dict, lambda x: [x], lambda x: {k: np.array(y, object) for k, y in x.items()}]
)
def test_padding_adds_nothing_to_the_loss(form):
    data = form({"ids": IDS, "labels": [np.uint8(x) for x in LABELS]})
    history = tagger().fit(data, updater=Sgd(0.1))
    assert_allclose(history.losses, [mean_entropy(IDS, LABELS)])


def test_each_batch_is_as_long_as_its_longest():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("batch", "length", 2))
    rows = [np.ones((n, 2)) for n in (1, 3, 7, 2)]
    length = samediff.size_at(x, 1) + 0 * sd.var("w", 1.0)
    history = sd.fit({"x": rows}, loss=length, updater=Sgd(1), batch_size=2, shuffle=False)
    assert history.losses == [(3 + 7) / 2]
    with pytest.raises(samediff.ShapeError, match="may differ only in length"):
        sd.fit({"x": [*rows, np.ones((2, 3))]})


def test_an_ignored_label_has_no_loss_and_no_gradient(backend):
    sd = SameDiff(backend=backend)
    logits = sd.var("logits", [TABLE[0], [np.nan] * 3, TABLE[1]])
    each = loss.sparse_softmax_cross_entropy(
        logits, np.array([2, 0, 1]), np.array([1.0, 1, 3]), ignore_index=0
    )
    assert_allclose(each.eval(), [mean_entropy([[0]], [[2]]), 0, 3 * mean_entropy([[1]], [[1]])])
    assert not sd.grad(each, logits).eval()[1].any()
