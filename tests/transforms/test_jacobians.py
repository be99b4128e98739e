"""Jacobians, Hessians and per-example gradients, which are batched."""

import numpy as np
import pytest
from working_memory import working_bytes

import samediff
from samediff import SameDiff
from samediff.transforms.batching import mapping

RANDOM = np.random.default_rng(0)
LABELS = np.array([2, 0, 1, 1, 2])


def recurrent(sd, x, w):
    step = lambda h, row: (np.tanh(h @ w + row * w[0]), ())  # noqa: E731
    return sd.scan(step, x[:, 0], x.transpose(1, 0, 2))[0]


def attention(sd, x, w):
    q = x @ w
    return samediff.nn.softmax(q @ x.mT) @ q


def convolution(sd, x, w):
    return samediff.cnn.conv2d(np.expand_dims(x, 1), w.reshape(3, 3, 1, 1), padding=1) ** 2


def labelled(sd, x, w):
    return samediff.take_along_axis(samediff.nn.log_softmax(x[:, 0] @ w), LABELS[:, None], 1)


SEPARATE = {
    "layers": lambda sd, x, w: np.tanh(np.tanh(x @ w) @ w + w[0]),
    "merged axes": lambda sd, x, w: (
        np.sin(x.transpose(1, 0, 2).reshape(-1, 3) @ w).reshape(4, -1, 3).sum(0)
    ),
    "embedding": lambda sd, x, w: w[(x > 0).astype("int64")] * x[..., None],
    "recurrent": recurrent,
    "attention": attention,
    "convolution": convolution,
    "labelled": labelled,
    "checkpoint": lambda sd, x, w: samediff.checkpoint(lambda y: np.tanh(y @ w))(x @ w),
    "branch": lambda sd, x, w: sd.cond(w.sum() > 100, lambda: x, lambda: np.sin(x @ w)),
}
INTERACTING = {
    "normalised": lambda sd, x, w: np.tanh((y := x @ w) / y.std(0)) @ w,
    "running sum": lambda sd, x, w: np.cumsum(x @ w, 0) ** 2,
    "reordered": lambda sd, x, w: (x @ w)[np.array([4, 0, 0, 1, 3])] * x,
    "along the batch": lambda sd, x, w: sd.scan(
        lambda h, row: (np.tanh(h @ w + row),) * 2, w[0], x[:, 0]
    )[1],
}


def built(model, batch):
    sd = SameDiff()
    x, w = sd.placeholder("x", "float64", (batch, 4, 3)), sd.placeholder("w", "float64", (3, 3))
    return sd, x, w, model(sd, x, w)


def by_differences(function, x, w):
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    columns = np.stack([function(x, w + h)[0] - function(x, w - h)[0] for h in steps], -1) / 2e-6
    return columns.reshape(*columns.shape[:-1], 3, 3)


@pytest.mark.parametrize(("batch", "chunk_bytes"), [(5, 2**24), (None, 300)])
@pytest.mark.parametrize("name", SEPARATE | INTERACTING)
@pytest.mark.sampled(2)
def test_against_differences(name, batch, chunk_bytes, monkeypatch):
    monkeypatch.setattr(mapping, "CHUNK_BYTES", chunk_bytes)
    sd, x, w, y = built((SEPARATE | INTERACTING)[name], batch)
    feeds = RANDOM.normal(size=(5, 4, 3)), RANDOM.normal(size=(3, 3)) / 2
    want = by_differences(sd.function([x, w], [y], backend="reference"), *feeds)
    wide = sd.jacobian(y, [w, x])[0]
    outputs = [sd.per_example_gradients(y, w), sd.jacobian(y, w), wide]
    each, *jacobians = sd.function([x, w], outputs)(*feeds)
    np.testing.assert_allclose(each, want.reshape(5, -1, 3, 3).sum(1), atol=1e-7)
    np.testing.assert_allclose(jacobians, [want] * 2, atol=1e-7)


@pytest.mark.parametrize("batch", [5, None])
@pytest.mark.parametrize("name", SEPARATE)
def test_a_nan_stays_in_its_example(name, batch):
    sd, x, w, y = built(SEPARATE[name], batch)
    function = sd.function([x, w], [sd.per_example_gradients(y, w)], backend="reference")
    data, weights = RANDOM.normal(size=(5, 4, 3)), RANDOM.normal(size=(3, 3))
    (clean,) = function(data, weights)
    data[1] = np.nan
    (got,) = function(data, weights)
    assert np.isnan(got[1]).any()
    np.testing.assert_array_equal(np.delete(got, 1, 0), np.delete(clean, 1, 0))


def test_an_elementwise_jacobian_has_zeros_beside_an_infinity():
    sd = SameDiff()
    x = sd.constant("x", [0.0, 4.0])
    assert sd.jacobian(np.sqrt(x), x).eval().tolist() == [[np.inf, 0], [0, 0.25]]


def test_chunks_bound_the_memory():
    sd, n = SameDiff(), 1000
    x = sd.placeholder("x", "float64", (n,))
    y = np.sin(np.cumsum(np.outer(x, np.arange(100.0)), 0)).sum(1)
    function = sd.function([x], [sd.jacobian(y, x)])
    assert working_bytes(function, np.ones(n)) < 3 * mapping.CHUNK_BYTES < 8 * n * n * 100 / 10


def test_forward_mode_stores_nothing_of_a_loop():
    sd = SameDiff()
    rate = sd.placeholder("rate", "float64", ())
    last, _ = sd.scan(lambda x, _: (x * (1 + rate), ()), np.ones(100), length=10_000)
    function = sd.function([rate], [sd.jacobian(last, rate)])
    np.testing.assert_allclose(function(1e-4)[0], 10_000 * 1.0001**9999)
    assert working_bytes(function, 1e-4) < 10_000


def test_a_rule_that_clips_is_applied_in_reverse_mode():
    @samediff.op("steep", gradient=lambda g, out, x: np.clip(g * 5, -1, 1))
    def steep(x):
        return x * 5

    sd = SameDiff()
    x = sd.constant("x", 1.0)
    assert sd.jacobian(steep(x * np.array([1.0, 2.0])), x).eval().tolist() == [1, 2]


def test_gradients_of_one_target_share_a_backward_pass():
    sd = SameDiff(backend="reference")
    weights = [sd.var(f"w{i}", 1.0 + i / 10) for i in range(20)]
    loss = 1.0
    for w in weights:
        loss = loss * w
    apart, together = [sd.grad(loss, w) for w in weights], sd.grad(loss, weights)
    functions = [sd.function([], x) for x in (apart, together)]
    values = 1 + np.arange(20) / 10
    np.testing.assert_allclose(functions[0](), values.prod() / values)
    assert len({x.explain().splitlines()[-1] for x in functions}) == 1
