"""`vmap` through branches, loops, random ops and custom gradients, against Python's loops."""

import numpy as np
import pytest

import samediff
from samediff import grad, vmap

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 3))
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def default_backend(backend, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", backend)


def test_axes_may_be_anywhere_and_nested():
    def f(pair, scale):
        return {"outer": np.outer(pair["a"], pair["b"]) * scale, "shared": pair["b"]}

    got = vmap(f, ({"a": -1, "b": None}, 0), {"outer": 2, "shared": 0})(
        {"a": X.T, "b": W[0]}, X[:, 0]
    )
    close(got["outer"], np.einsum("ia,b,i->abi", X, W[0], X[:, 0]))
    close(got["shared"], np.tile(W[0], (5, 1)))


def test_nested_maps_and_an_empty_batch():
    distances = vmap(vmap(lambda a, b: np.abs(a - b).sum(), (None, 0)), (0, None))
    close(distances(X, W), np.abs(X[:, None] - W).sum(-1))
    assert distances(X[:0], W).shape == (0, 3)


def test_each_example_has_its_own_indices():
    tables, i = RANDOM.normal(size=(4, 2, 5)), np.array([[0, 4], [1, 1], [-1, 2], [3, 0]])
    picked, updated = vmap(lambda x, i: (x[:, i], x.at[:, i].add(1.0)))(tables, i)
    for x, own, a, b in zip(tables, i, picked, updated, strict=True):
        close(a, x[:, own])
        close(b - x, np.tile(np.bincount(own % 5, minlength=5), (2, 1)), atol=1e-15)
    with pytest.raises(samediff.OutOfRangeError):
        vmap(lambda x, i: x[:, i])(tables, i + 1)


def test_a_branch_that_is_not_taken_neither_raises_nor_spoils_the_gradient():
    def f(w, x, i):
        return samediff.cond(x > 0, lambda: np.sqrt(x * w[i]), lambda: x * w[0])

    w, x, i = np.array([1.0, 4.0]), np.array([4.0, -1.0, 0.0, 9.0]), np.array([1, 7, 7, 0])
    total = lambda w, x: vmap(f, (None, 0, 0))(w, x, i).sum()  # noqa: E731
    value, (dw, dx) = samediff.value_and_grad(total, (0, 1))(w, x)
    close([value, *dw, *dx], [6, 0.5, 0.5, 0.5, 1, 1, 1 / 6])
    close(vmap(grad(f, 1), (None, 0, 0))(w, x, i), dx)
    close(grad(total)(w, -abs(x)), [-14, 0])


def newton_root(a):
    step = lambda x, n: ((x + a / x) / 2, n + 1)  # noqa: E731
    return samediff.while_loop(lambda x, n: abs(x * x - a) > 1e-12 * a, step, (a, 0))


def test_while_loops_of_different_lengths():
    a = np.array([1.0, 2.0, 1e6])
    roots, counts = vmap(newton_root)(a)
    close(roots, np.sqrt(a))
    assert counts.tolist() == [0, 5, 14]
    root = lambda a: newton_root(a)[0]  # noqa: E731
    close(vmap(grad(root))(a[1:]), 0.5 / np.sqrt(a[1:]))
    close(grad(lambda a: vmap(root)(a).sum())(a[1:]), 0.5 / np.sqrt(a[1:]))


def test_a_finished_example_does_not_index_past_its_end():
    def first_positive(x):
        return samediff.while_loop(lambda i: x[i] <= 0, lambda i: i + 1, 0)

    assert vmap(first_positive)(np.array([[1.0, 0, 0], [0, 0, 2], [0, 3, 0]])).tolist() == [0, 2, 1]


def test_a_scan_whose_carry_becomes_mapped():
    def run(xs, w):
        return samediff.scan(lambda h, x: (np.tanh(h @ w + x),) * 2, np.zeros(3), xs, reverse=True)[
            1
        ]

    batch, h, rows = RANDOM.normal(size=(2, 4, 3)), np.zeros((2, 3)), []
    for t in reversed(range(4)):
        rows.insert(0, h := np.tanh(h @ W + batch[:, t]))
    close(vmap(run, (0, None))(batch, W), np.stack(rows, 1))
    slope = grad(lambda xs, w: run(xs, w).sum(), 1)
    close(vmap(slope, (0, None))(batch, W), [slope(x, W) for x in batch])


def test_sizes_that_depend_on_an_example():
    close(vmap(lambda x: x[x > 0].sum())(X), np.maximum(X, 0).sum(1))
    close(vmap(lambda x, k: x[k : k + 2])(X[:2], np.array([1, 0])), [X[0, 1:], X[1, :2]])
    with pytest.raises(samediff.ExecutionError, match="different shapes"):
        vmap(lambda x: x[x > 0])(np.array([[1.0, 2.0], [1.0, -2.0]]))


def test_each_example_draws_for_itself_and_its_gradient_sees_that_draw():
    noisy = samediff.value_and_grad(
        lambda x: (x * samediff.random.normal(0.0, 1.0, shape=(3,), dtype="float64")).sum()
    )
    values, draws = vmap(noisy)(X)
    assert len(np.unique(draws)) == X.size
    close(values, (X * draws).sum(1))


@samediff.op("clipped_scale", gradient=lambda g, out, x, w: (np.clip(g * w, -1, 1), g * x))
def clipped_scale(x, w):
    return x * w


@samediff.op("host_cumsum", result_type=lambda x: (x.dtype, x.shape))
def host_cumsum(x):
    assert x.ndim == 1
    return np.cumsum(x)


def test_custom_gradients_and_callbacks():
    w = np.array([0.5, 2.0, -3.0])
    dx, dw = grad(lambda x, w: vmap(clipped_scale, (0, None))(x, w).sum(), (0, 1))(X, w)
    close(dx, np.tile([0.5, 1, -1], (5, 1)))
    close(dw, X.sum(0))
    close(vmap(host_cumsum)(X), X.cumsum(1))


def test_a_map_is_saved_and_exported(tmp_path):
    sd = samediff.SameDiff()
    x, w = sd.placeholder("x", "float64", ("n", 3)), sd.var("w", W)
    vmap(grad(lambda w, row: (row @ w @ row) ** 2), (None, 0))(w, x).rename("y")
    want = 2 * np.einsum("na,ab,nb,nc,nd->ncd", X, W, X, X, X)
    for name in ("graph.samediff", "graph.onnx", "graph.fb"):
        sd.save(tmp_path / name)
        close(samediff.load(tmp_path / name).output({"x": X}, "y")["y"], want)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(np.add)(X, W), "one size, got 5 and 3"),
        (lambda: vmap(np.add, (0,))(X, X), "does not fit the structure"),
        (lambda: vmap(np.add, None)(X, X), "None for all"),
        (lambda: vmap(np.add)(X, 2.0), "cannot map over a scalar"),
        (lambda: vmap(np.sin, 2)(X), "out of range for rank 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
