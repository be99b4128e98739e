"""`jit`, `grad` and `value_and_grad` on plain functions."""

import collections
import pickle

import numpy as np
import pytest

import samediff
from samediff import grad, jit, value_and_grad

close = np.testing.assert_allclose
Pair = collections.namedtuple("Pair", ["left", "right"])


def counted(function):
    """The compiled function, and a list that grows with each trace."""
    traces = []
    return jit(lambda *args: (traces.append(1), function(*args))[1]), traces


def test_structures_and_settings_pass_through():
    def f(tree, *, mode):
        total = tree["pair"].left + tree["pair"].right[0]
        return {"z": total if mode == "sum" else -total, "a": [mode, None, list(tree)]}

    tree = {"pair": Pair(np.ones(2), [np.arange(2.0)]), "nothing": None}
    for mode, sign in ("sum", 1), ("negated", -1):
        got = jit(f)(tree, mode=mode)
        assert list(got) == ["z", "a"]
        assert got["a"] == [mode, None, ["pair", "nothing"]]
        close(got["z"], [sign, 2 * sign])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.tanh(x @ x.T).sum(0) * k,
        lambda x, k: x.sum() / x.shape[0] + x.size,
        lambda x, k: x.reshape(x.shape[0] * x.shape[1])[: x.size // 2],
        lambda x, k: x[k - 2] if x.shape[0] > 1 and x.ndim == 2 else x,
    ],
)
def test_new_sizes_and_numbers_are_neither_traced_nor_compiled_again(function):
    compiled, traces = counted(function)
    for k, shape in enumerate([(3, 4), (5, 2), (6, 6)], 2):
        x = np.random.default_rng(k).normal(size=shape).astype("float32")
        close(compiled(x, k), function(x, k), rtol=1e-5, strict=True)
    assert len(traces) == 1
    traces.clear()
    assert "compilations: 1" in compiled.explain(x, k)
    assert not traces


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: sum(x[i] * i for i in range(len(x))),
        lambda x, k: sum(x**i for i in range(k)),
        lambda x, k: x + np.zeros(x.shape, x.dtype) + np.arange(x.shape[1], dtype=x.dtype),
        lambda x, k: x / x.shape[1] ** 0.5 + 1.0 / k,
        lambda x, k: x.sum(axis=k % 2),
        lambda x, k: x[1:] * len(x[1:] + x[:-1]),
        lambda x, k: x.astype("int8") * k,
        lambda x, k: x * 2 if x.shape[0] == x.shape[1] else x * k if k else -x,
        lambda x, k: np.float32(2) * x.shape[0] * np.stack([*x]),
    ],
)
def test_python_may_use_sizes_and_ints(function):
    compiled, traces = counted(function)
    calls = [((3, 4), 2), ((3, 3), 2), ((3, 4), 1), ((2, 4), 3)]
    for shape, k in calls * 2:
        x = np.random.default_rng(k).normal(size=shape).astype("float32") * 3
        close(compiled(x, k), function(x, k), rtol=1e-5, strict=True)
    assert len(traces) <= 2 * len(calls)


def test_a_python_float_is_fed_and_widens_nothing():
    compiled, traces = counted(lambda x, rate: x * rate)
    for rate in 0.5, 0.25:
        close(compiled(np.ones(2, "float32"), rate), np.full(2, rate, "float32"), strict=True)
    assert len(traces) == 1
    assert compiled(np.arange(2), 0.1).tolist() == [0, 0.1]

    def mixed(half, single, double, t):
        return half * (t * 1e8), np.where(single > 0, -t, single), double * t, single * (1j * t)

    arrays = [np.ones(2, x) for x in ("float16", "float32", "float64")]
    for got, want in zip(jit(mixed)(*arrays, 1e-8), mixed(*arrays, 1e-8), strict=True):
        close(got, want, rtol=0, strict=True)


SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_a_new_value_of_a_global_or_enclosing_variable_is_seen(monkeypatch):
    offset = np.ones(2)
    slope = grad(lambda x: (scaled(x) * offset).sum())
    close(slope(np.zeros(2)), [2, 2])
    offset = np.array([1.0, 3.0])
    close(slope(np.zeros(2)), [2, 6])
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    close(slope(np.zeros(2)), [5, 15])


def test_a_new_attribute_or_item_is_seen():
    class Layer:
        def __init__(self):
            self.weights = {"scale": [1.0]}

        def scale(self):
            return self.weights["scale"][0]

        @jit
        def __call__(self, x):
            return x * self.scale()

    layer = Layer()
    outer = jit(lambda x: layer(x) + 1)
    assert (layer(1.0), outer(1.0)) == (1, 2)
    layer.weights["scale"][0] = 2.0
    assert (layer(1.0), outer(1.0)) == (2, 3)
    layer.weights = {"scale": [3.0]}
    assert (layer(1.0), outer(1.0)) == (3, 4)


def test_gradients_have_the_structure_of_their_arguments():
    def loss(parameters, x, unused):
        y = x @ parameters["w"] + parameters["b"][0]
        return (y**2).sum(), {"y": y}

    parameters, x = {"w": np.array([1.0, 2.0]), "b": [0.5]}, np.array([[1.0, 1.0]])
    (value, aux), (first, last) = value_and_grad(loss, (0, -1), has_aux=True)(parameters, x, x)
    close([value, *aux["y"], *first["w"], *first["b"]], [12.25, 3.5, 7, 7, 7])
    close(last, 0 * x)
    close(grad(loss, 1, has_aux=True)(parameters, x, None)[0], [[7, 14]])


def test_jacobians_hessians_and_forward_mode():
    x, y = np.array([1.0, 2.0]), np.array([3.0, 4.0, 5.0])
    blocks = samediff.jacobian(lambda x, y: {"outer": np.outer(x, y), "sum": y.sum()}, (0, 1))(x, y)
    close(blocks["outer"][0], np.einsum("ik,j->ijk", np.eye(2), y))
    close(blocks["outer"][1], np.einsum("i,jk->ijk", x, np.eye(3)))
    close(np.concatenate(blocks["sum"]), [0, 0, 1, 1, 1])
    close(samediff.hessian(lambda x: x[0] ** 2 * x[1])(x), [[4, 2], [2, 0]])
    close(samediff.jvp(grad(lambda x: (x**3).sum()), (x,), (y[:2],)), [[3, 12], [18, 48]])


def test_nested_gradients_keep_their_arguments_apart():
    close(grad(grad(grad(np.sin)))(1.0), -np.cos(1))
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(2.0))(3.0) == 6
    assert grad(lambda x: 1.0)(3.0) == 0


def test_on_variables_they_add_to_the_graph():
    sd = samediff.SameDiff()
    x, w = sd.placeholder("x", "float64", (None,)), sd.var("w", 3.0)
    slope = grad(jit(lambda x: (w * x**2).sum()))(x)
    close(sd.grad(slope, w).eval({"x": [1, 2]}), 6)


def test_random_ops_draw_in_each_call_and_follow_the_seed():
    draw = jit(lambda: samediff.random.normal(0.0, 1.0, shape=(4,)))
    samediff.random.seed(1)
    first, second = draw(), draw()
    samediff.random.seed(1)
    assert (first != second).all()
    assert (draw() == first).all()


class Model:
    @jit
    def double(self, x):
        return x * 2


@jit
def triple(x):
    return x * 3


def test_methods_and_pickles():
    assert Model().double(2.0) == 4
    assert pickle.loads(pickle.dumps(triple))(2.0) == 6
    assert pickle.loads(pickle.dumps(grad(scaled)))(1.0) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jit(lambda x: x if x > 0 else -x)(1.0), "samediff.where or samediff.cond"),
        (lambda: grad(np.sin)(np.ones(2)), r"returns a scalar, but got float64\[2\]"),
        (lambda: grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: grad(np.sin)(1), "int64"),
        (lambda: grad(np.sin, 1)(1.0), "argnums is 1, but the call has 1"),
        (lambda: jit(np.sin)({1.0}), "hashable"),
        (lambda: jit(3), "expected a function"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
