"""Low-rank adapters, against NumPy on the full-size update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, SameDiffError
from samediff.training import Adam

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(4, 3)), RNG.normal(size=(2, 5, 4))

# How the weight is stored, and a way to compute X @ W from it.
PRODUCTS = {
    "right": (W, lambda x, w: x @ w),
    "flag": (W.T, lambda x, w: samediff.matmul(x, w, transpose_b=True)),
    "transpose": (W.T, lambda x, w: x @ w.T),
    "both": (
        W,
        lambda x, w: samediff.matmul(
            x.transpose((0, 2, 1)), w.T, transpose_a=True, transpose_b=True
        ),
    ),
    "no transpose": (W, lambda x, w: x @ w.transpose((0, 1))),
    "left": (W.T, lambda x, w: samediff.matmul(w, x, transpose_b=True).transpose((0, 2, 1))),
    "left flag": (
        W,
        lambda x, w: samediff.matmul(w, x.transpose((0, 2, 1)), transpose_a=True).transpose(
            (0, 2, 1)
        ),
    ),
    "linear": (W, lambda x, w: samediff.nn.linear(x, w, np.ones(3)) - 1),
}


def model(stored=W):
    sd = SameDiff(backend="reference")
    return sd, sd.placeholder("x", "float64", ("batch", 5, 4)), sd.var("w", stored)


def trained(factors):
    """Gives B some values, and returns A @ B."""
    a, b = factors
    b.value = np.random.default_rng(1).normal(size=b.shape)
    return a.value @ b.value


@pytest.mark.parametrize("form", PRODUCTS)
def test_attach_and_merge(form):
    stored, product = PRODUCTS[form]
    sd, x, w = model(stored)
    y = product(x, w).rename("y")
    names, predict = set(sd), sd.function([x], [y])
    before = predict(X)[0]
    factors = sd.add_lora("w", rank=2, alpha=6)
    assert [f.name for f in sd.variables(kind="variable")] == ["w/lora_a", "w/lora_b"]
    assert sd.outputs == ["y"]
    assert np.array_equal(predict(X)[0], before)
    updated = W + 3 * trained(factors)
    assert_allclose(predict(X)[0], X @ updated)
    gradient = sd.calculate_gradients({"x": X}, ["w/lora_b"], loss=y)["w/lora_b"]
    assert_allclose(gradient, 3 * np.outer(X.sum((0, 1)) @ factors[0].value, np.ones(3)))
    for each in sd.copy(), sd:
        assert [v.name for v in each.merge_lora()] == ["w"]
        assert set(each) == names
        assert_allclose(each["y"].eval({"x": X}), X @ updated)
    assert_allclose(predict(X)[0], X @ updated)


def test_a_tied_weight_has_one_adapter():
    sd, x, w = model()
    y = np.tanh(x @ w) @ w.T
    updated = W + trained(sd.add_lora("w", rank=2))
    assert_allclose(y.eval({"x": X}), np.tanh(X @ updated) @ updated.T)
    assert [v.name for v in sd.merge_lora()] == ["w"]
    assert_allclose(w.value, updated)


def test_other_consumers_of_a_weight_do_not_change():
    sd, x, w = model(W.T)
    (x @ w.T).rename("first"), (x @ w.T).rename("second"), w[0].rename("row")
    first, second = (
        trained(sd.add_lora(name, rank=1, seed=len(name))) for name in ("fir*", "second")
    )
    assert [v.name for v in sd.merge_lora()] == ["w/merged", "w/merged_1"]
    results = sd.output({"x": X})
    assert set(results) == {"first", "second", "row"}
    assert_allclose(results["first"], X @ (W + first))
    assert_allclose(results["second"], X @ (W + second))
    assert_allclose(results["row"], W[:, 0])


def test_an_earlier_gradient_sees_the_adapter():
    sd, x, w = model()
    (dx,) = sd.grad(x @ w, [x])
    expected = (W + trained(sd.add_lora("w", rank=2))).sum(1)
    assert_allclose(dx.eval({"x": X})[0, 0], expected)
    sd.merge_lora()
    assert_allclose(dx.eval({"x": X})[0, 0], expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sd: sd.add_lora("x", rank=1), "is not a matmul"),
        (lambda sd: sd.add_lora("dense/*", rank=1), "nothing that matches"),
        (lambda sd: sd.add_lora("*", rank=1), "already has an adapter"),
        (lambda sd: sd.add_lora("w", rank=0), "rank must be"),
        (lambda sd: sd.add_lora("w", rank=1, alpha=np.nan), "alpha must be"),
        (lambda sd: sd.merge_lora(), "cannot remove 'w/lora_b'"),
        (lambda sd: sd.cut(outputs="x").merge_lora(), "no adapters"),
    ],
)
def test_a_refusal_changes_nothing(edit, message):
    sd, x, w = model()
    y = x @ w
    factors = sd.add_lora(w, rank=2)
    sd.grad(y, factors[1:])
    update, summary = trained(factors), sd.summary()
    with pytest.raises(SameDiffError, match=message):
        edit(sd)
    assert sd.summary() == summary
    assert_allclose(y.eval({"x": X}), X @ (W + update))


def test_train_save_load_and_merge(tmp_path):
    sd = SameDiff()
    y = (sd.placeholder("x", "float64", ("batch", 5, 4)) @ sd.var("w", W)).rename("y")
    wanted = W + np.outer([1, 0, -1, 0.5], [0.5, 1, -1])
    loss = ((y - X @ wanted) ** 2).mean()
    sd.add_lora("y", rank=1)
    step = sd.train_step(loss=loss, updater=Adam(0.05))
    for _ in range(400):
        step({"x": X})
    assert np.array_equal(sd["w"].value, W)
    sd.save(tmp_path / "adapted.samediff")
    loaded = samediff.load(tmp_path / "adapted.samediff")
    loaded.merge_lora()
    loaded.save(tmp_path / "merged.samediff")
    merged = samediff.load(tmp_path / "merged.samediff")
    assert not any("lora" in name for name in merged)
    assert_allclose(merged["w"].value, wanted, atol=1e-5)
