"""Checkpoints change memory, and nothing else."""

import numpy as np
import pytest
from working_memory import working_bytes

import samediff
from samediff import SameDiff, checkpoint, grad, vmap
from samediff.training import Sgd

RANDOM = np.random.default_rng(0)
X, UP, DOWN = (RANDOM.normal(size=x) / 8 for x in [(64, 8), (8, 64), (64, 8)])


def block(x, up, down):
    return x + np.tanh(x @ up) @ down


def deep(wrap):
    def loss(up, x):
        for _ in range(16):
            x = wrap(block)(x, up, DOWN)
        return (x**2).sum()

    return loss


def scanned(wrap):
    step = wrap(lambda x, up: (block(x, up, DOWN), ()))
    return lambda up, x: samediff.scan(step, x, np.stack([up] * 32))[0].sum()


@pytest.mark.parametrize("model", [deep, scanned])
def test_a_gradient_needs_less_memory(model):
    plain, saving = (grad(model(wrap)) for wrap in (lambda f: f, checkpoint))
    np.testing.assert_allclose(saving(UP, X), plain(UP, X), rtol=1e-10)
    assert working_bytes(saving, UP, X) < working_bytes(plain, UP, X) / 2


def test_without_a_gradient_nothing_changes():
    plain, saving = (samediff.jit(deep(wrap)).explain(UP, X) for wrap in (lambda f: f, checkpoint))
    assert saving.splitlines()[3:] == plain.splitlines()[3:]


def test_nested_mapped_and_differentiated_again():
    inner = checkpoint(np.sin)
    f = checkpoint(lambda x: inner(inner(x)))
    x = np.array([0.3, 1.0])
    want = -np.sin(np.sin(x)) * np.cos(x) ** 2 - np.cos(np.sin(x)) * np.sin(x)
    np.testing.assert_allclose(vmap(grad(grad(f)))(x), want)


def test_the_second_computation_repeats_the_draws():
    dropped = checkpoint(lambda x: samediff.nn.dropout(x, 0.5, training=True))
    (_, y), slope = samediff.value_and_grad(lambda x: ((y := dropped(x)).sum(), y), has_aux=True)(
        np.ones(64)
    )
    assert 0 < (y == 0).sum() < 64
    np.testing.assert_array_equal(slope, y)


def layered():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None, 8))
    for i in range(16):
        with sd.name_scope(f"/encoder/layer.{i}"):
            x = block(x, sd.var("up", UP), sd.var("down", DOWN)).rename(f"/encoder/layer.{i}/out")
    (x**2).mean().rename("loss").mark_as_loss()
    return sd


@pytest.mark.parametrize("scopes", ["encoder/layer.*", None])
def test_scopes_of_a_saved_model(scopes, tmp_path):
    plain, marked = layered(), layered()
    assert len(marked.checkpoint(scopes)) in ([16] if scopes else range(5, 10))
    marked.save(tmp_path / "model.samediff")
    models, feeds = (
        [plain, samediff.load(tmp_path / "model.samediff").copy()],
        {"x": np.tile(X, (8, 1))},
    )
    steps = [sd.train_step(updater=Sgd(0.01)) for sd in models]
    np.testing.assert_allclose(*([step(feeds) for _ in range(3)] for step in steps), rtol=1e-10)
    by = ["/encoder/layer.0/up", "/encoder/layer.7/tanh"]
    functions = [sd.function([sd["x"]], sd.grad("loss", by)) for sd in models]
    for got, want in zip(*(f(feeds["x"]) for f in functions), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-14)
    whole, small = (working_bytes(f, feeds["x"]) for f in functions)
    assert small < whole / 2


def test_a_pattern_that_matches_nothing_lists_the_scopes():
    with pytest.raises(samediff.UnknownNameError, match=r"'encoder', 'encoder/layer\.0'"):
        layered().checkpoint("decoder/*")
