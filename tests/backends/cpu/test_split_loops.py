"""Loops that each thread runs on rows of its own, and loops that look like those but mix rows."""

import numpy as np
import pytest
from guard_pages import guard_pages
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, rnn

numbers = np.random.default_rng(0)
UNITS = 20
W = numbers.normal(size=(UNITS, UNITS)) / 5


def with_any_threads(function, *feeds):
    results = []
    for threads in (1, 2, 5):
        samediff.set_num_threads(threads)
        with guard_pages("after"):
            results.append(function(*feeds))
    assert len({b"".join(x.tobytes() for x in each) for each in results}) == 1
    return results[-1]


# A step that NumPy and a graph can both take, and whether it keeps the rows apart.
STEPS = {
    "plain": (lambda h, x, w: np.tanh(h @ w + x), True),
    "two products": (lambda h, x, w: np.tanh(np.tanh(h @ w) @ w + x) - h / 2, True),
    "row sums": (lambda h, x, w: h @ w / (1 + abs(h @ w).sum(1, keepdims=True)) + x, True),
    "column means": (lambda h, x, w: np.tanh(h @ w + x) - h.mean(0), False),
    "reversed rows": (lambda h, x, w: np.tanh(h @ w + x) + h[::-1] / 2, False),
    "first row": (lambda h, x, w: np.tanh(h @ w + x + h[0]), False),
    "one element": (lambda h, x, w: np.tanh(h @ w + x * h[-1, 2]), False),
    "Gram matrix": (lambda h, x, w: np.tanh(h @ w + h @ (h.T @ x) / 999 + x), False),
}


@pytest.mark.parametrize("name", STEPS)
def test_only_loops_that_keep_rows_apart_are_split(name):
    sd, (step, is_split) = SameDiff(backend="cpu"), STEPS[name]
    xs, w = sd.placeholder("xs", "float64", ("t", "b", UNITS)), sd.var("w", W)
    last, states = sd.scan(lambda h, x: (step(h, x, w),) * 2, xs[0], xs)
    function = sd.function([xs], [last, states])
    for rows in (3, 8, 23, 211):
        fed = numbers.normal(size=(6, rows, UNITS))
        expected = [fed[0]]
        for x in fed:
            expected.append(step(expected[-1], x, W))
        found = with_any_threads(function, fed)
        assert_allclose(found[0], expected[-1], atol=1e-11)
        assert_allclose(found[1], expected[1:], atol=1e-11)
    assert ("split loops: 1" in function.explain()) == is_split


@pytest.mark.parametrize(("layer", "gates"), [(rnn.lstm_layer, 4), (rnn.gru, 3)])
@pytest.mark.parametrize("is_padded", [False, True])
def test_recurrent_layers_and_their_gradients(layer, gates, is_padded):
    sd = SameDiff(backend="cpu")
    x, lengths = sd.placeholder("x", "float64", ("t", "b", 3)), sd.placeholder("n", "int64", ("b",))
    wx, wh = (sd.var(f"w{n}", numbers.normal(size=(n, gates * UNITS)) / 5) for n in (3, UNITS))
    states = layer(x, wx=wx, wh=wh, lengths=lengths if is_padded else None)[0]
    outputs = [states, *sd.grad((states * states).sum(), [x, wx, wh])]
    function = sd.function([x, lengths], outputs)
    for rows in (9, 37):
        feeds = numbers.normal(size=(5, rows, 3)), numbers.integers(0, 6, rows)
        expected = sd.function([x, lengths], outputs, backend="reference")(*feeds)
        for found, wanted in zip(with_any_threads(function, *feeds), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-11)
    assert is_padded or "split loops" in function.explain()
